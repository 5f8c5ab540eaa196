//! Uses CPU in place of a variant whose load has ended, while another's still runs.
//!
//! Without it, the slower variant would have the whole host for the rest of its phase, and would seem less slow than it is.

use std::{
    hint::black_box,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use rustix::time::{ClockId, clock_gettime};

use super::cores::Cores;
use crate::collect::processes::FILLER_NANOS;

/// On a busy host a thread gets only part of a core, so it takes several to get what a control plane got.
const THREADS_PER_CORE: f64 = 4.0;
const SLICE: Duration = Duration::from_millis(1);

/// Threads that together use a steady number of cores, until this is dropped.
pub struct Filler {
    /// The CPU time that the threads have used. They end when this, their only lasting reference to it, has gone.
    #[cfg_attr(not(test), expect(dead_code, reason = "it is only dropped"))]
    used_nanos: Arc<AtomicU64>,
}

impl Filler {
    /// Starts to use this many cores, within `share` if one is given.
    pub fn start(cores: f64, share: Option<&Cores>) -> Self {
        let used_nanos = Arc::new(AtomicU64::new(0));
        let started = Instant::now();
        for _ in (0..).take_while(|threads| f64::from(*threads) < cores * THREADS_PER_CORE) {
            let used_nanos = Arc::downgrade(&used_nanos);
            let share = share.cloned();
            thread::spawn(move || {
                let mut counted = thread_nanos();
                while let Some(used) = used_nanos.upgrade().map(|used| {
                    let spent = thread_nanos() - counted;
                    counted += spent;
                    FILLER_NANOS.fetch_add(spent, Relaxed);
                    Duration::from_nanos(used.fetch_add(spent, Relaxed) + spent)
                }) {
                    share.iter().for_each(Cores::follow);
                    if used < started.elapsed().mul_f64(cores) { spin() } else { thread::sleep(SLICE) }
                }
            });
        }
        Self { used_nanos }
    }
}

fn spin() {
    let started = Instant::now();
    while started.elapsed() < SLICE {
        black_box((0..1000_u64).map(black_box).sum::<u64>());
    }
}

fn thread_nanos() -> u64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    (time.tv_sec * 1_000_000_000 + time.tv_nsec).cast_unsigned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_uses_cpu_until_it_is_dropped() {
        let filler = Filler::start(0.5, None);
        let used = Arc::downgrade(&filler.used_nanos);
        while filler.used_nanos.load(Relaxed) < 5_000_000 {
            thread::yield_now();
        }
        assert!(FILLER_NANOS.load(Relaxed) >= 5_000_000, "the harness's own CPU leaves it out");
        drop(filler);
        while used.strong_count() > 0 {
            thread::yield_now();
        }
    }
}
