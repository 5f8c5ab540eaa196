//! Fetches from conda-forge through the user's own conda client, and so through their mirrors and proxies.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use semver::Version;

use super::{Download, release};
use crate::{cluster::process::Process, exit::bad_input};

const CHANNEL: [&str; 3] = ["--override-channels", "--channel", "conda-forge"];
const PATIENCE: Duration = Duration::from_mins(30);
/// How many versions are suggested on each side of one that does not exist.
const NEARBY: usize = 3;

pub struct Conda {
    client: PathBuf,
}

impl Conda {
    pub fn on_path() -> Option<Self> {
        ["micromamba", "mamba", "conda"].iter().find_map(|name| which::which(name).ok()).map(|client| Self { client })
    }

    /// Installs the package under `scratch`, and moves its programs to `into`.
    pub fn fetch(&self, download: &Download, scratch: &Path, into: &Path) -> Result<()> {
        let prefix = scratch.join("prefix");
        let mut create = self.command(scratch);
        create.arg("create").args(CHANNEL);
        // The programs are Go binaries; the packages' dependencies are the rest of Kubernetes.
        create.args(["--yes", "--quiet", "--no-deps", "--prefix"]).arg(&prefix);
        create.arg(format!("{}=={}", download.package.name(), download.version));
        if let Err(error) = self.run(create, &scratch.join("create.log")) {
            // Only a listing tells a version that does not exist from a network that is down.
            let known = self.versions(download, scratch).unwrap_or_default();
            let exists = known.is_empty() || known.contains(&download.version);
            return Err(if exists { error } else { no_such_version(download, &known) });
        }
        for program in download.package.programs() {
            fs::rename(prefix.join("bin").join(program), into.join(program))
                .with_context(|| format!("the package has no {program}"))?;
        }
        // Takes the prefix off the user's list of environments, where a stale line would do no harm.
        let mut remove = self.command(scratch);
        remove.args(["env", "remove", "--yes", "--prefix"]).arg(&prefix);
        let _ = self.run(remove, &scratch.join("remove.log"));
        Ok(())
    }

    fn versions(&self, download: &Download, scratch: &Path) -> Result<BTreeSet<Version>> {
        let mut search = self.command(scratch);
        search.arg("search").args(CHANNEL).args(["--json", download.package.name()]);
        let log = scratch.join("search.log");
        self.run(search, &log)?;
        Ok(listed_versions(&fs::read_to_string(log)?))
    }

    fn command(&self, scratch: &Path) -> Command {
        let mut command = Command::new(&self.client);
        // Leaves nothing in the user's own package cache.
        command.env("CONDA_PKGS_DIRS", scratch.join("packages"));
        command
    }

    fn run(&self, command: Command, log: &Path) -> Result<()> {
        let process = Process::spawn(&self.client.display().to_string(), command, log)?;
        match process.wait_blocking(PATIENCE) {
            Some(status) if status.success() => Ok(()),
            Some(status) => Err(process.failure(&format!("failed ({status})"))),
            None => Err(process.failure("did not finish")),
        }
    }
}

/// The clients nest their records differently and may print warnings around them, but all print a field a line.
fn listed_versions(listing: &str) -> BTreeSet<Version> {
    let values = listing.lines().filter_map(|line| line.trim().strip_prefix("\"version\":"));
    values.filter_map(|value| value.trim_matches([' ', '"', ',']).parse().ok()).collect()
}

fn no_such_version(download: &Download, known: &BTreeSet<Version>) -> anyhow::Error {
    let older = known.range(..&download.version).rev().take(NEARBY);
    let nearby: BTreeSet<_> = older.chain(known.range(&download.version..).take(NEARBY)).collect();
    let nearby: Vec<_> = nearby.iter().map(ToString::to_string).collect();
    let (variable, url) = release::official(download.package);
    bad_input(anyhow!(
        "conda-forge has no such version. The nearest are {}. To use the official releases, set {variable}={url}",
        nearby.join(", ")
    ))
}
