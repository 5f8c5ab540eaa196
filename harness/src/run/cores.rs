//! Gives each of the trials that run together its own share of the cores, and passes the shares round many times a second.
//!
//! Left to itself, the kernel may keep one variant's busiest thread on a crowded core for seconds, and another's on a free one.
//! Taking turns, each variant meets every core's neighbours for the same time. It works on Linux only.

use std::{
    fs,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

/// How long a trial stays on one share. It is short beside a phase, and long beside the time that a move takes.
const TURN: Duration = Duration::from_millis(40);

struct Rotation {
    /// The numbers of the cores in each share.
    shares: Vec<Vec<usize>>,
    turn: AtomicUsize,
    /// The ids of each trial's processes.
    processes: Mutex<Vec<Vec<u32>>>,
}

/// One trial's place in the rotation, which goes on until every place has been dropped.
#[derive(Clone)]
pub struct Cores {
    rotation: Arc<Rotation>,
    own: usize,
}

impl Cores {
    /// Returns a place for each of `count` trials, or none if there is only one, or if they cannot each have a core.
    pub fn for_trials(count: usize) -> Vec<Self> {
        let shares = share_out(&affinity::usable(), count);
        if shares.len() < 2 {
            return Vec::new();
        }
        let rotation = Arc::new(Rotation { shares, turn: 0.into(), processes: vec![Vec::new(); count].into() });
        let running = Arc::downgrade(&rotation);
        thread::spawn(move || {
            while running.upgrade().inspect(|rotation| rotation.advance()).is_some() {
                thread::sleep(TURN);
            }
        });
        (0..count).map(|own| Self { rotation: rotation.clone(), own }).collect()
    }

    /// Says which processes are the trial's from now on.
    pub fn assign(&self, processes: Vec<u32>) {
        self.rotation.processes.lock().unwrap_or_else(PoisonError::into_inner)[self.own] = processes;
    }

    /// Moves the calling thread to the share that the trial has at this moment.
    pub fn follow(&self) {
        affinity::set(0, self.rotation.share_of(self.own));
    }
}

impl Rotation {
    fn share_of(&self, trial: usize) -> &[usize] {
        &self.shares[(trial + self.turn.load(Relaxed)) % self.shares.len()]
    }

    fn advance(&self) {
        let processes = self.processes.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let threads = |pid| fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
        let ids = |pids: Vec<u32>| {
            pids.into_iter().flat_map(threads).filter_map(|it| it.file_name().to_str()?.parse().ok()).collect()
        };
        // All are listed before any is moved, so that two trials are on one share for as short a time as can be.
        let trials: Vec<Vec<i32>> = processes.into_iter().map(ids).collect();
        self.turn.fetch_add(1, Relaxed);
        for (trial, threads) in trials.into_iter().enumerate() {
            for thread in threads {
                affinity::set(thread, self.share_of(trial));
            }
        }
    }
}

/// Splits the cores into `count` equal shares, or into none. Those that are left over stay free for the harness.
fn share_out(cores: &[usize], count: usize) -> Vec<Vec<usize>> {
    let size = cores.len() / count;
    if size == 0 { Vec::new() } else { cores.chunks_exact(size).take(count).map(<[usize]>::to_vec).collect() }
}

#[cfg(target_os = "linux")]
mod affinity {
    use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_setaffinity};

    /// Returns the cores on which the harness may run.
    pub fn usable() -> Vec<usize> {
        sched_getaffinity(None).map_or_default(|set| (0..CpuSet::MAX_CPU).filter(|core| set.is_set(*core)).collect())
    }

    /// Confines the thread with this id, or the calling one for 0. A thread that has just ended needs no move.
    pub fn set(thread: i32, cores: &[usize]) {
        let mut set = CpuSet::new();
        for core in cores {
            set.set(*core);
        }
        let _ = sched_setaffinity(Pid::from_raw(thread), &set);
    }
}

#[cfg(not(target_os = "linux"))]
mod affinity {
    pub fn usable() -> Vec<usize> {
        Vec::new()
    }

    pub fn set(_: i32, _: &[usize]) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_are_equal_and_apart() {
        assert_eq!(share_out(&[0, 1, 4, 5, 7], 2), [[0, 1], [4, 5]]);
        assert_eq!(share_out(&[0, 1, 2], 3), [[0], [1], [2]]);
        assert_eq!(share_out(&[0, 1], 3).len(), 0);
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn each_turn_moves_a_trials_processes_to_the_next_share_and_no_others() {
        let cores = affinity::usable();
        let shares = [cores[0], cores[cores.len() - 1]].map(|core| vec![core]).to_vec();
        let mut children = [(); 2].map(|()| std::process::Command::new("sleep").arg("60").spawn().unwrap());
        let processes = children.iter().map(|child| vec![child.id()]).collect::<Vec<_>>().into();
        let rotation = Rotation { shares: shares.clone(), turn: 0.into(), processes };
        let cores_of = |child: &std::process::Child| {
            let set = rustix::thread::sched_getaffinity(Some(rustix::process::Pid::from_child(child))).unwrap();
            cores.iter().copied().filter(|core| set.is_set(*core)).collect::<Vec<_>>()
        };
        for expected in [[1, 0], [0, 1]] {
            rotation.advance();
            assert_eq!(children.each_ref().map(cores_of), expected.map(|share| shares[share].clone()));
        }
        assert_eq!(affinity::usable(), cores);
        for child in &mut children {
            child.kill().and_then(|()| child.wait()).unwrap();
        }
    }
}
