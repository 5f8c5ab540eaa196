//! CPU and memory of local processes and of the host, read from the OS, which costs them nothing.

mod tree;

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use anyhow::Result;
use rustix::time::{ClockId, clock_gettime};
use sysinfo::{CGroupLimits, CpuRefreshKind, MemoryRefreshKind, Pid, ProcessRefreshKind, ProcessesToUpdate, System};
use tokio::time::Instant;

use self::tree::{Trees, Usage};
use crate::model::{
    component::{HARNESS, HOST},
    known_series::{CPU, HOST_AVAILABLE, HOST_BUSY, RSS},
    record::Host,
    series::Series,
};

pub struct Processes {
    system: System,
    names: Vec<String>,
    trees: Trees,
    host_read: Instant,
}

impl Processes {
    /// Follows the harness, besides these components.
    pub fn new<'a>(components: impl Iterator<Item = (&'a str, u32)>) -> Result<Self> {
        let (mut names, roots): (Vec<_>, Vec<_>) = components.map(|(name, pid)| (name.to_owned(), pid)).unzip();
        names.push(HARNESS.to_owned());
        let mut system = System::new()?;
        system.refresh_cpu_usage();
        Ok(Self { system, names, trees: Trees::new(&roots), host_read: Instant::now() })
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn ids(&self) -> Vec<u32> {
        self.trees.ids()
    }

    pub fn sample(&mut self, series: &mut Series, now: Instant) {
        let own =
            tree::read(std::process::id(), &mut self.system).map(|process| Usage { cpu: own_cpu(), ..process.usage });
        for (name, usage) in self.names.iter().zip(self.trees.read(&mut self.system).into_iter().chain([own])) {
            // A process that has exited and is not yet reaped has no memory, which is not a measured 0.
            let Some(Usage { cpu, rss }) = usage.filter(|usage| usage.rss > 0) else { continue };
            series.record(name, CPU, cpu.as_secs_f64(), now);
            series.record(name, RSS, rss as f64, now);
        }
        if now - self.host_read >= sysinfo::MINIMUM_CPU_UPDATE_INTERVAL {
            self.host_read = now;
            self.system.refresh_cpu_usage();
            self.system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
            series.record(HOST, HOST_BUSY, f64::from(self.system.global_cpu_usage()) / 100.0, now);
            series.record(HOST, HOST_AVAILABLE, self.system.available_memory() as f64, now);
        }
    }
}

/// The memory that the harness and its children can have: the host's, or less inside a container's limit.
pub struct HostMemory {
    system: System,
    /// The harness, if its control group has a limit.
    limited: Option<Pid>,
}

impl HostMemory {
    pub fn new() -> Result<Self> {
        let mut system = System::new()?;
        let own = Pid::from_u32(std::process::id());
        system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        system.refresh_processes_specifics(
            ProcessesToUpdate::Some(&[own]),
            false,
            ProcessRefreshKind::nothing().without_tasks(),
        );
        let limited = system.process(own).and_then(sysinfo::Process::cgroup_limits).map(|_| own);
        Ok(Self { system, limited })
    }

    fn limits(&self) -> Option<CGroupLimits> {
        self.system.process(self.limited?)?.cgroup_limits()
    }

    fn total(&self) -> u64 {
        self.limits().map_or(self.system.total_memory(), |limits| limits.total_memory)
    }

    /// Returns the least memory that a run keeps free, in bytes.
    pub fn floor(&self) -> u64 {
        (self.total() / 10).min(1 << 30)
    }

    pub fn available(&mut self) -> u64 {
        self.system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        // The group's own figure of free memory counts cached files as used, though the kernel would drop them.
        let in_group = self.limits().map_or(u64::MAX, |limits| limits.total_memory.saturating_sub(limits.rss));
        self.system.available_memory().min(in_group)
    }
}

/// The CPU time that this process has used on purpose, to keep the host busy, in nanoseconds.
pub static FILLER_NANOS: AtomicU64 = AtomicU64::new(0);

/// Returns the CPU time that this process has spent on its work.
pub fn own_cpu() -> Duration {
    let all = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
    all.saturating_sub(Duration::from_nanos(FILLER_NANOS.load(Ordering::Relaxed)))
}

pub fn describe_host() -> Result<Host> {
    let mut system = System::new()?;
    system.refresh_cpu_list(CpuRefreshKind::nothing());
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    Ok(Host {
        os: System::long_os_version().unwrap_or_else(|_| std::env::consts::OS.to_owned()),
        arch: std::env::consts::ARCH.to_owned(),
        cpu: system.cpus().first().map_or_default(|cpu| cpu.brand().trim().to_owned()),
        cores: std::thread::available_parallelism()?.get(),
        memory_bytes: system.total_memory(),
    })
}
