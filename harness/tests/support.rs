//! Runs the binary as a user would.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use planebench::results::{rows::SummaryRow, store::Results};
use tempfile::TempDir;

/// The binary, with no terminal and no way to the user's own kubeconfig.
pub fn planebench() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_planebench"));
    command.env("KUBECONFIG", "/nonexistent").stdin(Stdio::null());
    command
}

/// Runs a command to its end, insists on the exit code, and returns all that it printed.
#[track_caller]
pub fn expect_exit(code: i32, command: &mut Command) -> String {
    let output = command.output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert_eq!(output.status.code(), Some(code), "{command:?} printed:\n{printed}");
    printed
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no `{part}` in:\n{text}");
    }
}

/// Polls until `holds`, for at most a minute.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_mins(1), "never: {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// A scratch folder in which one run is made. Its results go to `out`.
pub struct Bench(TempDir);

impl Bench {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::write(self.path(name), content).unwrap();
        self
    }

    /// The binary, in this folder. `arguments` are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = planebench();
        command.current_dir(self.0.path()).args(arguments.split_whitespace());
        command
    }

    /// `planebench run ARGUMENTS --out out`, which must exit with `code`. Returns all that it printed.
    #[track_caller]
    pub fn run(&self, code: i32, arguments: &str) -> String {
        expect_exit(code, &mut self.command(&format!("run {arguments} --out out")))
    }

    pub fn results(&self) -> Results {
        Results::open(self.path("out")).unwrap()
    }

    /// `name` is `VARIANT/PHASE/METRIC`, or `PHASE/METRIC` where there is one variant.
    pub fn row(&self, name: &str) -> Option<SummaryRow> {
        let is_it =
            |row: &SummaryRow| format!("/{}/{}/{}", row.variant, row.phase, row.metric).ends_with(&format!("/{name}"));
        self.results().summary.into_iter().find(is_it)
    }

    #[track_caller]
    pub fn value(&self, name: &str) -> f64 {
        self.row(name).unwrap_or_else(|| panic!("summary.csv has no {name}")).value
    }

    #[track_caller]
    pub fn assert_values(&self, expected: &[(&str, f64)]) {
        let found: Vec<_> = expected.iter().map(|(name, _)| (*name, self.value(name))).collect();
        assert_eq!(found, expected);
    }
}

/// A control plane from `cluster up`, to be used as a named cluster. It stops when this is dropped.
pub struct Cluster {
    state: TempDir,
    pub kubeconfig: PathBuf,
}

impl Cluster {
    /// `arguments` are those of `cluster up`, split at spaces.
    pub fn up(arguments: &str) -> Self {
        let state = tempfile::tempdir().unwrap();
        let mut up = planebench();
        let output = up
            .args(["cluster", "up"])
            .args(arguments.split_whitespace())
            .env("PLANEBENCH_STATE", state.path())
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Self { state, kubeconfig: String::from_utf8(output.stdout).unwrap().trim().into() }
    }

    /// The flags that make `run` use it.
    pub fn flags(&self) -> String {
        format!("--kubeconfig {} --yes", self.kubeconfig.display())
    }

    pub fn kubectl_command(&self, arguments: &str) -> Command {
        let mut command = Command::new(kubectl_binary());
        command.arg("--kubeconfig").arg(&self.kubeconfig).arg("--cache-dir").arg(self.state.path().join("kubectl"));
        command.args(arguments.split_whitespace());
        command
    }

    /// Runs the real kubectl, which must succeed, and returns its standard output.
    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        let output = self.kubectl_command(arguments).output().unwrap();
        assert!(output.status.success(), "kubectl {arguments}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = planebench().args(["cluster", "down"]).env("PLANEBENCH_STATE", self.state.path()).output();
    }
}

pub fn kubectl_binary() -> PathBuf {
    planebench::cluster::binaries::kubectl(&planebench::scenario::component::DEFAULT_KUBERNETES, &|_| {}).unwrap()
}

/// A file of the repository.
pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}
