//! Keeps trials that run at the same time in step, so that each phase of each meets the same host.

use tokio::sync::watch;

use super::{cores::Cores, filler::Filler};

/// A point that every trial of a round comes to. They come in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Point {
    Start,
    /// A stage of the phase with this number.
    Phase(usize, Stage),
    End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// All that comes before the phase has ended.
    Due,
    Prepared,
    LoadEnded,
}

/// One trial's place among those that run together. Once it is dropped, the others no longer wait for that trial.
pub struct Lockstep {
    reached: watch::Sender<Vec<Point>>,
    own: usize,
    /// Its share of the cores, if they are shared out.
    cores: Option<Cores>,
}

impl Lockstep {
    /// Returns one for each of `count` trials.
    pub fn of(count: usize) -> impl Iterator<Item = Self> {
        let reached = watch::Sender::new(vec![Point::Start; count]);
        let mut cores = Cores::for_trials(count).into_iter();
        (0..count).map(move |own| Self { reached: reached.clone(), own, cores: cores.next() })
    }

    pub fn is_first(&self) -> bool {
        self.own == 0
    }

    /// Keeps these processes on the trial's share of the cores, in place of those that were named before.
    pub fn confine(&self, processes: impl FnOnce() -> Vec<u32>) {
        if let Some(cores) = &self.cores {
            cores.assign(processes());
        }
    }

    /// Tells the others at once that this trial has come to `point`, and resolves when they all have.
    fn reach(&self, point: Point) -> impl Future<Output = ()> + use<> {
        self.reached.send_modify(|reached| reached[self.own] = point);
        let mut reached = self.reached.subscribe();
        async move { drop(reached.wait_for(|reached| reached.iter().all(|other| *other >= point)).await) }
    }

    /// Waits until every trial has come to `point`.
    pub async fn meet(&self, point: Point) {
        self.reach(point).await;
    }

    /// Comes to `point`, and keeps `cores` busy in the background until the others have come to it too.
    pub fn fill_in(&self, point: Point, cores: impl FnOnce() -> f64) {
        let all_there = self.reach(point);
        if self.reached.borrow().iter().any(|other| *other < point) {
            let filler = Filler::start(cores(), self.cores.as_ref());
            tokio::task::spawn_local(async move {
                all_there.await;
                drop(filler);
            });
        }
    }
}

impl Drop for Lockstep {
    fn drop(&mut self) {
        self.confine(Vec::new);
        drop(self.reach(Point::End));
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_trial_waits_for_those_that_are_behind_and_not_for_one_that_has_gone() {
        let mut trials: Vec<_> = Lockstep::of(3).collect();
        let due = Point::Phase(1, Stage::Due);
        let has_met = |trial: &Lockstep, point| trial.meet(point).now_or_never().is_some();
        assert!(!has_met(&trials[0], due));
        assert!(!has_met(&trials[1], Point::Phase(0, Stage::LoadEnded)));
        trials.pop();
        assert!(!has_met(&trials[0], due));
        assert!(has_met(&trials[1], due) && has_met(&trials[0], due));
    }
}
