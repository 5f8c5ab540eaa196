//! A run's rounds: how their trials are ordered, and when there have been enough.

use std::{cell::OnceCell, rc::Rc, time::Duration};

use anyhow::Result;
use futures_util::future::{OptionFuture, join_all};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng, seq::SliceRandom};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::{
    Session, attached::Attached, concurrency, lockstep::Lockstep, target::Target, trial::Trial, wake::when_woken,
};
use crate::{
    analysis::{Analysis, gate},
    cluster::cluster_kind::ClusterKind,
    engine::panics,
    model::{
        record::{Gate, Status},
        units::Span,
    },
};

/// The entry of a variant's set-up that keeps `compare` and `history` from setting its figures beside those of a lone trial.
const SHARING: &str = "the number of variants that ran at once";

/// One trial of each variant.
pub(super) struct Round {
    pub repeat: u32,
    /// The seed of its random arrivals. All variants get the same, so that those are no part of their difference.
    pub seed: u64,
    pub is_concurrent: bool,
    /// The token that is cancelled by a signal, or when the round is abandoned.
    pub stop: CancellationToken,
    /// Why it was abandoned.
    pub abandoned: OnceCell<String>,
}

impl Round {
    fn abandon(&self, why: &str) {
        self.abandoned.get_or_init(|| why.to_owned());
        self.stop.cancel();
    }
}

/// The time that the rounds have taken, and may take.
struct Budget {
    started: Instant,
    deadline: Option<Instant>,
}

impl Budget {
    fn left(&self) -> Option<Duration> {
        self.deadline.map(|deadline| deadline - Instant::now())
    }

    /// Returns how many more rounds fit, at the mean pace of those so far.
    fn affordable(&self, rounds: u32) -> usize {
        let pace = (self.started.elapsed() / rounds).as_millis().max(1);
        self.left().and_then(|left| (left.as_millis() / pace).try_into().ok()).unwrap_or(usize::MAX)
    }
}

impl Session<'_> {
    /// Runs all the rounds. `shared` is the cluster of all trials, where they do not get one each.
    pub(super) async fn rounds_on(&self, shared: Option<&Rc<Attached>>) -> Result<Status> {
        panics::caught(Box::pin(self.rounds(shared))).await
    }

    async fn rounds(&self, shared: Option<&Rc<Attached>>) -> Result<Status> {
        let (gate, mut repeats, seed) = self.recorder.read(|run, _| (run.gate, run.repeats, run.seed));
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let started = Instant::now();
        let budget = Budget { started, deadline: self.options.budget.map(|budget| started + budget.0) };
        let mut is_concurrent = gate.is_some() && self.choose_order(concurrency::obstacle(self.plan)?.as_deref())?;
        for repeat in 1.. {
            let mut order: Vec<_> = (0..self.plan.variants.len()).collect();
            order.shuffle(&mut random);
            let stop = self.signals.first.child_token();
            let round = Round { repeat, seed: random.random(), is_concurrent, stop, abandoned: OnceCell::new() };
            let mut status = self.round(&round, &order, &budget, shared).await?;
            if self.signals.first.is_cancelled() {
                return Ok(status);
            }
            if is_concurrent && budget.left() != Some(Duration::ZERO) {
                let interference = self.recorder.read(|run, _| concurrency::interference(&run.trials));
                if let Some(why) = interference {
                    self.abandon_all(why)?;
                    status = Status::Finished;
                }
                if let Some(why) = interference.or(round.abandoned.get().map(String::as_str)) {
                    is_concurrent = self.choose_order(Some(why))?;
                    repeats += if interference.is_some() { repeat } else { 1 };
                }
            }
            let affordable = budget.affordable(repeat);
            let more = if gate == Some(Gate::Sequential) {
                self.recorder.read(|run, summary| gate::wants_another_repeat(run, summary, affordable))
            } else {
                repeat < repeats && affordable > 0
            };
            if !more || status != Status::Finished {
                return Ok(status);
            }
            if gate.is_some() {
                let left = budget.left().map(Span);
                self.recorder.read(|run, summary| self.progress.round_ended(&Analysis::of(run, summary), left));
            }
            self.recorder.update_run(|run| run.repeats = run.repeats.max(repeat + 1))?;
        }
        Ok(Status::Finished)
    }

    /// Says and records whether the variants run at the same time from now on, which they do unless there is an obstacle.
    fn choose_order(&self, obstacle: Option<&str>) -> Result<bool> {
        self.progress.say(&match obstacle {
            Some(why) => format!("The variants run one after the other, because {why}."),
            None => "The variants run at the same time, so that they share the host's noise.".to_owned(),
        });
        self.recorder.update_run(|run| {
            let shared_a_host = obstacle.is_none() || run.trials.iter().any(|trial| trial.concurrent && trial.counts());
            let count = run.variants.len();
            for variant in &mut run.variants {
                variant.setup.remove(SHARING);
                variant.setup.extend(shared_a_host.then(|| (SHARING.to_owned(), count.to_string())));
            }
        })?;
        Ok(obstacle.is_none())
    }

    fn abandon_all(&self, why: &str) -> Result<()> {
        self.recorder.update_run(|run| {
            for trial in &mut run.trials {
                trial.status = Status::Abandoned;
                trial.failure = Some(format!("the variants could not run at the same time, because {why}"));
            }
        })
    }

    /// Runs a round, and abandons it if the budget or the memory runs out. Returns `Failed` if any trial did.
    async fn round(
        &self,
        round: &Round,
        order: &[usize],
        budget: &Budget,
        shared: Option<&Rc<Attached>>,
    ) -> Result<Status> {
        let mut trials = std::pin::pin!(self.trials(round, order, shared));
        let runs_out = async {
            tokio::select! {
                Some(()) = OptionFuture::from(budget.deadline.map(sleep_until)) => "the budget ran out",
                Ok(()) = concurrency::memory_runs_short(), if round.is_concurrent => "the host ran short of memory",
                else => std::future::pending().await,
            }
        };
        tokio::select! {
            status = &mut trials => return status,
            why = when_woken(runs_out) => round.abandon(why),
        }
        trials.await
    }

    async fn trials(&self, round: &Round, order: &[usize], shared: Option<&Rc<Attached>>) -> Result<Status> {
        let mut status = Status::Finished;
        for together in order.chunks(if round.is_concurrent { order.len() } else { 1 }) {
            let trials = together.iter().zip(Lockstep::of(together.len()));
            let trials = trials.map(|(position, lockstep)| Box::pin(self.trial(*position, round, lockstep, shared)));
            for ended in join_all(trials).await {
                if !matches!(ended?, Status::Finished | Status::Abandoned) || self.left_objects.get() {
                    status = Status::Failed;
                }
            }
            // The other variants of a failed round still run, unless they share the cluster that it failed on.
            if round.stop.is_cancelled() || (status == Status::Failed && self.plan.cluster_kind != ClusterKind::LOCAL) {
                break;
            }
        }
        Ok(status)
    }

    async fn trial(
        &self,
        position: usize,
        round: &Round,
        lockstep: Lockstep,
        shared: Option<&Rc<Attached>>,
    ) -> Result<Status> {
        let variant = &self.plan.variants[position];
        let run = async |target| {
            let recorder = self.recorder.begin_trial(&variant.record.name, round.repeat, round.is_concurrent)?;
            Trial { session: self, variant, target, round, lockstep, recorder }.run().await
        };
        match (shared, &self.kind) {
            (Some(attached), _) => run(Target::Attached(attached.clone())).await,
            (None, Some(spec)) => {
                self.on_new(spec, Some(variant), async |attached| run(Target::Attached(attached.clone())).await).await
            }
            (None, None) => run(Target::Local(&self.binaries[position])).await,
        }
    }
}
