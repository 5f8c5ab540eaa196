//! Finds a scenario's mistakes before anything starts, and lets each workload plan itself.

mod references;
pub mod workloads;

use std::time::Duration;

use anyhow::Result;
use indexmap::IndexSet;

use self::{
    references::Names,
    workloads::{Workloads, plan_simulator},
};
use super::{
    file::File,
    plan::Choices,
    spec::{Phase, Scenario},
};
use crate::{
    cluster::cluster_kind::ClusterKind,
    collect::standard,
    engine::{
        generator::{Generator, Role},
        plan_context::PlanContext,
        requirements::Requirements,
    },
    model::{
        catalogue::Catalogue,
        checks::ALL_PHASES,
        component::{COMPONENTS, OWN_SOURCES},
        record::Metric,
        units::{Span, Unit},
    },
    ownership::create_record::Owner,
    simulator,
};

/// What a phase may take beyond its schedules, unless it has a `timeout`.
const USUAL_WAIT_LIMIT: Duration = Duration::from_mins(10);

pub struct Validated {
    pub requirements: Requirements,
    /// The plan's lines.
    pub lines: Vec<String>,
    pub catalogue: Catalogue,
}

pub fn validate(scenario: &mut Scenario, file: &File, choices: &Choices) -> Result<Validated> {
    let top = &file.place;
    let mut context = PlanContext::new(&file.folder, &scenario.params);
    for name in OWN_SOURCES {
        context.reserve(name);
    }
    context.components.extend(COMPONENTS.map(String::from));
    context.components.extend(scenario.controllers.keys().cloned());
    (context.workers, context.own_cluster) = (choices.workers, choices.cluster_kind == ClusterKind::LOCAL);
    context.requirements.local_only.extend(scenario.local_only.clone());
    for name in scenario.observe.keys() {
        context.place = top.at("observe").at(name);
        context.name(name)?;
        context.reserve(name);
        context.components.insert(name.clone());
    }
    let mut lines = Vec::new();
    let mut workloads = Workloads::default();
    if let Some(guards) = &scenario.guards {
        lines.push(guards.plan(&top.at("guards"))?);
    }
    if let Some(nodes) = &mut scenario.nodes {
        let line = nodes.plan(&mut context).map_err(|error| top.at("nodes").error(error))?;
        workloads.add(&mut context, Some(lines.len()));
        lines.push(line);
    }
    let before_phases = workloads.planned.len();
    let mut earlier = Vec::new();
    for (name, controller) in &mut scenario.controllers {
        context.place = top.at("controllers").at(name);
        let planned = context.name(name).and_then(|()| controller.plan(name, &earlier, &mut context));
        lines.push(planned.map_err(|error| context.place.locate(error))?);
        context.reserve(name);
        earlier.push(&*controller);
    }
    let mut phases = IndexSet::from([ALL_PHASES.to_owned()]);
    for phase in &mut scenario.phases {
        if phase.written_name.is_empty() || !phases.insert(phase.name.clone()) {
            return Err(phase.place.at("name").error("each phase needs a name of its own, other than `all`"));
        }
        if phase.when {
            context.params = phase.step.map_or_else(|| scenario.params.clone(), |step| step.among(&scenario.params));
            plan_phase(phase, &mut context, &mut workloads, &mut lines)?;
        }
    }
    let mut written = phases.clone();
    for phase in scenario.phases.iter().filter(|phase| phase.step.is_some()) {
        if phases.contains(&phase.written_name) {
            return Err(phase.place.at("name").error("a phase outside the steps has this name too"));
        }
        written.insert(phase.written_name.clone());
    }
    let catalogue = declare(scenario, &context.components, context.own_cluster);
    scenario.phases.retain(|phase| phase.when);
    if !scenario.phases.iter().any(|phase| phase.measure) {
        return Err(top.at("phases").error("a scenario needs at least one measured phase"));
    }
    plan_simulator(scenario, &mut context, &mut workloads);
    let mut split = workloads.settle(&mut context, &mut lines).into_iter().skip(before_phases);
    for phase in &mut scenario.phases {
        phase.split = split.by_ref().take(phase.workloads.len()).collect();
    }

    let confinement =
        scenario.confinement(&context.requirements, Owner::example(), context.own_cluster, choices.borrows_namespace);
    let rewrites = context.examples.iter().flat_map(|example| example.rewrites(&confinement));
    lines.extend(rewrites.chain(std::mem::take(&mut context.rewrites)).collect::<IndexSet<_>>());
    let mut names = Names { phases, written, sources: context.sources, components: context.components, catalogue };
    names.check_references(scenario, top, choices)?;
    Ok(Validated { requirements: context.requirements, lines, catalogue: names.catalogue })
}

fn plan_phase(
    phase: &mut Phase,
    context: &mut PlanContext,
    planned: &mut Workloads,
    lines: &mut Vec<String>,
) -> Result<()> {
    (context.phase, context.length, context.ends) = (context.phase + 1, Duration::ZERO, false);
    context.measured = phase.measure;
    if phase.workloads.iter().any(|workload| workload.role() == Role::MayRemove) {
        context.requirements.object_counts.forget_present();
    }
    let mut workloads: Vec<_> = std::mem::take(&mut phase.workloads).into_iter().enumerate().collect();
    workloads.sort_by_key(|(_, workload)| workload.role() != Role::MakesObjects);
    let heading = lines.len();
    lines.push(String::new());
    for (position, mut workload) in workloads {
        context.place = phase.place.at("workloads").at(position).at(workload.key());
        let line = workload.plan(context).map_err(|error| context.place.locate(error))?;
        let sends_load = workload.role() != Role::SendsNothing;
        planned.add(context, sends_load.then_some(lines.len()));
        lines.push(format!("  {line}"));
        phase.workloads.push(workload);
    }
    if !context.ends {
        return Err(phase
            .place
            .error("nothing ends this phase; give a workload a `count` or a `duration`, or add `idle`"));
    }
    let timeout = *phase.timeout.get_or_insert(Span(context.length + USUAL_WAIT_LIMIT));
    let role = if phase.measure { "" } else { "set-up, " };
    lines[heading] = format!("phase {} ({role}timeout {timeout})", phase.name);
    Ok(())
}

/// Every metric but the scenario's own. A phase that is switched off counts, so that a parameter cannot make a name wrong.
fn declare(scenario: &Scenario, components: &IndexSet<String>, is_local: bool) -> Catalogue {
    let mut catalogue = Catalogue::default();
    catalogue.add("duration", Metric::lower(Unit::Seconds));
    catalogue.add_costs("guard", "tripped");
    catalogue.add_successes("steps", "healthy");
    standard::declare(components.iter().map(String::as_str), is_local, &mut catalogue);
    simulator::declare(&mut catalogue);
    scenario.nodes.iter().for_each(|nodes| nodes.declare(&mut catalogue));
    for phase in &scenario.phases {
        let names = [phase.name.clone(), phase.written_name.clone()];
        catalogue.in_phase(names.into_iter().chain(phase.measure.then(|| ALL_PHASES.to_owned())), |catalogue| {
            phase.workloads.iter().for_each(|workload| workload.declare(catalogue));
        });
    }
    catalogue
}
