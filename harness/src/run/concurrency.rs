//! Whether a gate may run the variants of a round at the same time.
//!
//! They then share the host's noise, which cancels in their ratio (Bulej et al., "Duet Benchmarking", ICPE 2020).

use std::time::Duration;

use anyhow::Result;

use crate::{
    cluster::cluster_kind::ClusterKind,
    collect::processes::HostMemory,
    model::{
        checks::Check,
        record::{Metric, Status, Trial},
        units::Unit,
    },
    scenario::plan::{Plan, Variant},
};

const MOST_VARIANTS: usize = 4;
/// The memory that each variant must find free at the start, in bytes.
const MEMORY_PER_VARIANT: u64 = 1 << 30;
const MEMORY_CHECK_EVERY: Duration = Duration::from_millis(100);
/// How many rounds in a row must be invalid, from the first on, to show that one harness cannot serve all the variants.
const INVALID_ROUNDS: u32 = 2;

/// Returns why the variants must run one after the other, if they must.
pub fn obstacle(plan: &Plan) -> Result<Option<String>> {
    let mut memory = HostMemory::new()?;
    let needed = MEMORY_PER_VARIANT * plan.variants.len() as u64 + reserve(&memory);
    let phases = |variant: &Variant| variant.scenario.phases.iter().map(|phase| phase.name.clone()).collect::<Vec<_>>();
    let of_the_run = [
        (plan.cluster_kind != ClusterKind::LOCAL, "they do not each have a local control plane"),
        (plan.variants.len() > MOST_VARIANTS, "there are more than four"),
        (plan.variants.iter().any(|variant| variant.record.sweep.is_some()), "a sweep compares figures across rounds"),
        (plan.variants.iter().any(|variant| phases(variant) != phases(&plan.variants[0])), "their phases differ"),
        (memory.available() < needed, "the host has too little free memory"),
    ];
    let of_the_run = of_the_run.into_iter().find_map(|(applies, why)| applies.then(|| why.to_owned()));
    Ok(of_the_run.or_else(|| plan.variants.iter().find_map(obstacle_in)))
}

fn obstacle_in(Variant { scenario, catalogue, .. }: &Variant) -> Option<String> {
    let bounds_a_time = |check: &&Check| {
        let metric = catalogue.find_in(&check.phase, &check.metric).ok().filter(|_| check.relative_to.is_none());
        metric.is_some_and(|metric| metric.unit_is_guess || matches!(metric.unit, Unit::Seconds | Unit::PerSecond))
    };
    if let Some(check) = scenario.checks.iter().find(bounds_a_time) {
        return Some(format!("a check puts an absolute bound on `{}`", check.metric));
    }
    // A slower variant's latency and throughput differ less on a shared host than alone, so a regression could pass.
    let is_elapsed = |name: &&str| {
        let is_made_of_others = scenario.metrics.get(*name).is_some_and(|metric| metric.references().next().is_some());
        // Of the times, only CPU has a resolution.
        let is_cpu = |metric: &Metric| metric.resolution > Some(0.0);
        let declared = catalogue.find(name).ok().filter(|_| !is_made_of_others);
        declared
            .is_some_and(|metric| metric.unit == Unit::PerSecond || (metric.unit == Unit::Seconds && !is_cpu(metric)))
    };
    if let Some(name) = scenario.gating_metrics().into_iter().find(is_elapsed) {
        return Some(format!("the gate rests on `{name}`, whose changes would seem smaller on a shared host"));
    }
    if let Some((name, _)) = scenario.controllers.iter().find(|(_, controller)| !controller.ports.is_empty()) {
        return Some(format!("{name} has a fixed port"));
    }
    if scenario.guards.is_some() || scenario.phases.iter().any(|phase| phase.step.is_some()) {
        return Some("guards and steps look for the limit of a whole host".to_owned());
    }
    let mut workloads = scenario.phases.iter().flat_map(|phase| &phase.workloads);
    workloads.any(|workload| workload.key() == "command").then(|| "their commands would share a folder".to_owned())
}

/// Returns the memory that is kept free. It is twice what stops a trial, so that no variant is blamed for another's share.
fn reserve(memory: &HostMemory) -> u64 {
    2 * memory.floor()
}

/// Resolves when the host is running out of memory.
pub async fn memory_runs_short() -> Result<()> {
    let mut memory = HostMemory::new()?;
    while memory.available() >= reserve(&memory) {
        tokio::time::sleep(MEMORY_CHECK_EVERY).await;
    }
    Ok(())
}

/// Returns why all the trials so far have shown that the variants get in each other's way, if they have.
///
/// Any other failure stands, since a second attempt could hide a fault that does not strike every time.
pub fn interference(trials: &[Trial]) -> Option<&'static str> {
    let rounds = trials.last()?.repeat;
    let lost_a_port =
        |trial: &Trial| trial.failure.iter().any(|it| it.to_lowercase().contains("address already in use"));
    let timed_out = |trial: &Trial| trial.status == Status::Failed && trial.phases.iter().any(|phase| phase.timed_out);
    let is_invalid = |round| trials.iter().any(|trial| trial.repeat == round && !trial.invalid.is_empty());
    if rounds == 1 && trials.iter().any(lost_a_port) {
        Some("a controller listens on a fixed port")
    } else if rounds == 1 && trials.iter().all(timed_out) {
        Some("together they were too slow for a phase's timeout")
    } else if rounds == INVALID_ROUNDS
        && (1..=rounds).all(is_invalid)
        && trials.iter().all(|it| it.status == Status::Finished)
    {
        Some("together they gave no valid round")
    } else {
        None
    }
}
