//! A scenario's trials, in order. This is the only part that knows all the others.

mod collectors;
mod phase;
mod recorder;
mod secrets;
mod target;
mod trial;

use std::{num::NonZeroU32, path::PathBuf};

use anyhow::Result;
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng, seq::SliceRandom};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use self::{recorder::Recorder, target::Target, trial::Trial};
use crate::{
    analysis::gate,
    cluster::{binaries, named::NamedCluster},
    collect::{processes::describe_host, profiles::Asked},
    results::{
        record::{self, Gate, Status},
        store::Writer,
    },
    scenario::plan::Plan,
};

pub struct Options {
    pub repeats: Option<NonZeroU32>,
    pub seed: Option<u64>,
    pub out: Option<PathBuf>,
    pub gate: bool,
    pub keep: bool,
    pub profiles: Vec<Asked>,
    pub named: Option<NamedCluster>,
}

/// Where a run says how it is going.
pub trait Progress {
    /// A line that stays.
    fn say(&self, text: &str);
    /// The state of the moment, which is worked out only if it will be shown.
    fn status(&self, text: &dyn Fn() -> String);
}

/// The first signal stops the load and starts the clean-up; the second gives that up too.
#[derive(Clone, Default)]
struct Signals {
    first: CancellationToken,
    second: CancellationToken,
}

impl Signals {
    fn listen() -> Result<Self> {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let signals = Self::default();
        let tokens = [signals.first.clone(), signals.second.clone()];
        tokio::task::spawn_local(async move {
            for token in tokens {
                tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
                token.cancel();
            }
        });
        Ok(signals)
    }
}

/// Runs the plan and returns the folder of its results. A trial's failure is in the results, and is no error here.
pub async fn run(plan: &Plan, options: Options, progress: &dyn Progress) -> Result<PathBuf> {
    let mut targets = Vec::new();
    for variant in &plan.variants {
        targets.push(match (&variant.plane, &options.named) {
            (Some(plane), _) => Target::Local {
                plane,
                binaries: binaries::fetch(plane, &|text| progress.say(text))?,
                scenario: &variant.scenario,
                profiles: &options.profiles,
            },
            (None, named) => {
                Target::Named(named.as_ref().expect("a plan has no control plane only for a named cluster"))
            }
        });
    }
    let signals = Signals::listen()?;
    let record = new_record(plan, &options)?;
    let dir = options.out.clone().unwrap_or_else(|| usual_folder(&record));
    let (sequential, repeats) = (record.gate == Some(Gate::Sequential), record.repeats);
    let mut order = ChaCha8Rng::seed_from_u64(record.seed);
    let recorder = Recorder::new(Writer::create(&dir)?, record)?;

    let mut status = Status::Finished;
    'rounds: for repeat in 1.. {
        let mut round: Vec<_> = plan.variants.iter().zip(&targets).collect();
        round.shuffle(&mut order);
        // A round's variants get the same random arrivals, so that those are no part of their difference.
        let seed = order.random();
        for (variant, target) in round {
            let trial = Trial {
                variant,
                target,
                repeat,
                seed,
                keep: options.keep,
                recorder: &recorder,
                signals: &signals,
                progress,
            };
            match trial.run().await? {
                _ if signals.first.is_cancelled() => status = Status::Interrupted,
                Status::Finished if recorder.read(|run, _| run.status) == Status::Running => continue,
                _ => status = Status::Failed,
            }
            // The other variants of a failed round still run, unless they share the cluster that it failed on.
            if status == Status::Interrupted || options.named.is_some() {
                break 'rounds;
            }
        }
        let more = if sequential { recorder.read(gate::wants_another_repeat) } else { repeat < repeats };
        if !more || status != Status::Finished {
            break;
        }
        recorder.update_run(|run| run.repeats = run.repeats.max(repeat + 1))?;
    }
    recorder.update_run(|run| run.status = status)?;
    Ok(dir)
}

fn new_record(plan: &Plan, options: &Options) -> Result<record::Run> {
    let mut scenario = serde_json::to_value(&plan.scenario)?;
    secrets::hide(&mut scenario);
    let variants = plan.variants.iter().map(|variant| secrets::hidden_from(variant.record.clone()));
    let sequential = options.gate && options.repeats.is_none();
    Ok(record::Run {
        format: record::FORMAT,
        // Consonants only, so that it spells nothing and is never read as a number.
        id: (0..8).map(|_| char::from(b"bcdfghjkmnpqrstvwz"[rand::random_range(0..18)])).collect(),
        planebench: env!("CARGO_PKG_VERSION").to_owned(),
        started: jiff::Timestamp::now(),
        // Small enough to type again.
        seed: options.seed.unwrap_or_else(|| rand::random::<u32>().into()),
        repeats: options.repeats.or(plan.scenario.repeats).filter(|_| !sequential).map_or(1, NonZeroU32::get),
        host: describe_host()?,
        cluster: options.named.as_ref().map_or("local".to_owned(), NamedCluster::address),
        scenario: serde_json::from_value(scenario)?,
        variants: variants.collect(),
        gate: options.gate.then_some(if sequential { Gate::Sequential } else { Gate::Fixed }),
        ..record::Run::default()
    })
}

fn usual_folder(run: &record::Run) -> PathBuf {
    let name = recorder::file_name(&run.scenario.name);
    ["results", &format!("{name}-{}-{}", run.started.strftime("%Y%m%d-%H%M%S"), run.id)].iter().collect()
}
