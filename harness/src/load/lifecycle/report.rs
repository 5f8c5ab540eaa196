//! What a tracker saw in one phase, and the metrics that it makes.

use tokio::time::Instant;

use super::{Key, Life, State, Tracker, Wait};
use crate::{
    measure::{
        figures::{Figure, Figures, Value},
        latencies::Latencies,
        notes::Notes,
        series::Series,
    },
    results::rows::Qualifier,
    units::Unit,
};

/// Objects on their way to one state.
#[derive(Default)]
pub(super) struct Milestone {
    latencies: Latencies,
    reached: u64,
    crossed_gap: bool,
    first_start: Option<Instant>,
    last_end: Option<Instant>,
}

impl Milestone {
    pub fn start(&mut self, since: Instant) {
        self.first_start = Some(self.first_start.map_or(since, |first| first.min(since)));
    }

    pub fn finish(&mut self, since: Instant, at: Instant, watch_resumed: Option<Instant>) {
        self.latencies.record(at - since);
        if watch_resumed.is_some_and(|resumed| since < resumed) {
            self.latencies.qualify(Qualifier::Approximate);
            self.crossed_gap = true;
        }
        self.reached += 1;
        self.last_end = self.last_end.max(Some(at));
    }

    fn miss(&mut self, since: Instant, now: Instant) {
        self.latencies.record_unfinished(now - since);
        self.last_end = self.last_end.max(Some(now));
    }

    fn report(&self, name: &str, simulated: bool, figures: &mut Figures) {
        let (Some(start), Some(end)) = (self.first_start, self.last_end) else { return };
        figures.add(name, Figure::count(self.reached).higher_is_better());
        figures.add_latencies(name, &self.latencies, simulated);
        let blurred = self.crossed_gap.then_some(Qualifier::Approximate);
        let mut rate = Figure::rate(self.reached, end - start).qualified(blurred);
        rate.metric.simulated = simulated;
        figures.add(&format!("{name}_rate"), rate);
    }
}

#[derive(Default)]
pub(super) struct Progress {
    pub created: u64,
    pub scheduled: Milestone,
    pub ready: Milestone,
    pub gone: Milestone,
    pub orphaned: Milestone,
    /// Deleted though they had to stay. Absent until an owner of any is deleted.
    pub lost: Option<u64>,
    lost_names: Vec<String>,
    pub terminating_peak: u64,
    unfinished: u64,
    /// The first few, each with its last known state.
    named: Vec<String>,
}

impl Progress {
    pub fn lose(&mut self, life: &Life) {
        *self.lost.get_or_insert(0) += 1;
        if self.lost_names.len() < Notes::ITEMS_NAMED {
            self.lost_names.push(life.name.to_string());
        }
    }

    /// Stops waiting for an object, which stays in the percentiles at the time that it has waited.
    pub fn give_up(&mut self, life: &mut Life, now: Instant, why: &str) {
        life.then = None;
        match life.wait.take() {
            None => return,
            Some(Wait::Created(since) | Wait::Changed(since, _)) => self.ready.miss(since, now),
            Some(Wait::Gone(since)) => self.gone.miss(since, now),
            Some(Wait::Orphaned(since)) => self.orphaned.miss(since, now),
        }
        self.unfinished += 1;
        if self.named.len() < Notes::ITEMS_NAMED {
            let state = life.detail.as_deref().unwrap_or(match life.state {
                State::Unseen if life.uid.is_none() => "its create was not answered",
                State::Unseen => "created, but not seen by the watch",
                _ => "no change was seen",
            });
            self.named.push(format!("{}: {why}; last state: {state}", life.name));
        }
    }
}

impl Tracker {
    /// Accounts for creates that were due and never sent.
    pub fn never_created(&self, waited: &Latencies) {
        let progress = &mut self.inner.borrow_mut().progress;
        for _ in &self.members {
            progress.ready.latencies.merge(waited);
            progress.unfinished += waited.count();
        }
    }

    /// Accounts for deletes that were due and never sent.
    pub fn never_deleted(&self, waited: &Latencies) {
        let progress = &mut self.inner.borrow_mut().progress;
        for _ in &self.members {
            progress.gone.latencies.merge(waited);
            progress.unfinished += waited.count();
        }
    }

    /// How many exist, are ready and are terminating.
    pub fn census(&self) -> [u64; 3] {
        let [_, unready, ready, terminating, _] = self.inner.borrow().census;
        [unready + ready + terminating, ready, terminating]
    }

    /// How many are on their way to ready or gone.
    pub fn waiting(&self) -> u64 {
        self.inner.borrow().waiting
    }

    pub fn sample(&self, series: &mut Series, now: Instant) {
        for (metric, count) in ["objects", "ready", "terminating"].into_iter().zip(self.census()) {
            series.record(&self.name, metric, count as f64, now);
        }
    }

    /// Gives up on what is still awaited, reports the phase, and starts the next one afresh.
    pub fn close_phase(&self, now: Instant, figures: &mut Figures, notes: &mut Notes) {
        let indexes = if self.waiting() > 0 { 0..self.indexes() } else { 0..0 };
        indexes.flat_map(|index| self.keys(index)).for_each(|key| self.abandon(key, now));
        let [.., terminating] = self.census();
        let fresh = Progress { terminating_peak: terminating, ..Progress::default() };
        let progress = std::mem::replace(&mut self.inner.borrow_mut().progress, fresh);

        let name = &self.name;
        let active = [&progress.ready, &progress.gone, &progress.orphaned].iter().any(|it| it.first_start.is_some());
        if active || progress.terminating_peak > 0 {
            let peak = Figure::new(Value::Peak(progress.terminating_peak as f64), Unit::Count);
            figures.add(&format!("{name}_terminating_peak"), peak);
        }
        if active {
            figures.add(&format!("{name}_unfinished"), Figure::count(progress.unfinished));
        }
        progress.scheduled.report(&format!("{name}_scheduled"), false, figures);
        progress.ready.report(&format!("{name}_ready"), self.simulated, figures);
        progress.gone.report(&format!("{name}_gone"), self.simulated, figures);
        progress.orphaned.report(&format!("{name}_orphaned"), false, figures);
        if let Some(lost) = progress.lost {
            figures.add(&format!("{name}_lost"), Figure::count(lost));
            if lost > 0 {
                let sentence =
                    format!("{lost} objects of `{name}` were deleted, though they had to outlive their owner");
                notes.finding(sentence, lost.try_into().unwrap_or(usize::MAX), progress.lost_names);
            }
        }
        if progress.unfinished > 0 {
            let sentence = format!("{} objects of `{name}` never finished", progress.unfinished);
            notes.shortfall(&format!("{name}_unfinished"), sentence.clone());
            notes.finding(sentence, progress.unfinished.try_into().unwrap_or(usize::MAX), progress.named);
        }
    }

    /// The objects made since the phase began.
    pub fn created_in_phase(&self) -> u64 {
        self.inner.borrow().progress.created
    }

    fn abandon(&self, key: Key, now: Instant) {
        let member = &self.members[key.member];
        self.change(key, |life, progress| {
            if let Some(since) = life.awaits_node(member) {
                progress.scheduled.start(since);
                progress.scheduled.miss(since, now);
            }
            let why = match life.wait {
                Some(Wait::Gone(_)) => "not gone",
                Some(Wait::Orphaned(_)) => "not orphaned",
                _ => "not ready",
            };
            progress.give_up(life, now, why);
        });
    }
}
