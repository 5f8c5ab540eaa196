//! A scenario's trials, in order. This is the only part that knows all the others.

mod attached;
mod collectors;
mod concurrency;
mod cores;
mod filler;
mod lockstep;
mod old_etcd;
mod phase;
pub mod preflight;
pub mod provisioning;
mod recorder;
mod rounds;
mod setup;
mod signals;
mod target;
pub mod tasks;
mod trial;
mod wake;
pub mod workers;

use std::{cell::Cell, num::NonZeroU32, path::PathBuf, rc::Rc};

use anyhow::Result;

pub use self::attached::InspectedCluster;
use self::{recorder::Recorder, signals::Signals};
use crate::{
    analysis::Analysis,
    cluster::{
        binaries::{self, Binaries},
        cluster_kind::ClusterKind,
        provider::ClusterSpec,
    },
    collect::{processes::describe_host, profiles::Asked, prometheus::Prometheus},
    model::{
        record::{self, Gate, Status},
        units::Span,
    },
    results::store::Writer,
    scenario::plan::Plan,
};

pub struct Options {
    pub repeats: Option<NonZeroU32>,
    pub seed: Option<u64>,
    pub out: Option<PathBuf>,
    pub gate: bool,
    /// The most time that a gate's rounds may take.
    pub budget: Option<Span>,
    pub keep: bool,
    pub profiles: Vec<Asked>,
    /// How many, and their image.
    pub workers: Option<(NonZeroU32, String)>,
    pub prometheus: Option<Rc<Prometheus>>,
}

/// Where the trials run.
pub enum ClusterSource {
    Local,
    Named(Box<InspectedCluster>),
    Provisioned(ClusterSpec),
}

/// Where a run says how it is going.
pub trait Progress {
    /// A line that stays.
    fn say(&self, text: &str);
    /// What must not scroll away: it comes after the report, and after any error.
    fn say_last(&self, text: &str);
    /// The state of the moment, which is worked out only if it will be shown.
    fn status(&self, text: &dyn Fn() -> String);
    /// Shows a gate's verdicts so far, and what is left of its budget.
    fn round_ended(&self, analysis: &Analysis, left: Option<Span>);
}

/// What all of a run's trials share.
struct Session<'a> {
    id: String,
    dir: PathBuf,
    plan: &'a Plan,
    options: Options,
    /// Each variant's, on a local control plane.
    binaries: Vec<Binaries>,
    /// The cluster to make for each trial, on kind.
    kind: Option<ClusterSpec>,
    recorder: Recorder,
    signals: Signals,
    progress: &'a dyn Progress,
    /// A clean-up did not finish.
    left_objects: Cell<bool>,
}

/// Runs the plan and returns the folder of its results. A trial's failure is in the results, and is no error here.
pub async fn run(plan: &Plan, source: ClusterSource, options: Options, progress: &dyn Progress) -> Result<PathBuf> {
    let planes = plan
        .variants
        .iter()
        .filter_map(|variant| variant.plane.as_ref())
        .filter(|_| plan.cluster_kind == ClusterKind::LOCAL);
    let binaries = binaries::fetch_all(planes, &|text| progress.say(text))?;
    let cluster = match &source {
        ClusterSource::Local => record::LOCAL.to_owned(),
        ClusterSource::Named(inspected) => inspected.cluster.client.address(),
        ClusterSource::Provisioned(spec) => spec.summary(),
    };
    let signals = Signals::listen()?;
    let record = new_record(plan, &binaries, &options, cluster)?;
    let id = record.id.clone();
    let dir = options.out.clone().unwrap_or_else(|| usual_folder(&record));
    let recorder = Recorder::new(Writer::create(&dir)?, record)?;
    let mut session = Session {
        id,
        dir,
        plan,
        options,
        binaries,
        kind: None,
        recorder,
        signals,
        progress,
        left_objects: false.into(),
    };
    let status = match source {
        ClusterSource::Local => session.rounds_on(None).await,
        ClusterSource::Named(inspected) => Box::pin(session.on_named(*inspected)).await,
        ClusterSource::Provisioned(spec) if plan.cluster_kind == ClusterKind::KIND => {
            session.kind = Some(spec);
            session.rounds_on(None).await
        }
        ClusterSource::Provisioned(spec) => {
            Box::pin(session.on_new(&spec, None, async |attached| session.rounds_on(Some(attached)).await)).await
        }
    }?;
    let is_sound = session.recorder.read(|run, _| run.warnings.is_empty());
    session.recorder.update_run(|run| {
        run.status = match status {
            _ if session.signals.first.is_cancelled() => Status::Interrupted,
            // The trials' figures stand, but a script must not take a leak for a success.
            Status::Finished if !is_sound => Status::Failed,
            status => status,
        };
    })?;
    Ok(session.dir)
}

fn new_record(plan: &Plan, binaries: &[Binaries], options: &Options, cluster: String) -> Result<record::Run> {
    let scenario = serde_json::to_value(&plan.scenario)?;
    let variants = plan.variants.iter().enumerate().map(|(position, variant)| record::Variant {
        setup: setup::describe(variant, binaries.get(position)),
        ..variant.record.clone()
    });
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
        cluster,
        scenario: serde_json::from_value(scenario)?,
        variants: variants.collect(),
        gate: options.gate.then_some(if sequential { Gate::Sequential } else { Gate::Fixed }),
        budget: options.budget,
        ..record::Run::default()
    })
}

fn usual_folder(run: &record::Run) -> PathBuf {
    let name = recorder::file_name(&run.scenario.name);
    ["results", &format!("{name}-{}-{}", run.started.strftime("%Y%m%d-%H%M%S"), run.id)].iter().collect()
}
