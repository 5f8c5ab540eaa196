//! Builds a controller from a commit or from the working tree, in a copy of the repository, and caches the program.

use std::{
    env,
    fs::{self, File},
    os::unix::fs::{MetadataExt, symlink},
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use anyhow::{Context, Result, ensure};
use walkdir::{DirEntry, WalkDir};

use crate::{
    cluster::{
        binaries::{Cache, check_executable, lock, sha256},
        process::Process,
    },
    input::{
        digest,
        git::{REDIRECTING_VARIABLES, Repository, short_id},
    },
};

/// The one bit of a file's mode that git records.
const OWNER_MAY_EXECUTE: u32 = 0o100;
/// How many programs the cache keeps. Those that were used longest ago go first.
const KEPT_PROGRAMS: usize = 40;
/// How long a program is kept in any case, since a run may still need it.
const IN_USE_FOR: std::time::Duration = std::time::Duration::from_hours(24);
/// The compilers, and their variables, whose change would make a cached program differ from a new one of the same commit.
const COMPILERS: [[&str; 2]; 2] = [["go", "version"], ["rustc", "--version"]];
const COMPILER_VARIABLES: [&str; 6] = ["CGO_ENABLED", "GOAMD64", "GOEXPERIMENT", "GOFLAGS", "GOTOOLCHAIN", "RUSTFLAGS"];

/// The compilers' versions and variables, which are read once for all controllers and variants.
static TOOLCHAIN: LazyLock<Vec<String>> = LazyLock::new(|| {
    let version = |[program, flag]: [&str; 2]| {
        let output = Command::new(program).arg(flag).current_dir("/").output();
        output.map_or_default(|output| String::from_utf8_lossy(&output.stdout).into_owned())
    };
    let variables = COMPILER_VARIABLES.map(|name| env::var(name).unwrap_or_default());
    COMPILERS.map(version).into_iter().chain(variables).collect()
});

/// What a controller is built from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub repository: Repository,
    /// The commit, which only the working tree of a new repository lacks.
    pub commit: Option<String>,
    /// The files that are taken from the working tree, in place of the commit's.
    changes: Vec<PathBuf>,
    /// The revision that a variant named. Without one, the source is the working tree.
    pub revision: Option<String>,
}

impl Source {
    /// Finds a revision, or else the working tree, of the repository around the scenario's folder.
    pub fn find(folder: &Path, revision: Option<&str>) -> Result<Self> {
        let repository = Repository::around(folder).context("`build` needs the scenario to lie in a git repository")?;
        let (commit, mut changes) = match revision {
            Some(revision) => (Some(repository.commit(revision)?), Vec::new()),
            None => (repository.commit("HEAD").ok(), repository.changes()?),
        };
        // Earlier runs' results are no change to the program, and are large.
        let is_results = |folder: &Path| {
            ["run.json", "summary.csv"].iter().all(|file| repository.root.join(folder).join(file).exists())
        };
        changes.retain(|file| !file.ancestors().any(is_results));
        Ok(Self { repository, commit, changes, revision: revision.map(String::from) })
    }

    /// Returns the commit's short id, marked as `git describe --dirty` marks it.
    pub fn version(&self) -> String {
        let commit = self.commit.as_ref().map_or("uncommitted", |commit| short_id(commit));
        if self.changes.is_empty() { commit.to_owned() } else { format!("{commit}-dirty") }
    }

    pub fn describe(&self) -> String {
        format!("{} ({})", self.revision.as_deref().unwrap_or("the working tree"), self.version())
    }

    /// Returns the files and links that stand at the changed paths under `root`. A submodule's path is a whole folder.
    fn changed_files(&self, root: &Path) -> impl Iterator<Item = DirEntry> {
        self.changes.iter().flat_map(|path| {
            let walk = WalkDir::new(root.join(path)).follow_root_links(false).sort_by_file_name().into_iter();
            walk.filter_entry(|entry| entry.file_name() != ".git").flatten().filter(|entry| !entry.file_type().is_dir())
        })
    }

    /// Returns a digest that tells it from any other source, as it stands in the working tree or in a copy at `root`.
    fn identity(&self, root: &Path) -> Result<String> {
        let mut parts: Vec<_> =
            self.commit.iter().cloned().chain(self.changes.iter().map(|path| path.display().to_string())).collect();
        for file in self.changed_files(root) {
            let content = if file.path_is_symlink() {
                fs::read_link(file.path())?.display().to_string()
            } else {
                format!("{} {}", sha256(file.path())?, fs::metadata(file.path())?.mode() & OWNER_MAY_EXECUTE)
            };
            parts.push(format!("{} {content}", file.path().strip_prefix(root)?.display()));
        }
        Ok(digest(parts))
    }

    fn copy_to(&self, folder: &Path) -> Result<()> {
        self.repository.check_out(self.commit.as_deref(), folder)?;
        // All removals come first, since a file may have taken a folder's place.
        for file in &self.changes {
            let _ = fs::remove_file(folder.join(file));
        }
        for from in self.changed_files(&self.repository.root) {
            let to = folder.join(from.path().strip_prefix(&self.repository.root)?);
            let _ = fs::remove_dir_all(&to);
            to.parent().map_or(Ok(()), fs::create_dir_all)?;
            let copied = if from.path_is_symlink() {
                symlink(fs::read_link(from.path())?, &to)
            } else {
                fs::copy(from.path(), &to).map(drop)
            };
            copied.with_context(|| format!("cannot copy {}", from.path().display()))?;
        }
        Ok(())
    }
}

/// A program that planebench builds.
#[derive(Clone, Debug)]
pub struct Build {
    pub source: Source,
    /// The source's digest when the run was planned.
    identity: String,
    command: Vec<String>,
    /// Where the cache has the program, once it is built.
    pub binary: PathBuf,
}

impl Build {
    pub fn new(source: Source, command: Vec<String>) -> Result<Self> {
        ensure!(
            !command.is_empty(),
            "give a command that leaves the program at $(BINARY), as in [go, build, -o, $(BINARY), ./cmd]"
        );
        let identity = source.identity(&source.repository.root)?;
        let key = digest([&identity].into_iter().chain(&command).chain(&*TOOLCHAIN));
        Ok(Self {
            binary: Cache::locate()?.builds().join("programs").join(key).join("controller"),
            source,
            identity,
            command,
        })
    }

    /// Builds the program, unless the cache has it.
    pub async fn ensure(&self, name: &str, say: &dyn Fn(&str)) -> Result<()> {
        let builds = Cache::locate()?.builds();
        let entry = self.binary.parent().context("a cached program has a folder")?;
        if !self.binary.exists() {
            // One folder for each repository, so that the compiler's own cache serves the next commit too.
            let scratch = builds.join(digest([self.source.repository.root.as_os_str().as_encoded_bytes()]));
            let _lock =
                lock(&scratch.with_extension("lock"), || say("waiting for another run's build of this repository"))?;
            if !self.binary.exists() {
                say(&format!("building {name} from {}", self.source.describe()));
                let built = self.build_in(&scratch, entry).await;
                let _ = fs::remove_dir_all(&scratch);
                built.with_context(|| format!("cannot build {name} from {}", self.source.describe()))?;
            }
        }
        // A cache that cannot be written to still serves.
        let _ = File::open(entry).and_then(|entry| entry.set_modified(std::time::SystemTime::now()));
        prune(&builds.join("programs"));
        Ok(())
    }

    async fn build_in(&self, scratch: &Path, entry: &Path) -> Result<()> {
        // What a killed build left.
        let _ = fs::remove_dir_all(scratch);
        let checkout = scratch.join("source");
        self.source.copy_to(&checkout)?;
        // Otherwise the cache would keep this program under the key of another source.
        ensure!(self.source.identity(&checkout)? == self.identity, "it has changed since the run began; run it again");
        let binary = scratch.join("controller");
        let words: Vec<_> =
            self.command.iter().map(|word| word.replace("$(BINARY)", &binary.to_string_lossy())).collect();
        let mut command =
            Command::new(if words[0].contains('/') { checkout.join(&words[0]) } else { words[0].as_str().into() });
        command.args(&words[1..]).current_dir(&checkout).env("BINARY", &binary);
        for name in REDIRECTING_VARIABLES {
            command.env_remove(name);
        }
        let process = Process::spawn(&format!("`{}`", words[0]), command, &scratch.join("build.log"))?;
        process.succeeded().await?;
        if !binary.is_file() {
            return Err(process.failure("left no program at $(BINARY)"));
        }
        check_executable(&binary).context("$(BINARY)")?;
        fs::create_dir_all(entry)?;
        // A copy, since the build may have left a link into its folder.
        let staged = scratch.join("staged");
        fs::copy(&binary, &staged)?;
        File::open(&staged)?.sync_all()?;
        Ok(fs::rename(staged, &self.binary)?)
    }
}

fn prune(programs: &Path) {
    let idle_for = |entry: &fs::DirEntry| entry.metadata().ok()?.modified().ok()?.elapsed().ok();
    let entries = fs::read_dir(programs).into_iter().flatten().flatten();
    let mut entries: Vec<_> = entries.map(|entry| (idle_for(&entry), entry.path())).collect();
    entries.sort();
    for (_, path) in entries.iter().skip(KEPT_PROGRAMS).filter(|(idle, _)| *idle > Some(IN_USE_FOR)) {
        let _ = fs::remove_dir_all(path);
    }
}
