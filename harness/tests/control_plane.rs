//! Binaries, local control planes and `cluster up`.

mod downloads;
mod faults;
mod running;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};
use tempfile::TempDir;

use crate::support::{eventually, planebench, script};

/// A state folder and a temporary folder of a test's own. Whatever is up in it is stopped on drop.
struct Sandbox(TempDir);

impl Sandbox {
    fn new() -> Self {
        let sandbox = Self(TempDir::new().unwrap());
        fs::create_dir(sandbox.path("tmp")).unwrap();
        sandbox
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// `planebench cluster ARGUMENTS`, which are split at spaces.
    fn cluster(&self, arguments: &str) -> Command {
        let mut command = planebench();
        command.arg("cluster").args(arguments.split(' ')).current_dir(&self.0);
        command.env("PLANEBENCH_STATE", self.path("state")).env("TMPDIR", self.path("tmp"));
        command
    }

    fn script(&self, name: &str, body: &str) {
        script(&self.path(name), body);
    }

    /// The id and command line of each live process that descends from a command of this sandbox.
    fn processes(&self) -> Vec<(u32, String)> {
        let mut system = System::new().unwrap();
        let details = ProcessRefreshKind::nothing().without_tasks();
        let details = details.with_cmd(UpdateKind::Always).with_environ(UpdateKind::Always);
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, details);
        let mark = format!("TMPDIR={}", self.path("tmp").display());
        let ours = system.processes().values().filter(|process| process.environ().iter().any(|entry| *entry == *mark));
        ours.map(|process| (process.pid().as_u32(), process.cmd().join(" ".as_ref()).display().to_string())).collect()
    }

    fn kill(&self, command_part: &str) {
        let (pid, _) = self.processes().into_iter().find(|(_, command)| command.contains(command_part)).unwrap();
        let pid = rustix::process::Pid::from_raw(pid.cast_signed()).unwrap();
        rustix::process::kill_process(pid, rustix::process::Signal::KILL).unwrap();
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let _ = self.cluster("down").output();
    }
}

fn entries(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    entries.map(|entry| entry.unwrap().file_name().display().to_string()).collect()
}

/// A stand-in for a component: it reports a version, and otherwise runs `body`.
fn stand_in(version: &str, body: &str) -> String {
    format!("[ \"$1\" = --version ] && echo 'Stand-in v{version}' && exit\n{body}")
}
