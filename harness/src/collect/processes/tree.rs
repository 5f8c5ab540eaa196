//! Adds up a component's process and all that descend from it, since a wrapper script does none of the work itself.

use std::{collections::HashSet, fs, time::Duration};

use indexmap::IndexMap;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    /// The CPU time, which on Linux includes that of the children which the process has waited for.
    pub cpu: Duration,
    pub rss: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Process {
    parent: u32,
    /// The process group, which a process keeps when its parent exits.
    group: u32,
    pub usage: Usage,
}

const HAS_PROC: bool = cfg!(target_os = "linux");

pub struct Trees {
    trees: Vec<Tree>,
    /// The host's processes at the last reading. Each is looked at once, when it is new.
    known: HashSet<u32>,
}

struct Tree {
    root: u32,
    /// The processes as they were last read, each after its parent.
    members: IndexMap<u32, Process>,
    /// The CPU of those that have exited, where no member has taken it over by waiting for them.
    departed: Duration,
    cpu: Duration,
}

impl Trees {
    /// Each root leads a process group.
    pub fn new(roots: &[u32]) -> Self {
        let tree = |&root| Tree { root, members: IndexMap::new(), departed: Duration::ZERO, cpu: Duration::ZERO };
        Self { trees: roots.iter().map(tree).collect(), known: HashSet::new() }
    }

    /// Returns the ids of the roots, and of the descendants that the last reading found.
    pub fn ids(&self) -> Vec<u32> {
        let roots = self.trees.iter().map(|tree| &tree.root);
        let descendants = self.trees.iter().flat_map(|tree| tree.members.keys().filter(|pid| **pid != tree.root));
        roots.chain(descendants).copied().collect()
    }

    /// Returns each root's usage, which is absent once it has exited.
    pub fn read(&mut self, system: &mut System) -> Vec<Option<Usage>> {
        if self.trees.is_empty() {
            return Vec::new();
        }
        let all = all_pids(system);
        let mut new: Vec<_> = all.difference(&self.known).filter_map(|&pid| Some((pid, read(pid, system)?))).collect();
        self.known = all;
        for tree in &mut self.trees {
            while let Some(position) = new.iter().position(|(pid, process)| tree.includes(*pid, process)) {
                tree.members.extend([new.swap_remove(position)]);
            }
        }
        self.trees.iter_mut().map(|tree| tree.read(system)).collect()
    }
}

impl Tree {
    fn includes(&self, pid: u32, process: &Process) -> bool {
        // The group's watchdog is the harness's own child.
        let is_in_group = process.group == self.root && process.parent != std::process::id();
        pid == self.root || self.members.contains_key(&process.parent) || (is_in_group && !self.members.is_empty())
    }

    fn read(&mut self, system: &mut System) -> Option<Usage> {
        let before = std::mem::take(&mut self.members);
        for (&pid, last) in &before {
            match read(pid, system) {
                Some(process) => drop(self.members.insert(pid, process)),
                None if HAS_PROC && before.contains_key(&last.parent) => {}
                None => self.departed += last.usage.cpu,
            }
        }
        let usages = || self.members.values().map(|process| process.usage);
        // A child that is reaped between its parent's reading and its own is in neither, until the next time.
        self.cpu = self.cpu.max(self.departed + usages().map(|usage| usage.cpu).sum::<Duration>());
        self.members
            .contains_key(&self.root)
            .then(|| Usage { cpu: self.cpu, rss: usages().map(|usage| usage.rss).sum() })
    }
}

/// sysinfo would read every process to list them, which on Linux costs far more than the folder's names.
fn all_pids(system: &mut System) -> HashSet<u32> {
    if HAS_PROC {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        return entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    }
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, ProcessRefreshKind::nothing().without_tasks());
    system.processes().keys().map(|pid| pid.as_u32()).collect()
}

/// sysinfo does not give the CPU of a process's children.
pub fn read(pid: u32, system: &mut System) -> Option<Process> {
    if HAS_PROC {
        return parse_stat(&String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/stat")).ok()?), cpu_clock(pid));
    }
    let pid = Pid::from_u32(pid);
    let what = ProcessRefreshKind::nothing().with_cpu().with_memory().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), true, what);
    let process = system.process(pid)?;
    let usage = Usage { cpu: Duration::from_millis(process.accumulated_cpu_time()), rss: process.memory() };
    Some(Process { parent: process.parent().map_or(0, Pid::as_u32), group: 0, usage })
}

/// Returns a process's own CPU time in nanoseconds, where `/proc` has it in ticks.
#[cfg(target_os = "linux")]
fn cpu_clock(pid: u32) -> Option<Duration> {
    let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(pid.try_into().ok()?)).ok()?;
    clock.now().ok().map(Duration::from)
}

#[cfg(not(target_os = "linux"))]
fn cpu_clock(_: u32) -> Option<Duration> {
    None
}

/// Reads <https://man7.org/linux/man-pages/man5/proc_pid_stat.5.html>, with `own_cpu` in place of the process's own ticks.
fn parse_stat(stat: &str, own_cpu: Option<Duration>) -> Option<Process> {
    // The second field is the program's name in parentheses, and may hold anything.
    let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
    let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
    let time = |user: usize| {
        let ticks = field(user)? + field(user + 1)?;
        Some(Duration::from_micros(ticks * 1_000_000 / rustix::param::clock_ticks_per_second()))
    };
    let cpu = own_cpu.or_else(|| time(14))? + time(16)?;
    let usage = Usage { cpu, rss: field(24)? * rustix::param::page_size() as u64 };
    Some(Process { parent: field(4)?.try_into().ok()?, group: field(5)?.try_into().ok()?, usage })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_programs_name_cannot_shift_the_fields() {
        let stat = "7 (a) b) 1) S 5 6 6 0 -1 4194304 80 0 0 0 100 50 30 20 20 0 1 0 999 4096000 3 18446744073709551615";
        let Process { parent, group, usage } = parse_stat(stat, None).unwrap();
        assert_eq!((parent, group, usage.cpu), (5, 6, Duration::from_secs(2)));
        assert_eq!(parse_stat(stat, Some(Duration::from_micros(7))).unwrap().usage.cpu.as_micros(), 500_007);
        assert_eq!(usage.rss, 3 * rustix::param::page_size() as u64);
    }
}
