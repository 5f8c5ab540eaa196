//! Finds a scenario's mistakes before anything starts, and lets each workload plan itself.

use std::{num::NonZeroU32, time::Duration};

use anyhow::{Result, bail, ensure};
use indexmap::IndexSet;

use super::{
    claims::{ALL_PHASES, Check, Plot, split_phase},
    component::{APISERVER, CONTROLLER_MANAGER, ETCD, HARNESS, SCHEDULER},
    file::File,
    spec::{Phase, Scenario},
};
use crate::{
    collect::{
        processes::HOST,
        scrape::{REQUEST_LABELS, REQUESTS},
    },
    input::{place::Place, suggest},
    measure::{figures::metric_name, series::Selector},
    simulator::{NODES, SIMULATOR},
    units::Span,
    workload::{Generator, Workload, needs::Needs, outline::Outline},
};

/// What a phase may take beyond its schedules, unless it has a `timeout`.
const USUAL_PATIENCE: Duration = Duration::from_mins(10);
const SCRAPED: [&str; 3] = [APISERVER, CONTROLLER_MANAGER, SCHEDULER];

pub struct Validated {
    pub needs: Needs,
    /// The plan's lines.
    pub outline: Vec<String>,
}

pub fn validate(scenario: &mut Scenario, file: &File, workers: Option<NonZeroU32>) -> Result<Validated> {
    let top = &file.place;
    let mut outline = Outline::new(&file.folder, &scenario.params);
    [ETCD, HARNESS, HOST, SIMULATOR].iter().chain(&SCRAPED).for_each(|name| outline.reserve(name));
    outline.components.extend([ETCD].iter().chain(&SCRAPED).map(|name| (*name).to_owned()));
    outline.components.extend(scenario.controllers.keys().cloned());
    outline.workers = workers;
    outline.needs.local_only.extend(scenario.local_only.clone());
    for name in scenario.observe.keys() {
        outline.place = top.at("observe").at(name);
        outline.name(name)?;
        outline.reserve(name);
        outline.components.insert(name.clone());
    }
    let mut lines = Vec::new();
    if let Some(guards) = &scenario.guards {
        lines.push(guards.plan(&top.at("guards"))?);
    }
    if let Some(nodes) = &scenario.nodes {
        outline.reserve(NODES);
        outline.add_set(NODES, vec!["Node".into()], Some(nodes.count)).map_err(|error| top.at("nodes").error(error))?;
        outline.needs.makes("v1", "Node");
        (outline.needs.simulated_nodes, outline.needs.node_count) = (true, nodes.count);
        lines.push(format!("{} simulated nodes", nodes.count));
    }
    for (name, controller) in &mut scenario.controllers {
        outline.place = top.at("controllers").at(name);
        let planned = outline.name(name).and_then(|()| controller.plan(name, &mut outline));
        lines.push(planned.map_err(|error| outline.place.locate(error))?);
        outline.reserve(name);
    }
    let mut phases = IndexSet::from([ALL_PHASES.to_owned()]);
    for phase in &mut scenario.phases {
        if phase.written_name.is_empty() || !phases.insert(phase.name.clone()) {
            return Err(phase.place.at("name").error("each phase needs a name of its own, other than `all`"));
        }
        if phase.when {
            outline.params = phase.step.map_or_else(|| scenario.params.clone(), |step| step.among(&scenario.params));
            lines.extend(plan_phase(phase, &mut outline)?);
        }
    }
    let mut written = phases.clone();
    for phase in scenario.phases.iter().filter(|phase| phase.step.is_some()) {
        if phases.contains(&phase.written_name) {
            return Err(phase.place.at("name").error("a phase outside the steps has this name too"));
        }
        written.insert(phase.written_name.clone());
    }
    scenario.phases.retain(|phase| phase.when);
    if !scenario.phases.iter().any(|phase| phase.measure) {
        return Err(top.at("phases").error("a scenario needs at least one measured phase"));
    }
    outline.needs.conclude(scenario.simulator.provision);
    Names { phases, written, sources: outline.sources }.check_references(scenario, top)?;
    Ok(Validated { needs: outline.needs, outline: lines })
}

fn plan_phase(phase: &mut Phase, outline: &mut Outline) -> Result<Vec<String>> {
    (outline.phase, outline.length, outline.ends) = (outline.phase + 1, Duration::ZERO, false);
    let mut workloads: Vec<_> = std::mem::take(&mut phase.workloads).into_iter().enumerate().collect();
    workloads.sort_by_key(|(_, workload)| !workload.makes_objects());
    let mut lines = Vec::new();
    for (position, mut workload) in workloads {
        outline.place = phase.place.at("workloads").at(position).at(workload.key());
        let line = workload.plan(outline).map_err(|error| outline.place.locate(error))?;
        let is_split = matches!(&workload, Workload::Requests(requests) if requests.split);
        let sends_alone =
            outline.workers.is_some() && !is_split && !matches!(workload, Workload::Idle(_) | Workload::Quiet(_));
        lines.push(format!(
            "  {line}{}",
            if sends_alone { "; it cannot be split, and runs once, from here" } else { "" }
        ));
        phase.workloads.push(workload);
    }
    if !outline.ends {
        return Err(phase
            .place
            .error("nothing ends this phase; give a workload a `count` or a `duration`, or add `idle`"));
    }
    let timeout = *phase.timeout.get_or_insert(Span(outline.length + USUAL_PATIENCE));
    let role = if phase.measure { "" } else { "set-up, " };
    lines.insert(0, format!("phase {} ({role}timeout {timeout})", phase.name));
    Ok(lines)
}

/// What metrics, checks and plots may refer to. Which metrics exist is known only after a run.
struct Names {
    phases: IndexSet<String>,
    /// The same and the names of repeated phases, which in a scenario's metrics stand for each step.
    written: IndexSet<String>,
    sources: IndexSet<String>,
}

fn known<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a String> + Clone) -> Result<()> {
    ensure!(
        known.clone().into_iter().any(|other| other == name),
        "there is no {what} `{name}`; {}",
        suggest(name, known)
    );
    Ok(())
}

impl Names {
    fn check_references(&self, scenario: &Scenario, top: &Place) -> Result<()> {
        for (position, (name, metric)) in scenario.metrics.iter().enumerate() {
            let checked = || {
                ensure!(metric_name(name) == *name, "a metric's name has letters, digits and `_` only");
                metric.validate()?;
                metric.phase.iter().try_for_each(|phase| known("phase", phase, &self.written))?;
                metric.selectors().iter().try_for_each(|selector| self.selector(selector))?;
                metric.references().try_for_each(|reference| {
                    let defined_later =
                        scenario.metrics.get_index_of(split_phase(reference).1).is_some_and(|at| at >= position);
                    ensure!(!defined_later, "`{reference}` must be defined before the metric that uses it");
                    split_phase(reference).0.map_or(Ok(()), |phase| known("phase", phase, &self.written))
                })
            };
            checked().map_err(|error| top.at("metrics").at(name).error(error))?;
        }
        for (position, check) in scenario.checks.iter().enumerate() {
            self.check(check).map_err(|error| top.at("checks").at(position).error(error))?;
        }
        for (position, plot) in scenario.plots.iter().enumerate() {
            self.plot(plot).map_err(|error| top.at("plots").at(position).error(error))?;
        }
        for (source, interval) in &scenario.scrape {
            let place = top.at("scrape").at(source);
            let scraped: Vec<_> = SCRAPED
                .map(String::from)
                .into_iter()
                .chain(scenario.controllers.keys().chain(scenario.observe.keys()).cloned())
                .collect();
            known("scraped component", source, &scraped).map_err(|error| place.error(error))?;
            if interval.0 < Duration::from_millis(100) {
                return Err(place.error("the least interval is 100ms"));
            }
        }
        let tolerance = scenario.compare.tolerance.value;
        if !(tolerance > 0.0 && tolerance < 1.0) {
            return Err(top.at("compare").at("tolerance").error("a tolerance lies between 0% and 100%, as in 10%"));
        }
        let compared = scenario.compare.metrics.iter().try_for_each(|reference| self.metric(reference));
        compared.map_err(|error| top.at("compare").at("metrics").error(error))
    }

    fn metric(&self, reference: &str) -> Result<()> {
        split_phase(reference).0.map_or(Ok(()), |phase| known("phase", phase, &self.phases))
    }

    fn selector(&self, selector: &Selector) -> Result<()> {
        known("component or workload", &selector.source, &self.sources)?;
        let labels = selector.labels.keys().filter(|_| selector.metric == REQUESTS);
        labels.into_iter().try_for_each(|label| known("kept label", label, &REQUEST_LABELS.map(String::from)))
    }

    fn check(&self, check: &Check) -> Result<()> {
        known("phase", &check.phase, &self.phases)?;
        ensure!(check.min.or(check.max).is_some(), "a check needs a `min`, a `max` or both");
        ensure!(check.min.zip(check.max).is_none_or(|(min, max)| min.value <= max.value), "`min` is above `max`");
        ensure!(
            check.relative_to.is_none() || check.relative_to != check.variant,
            "`relative-to` must name another variant"
        );
        Ok(())
    }

    fn plot(&self, plot: &Plot) -> Result<()> {
        match (plot.selector(), &plot.metric) {
            (Some(selector), None) => self.selector(&selector),
            (None, Some(_)) if plot.source.is_none() && plot.series.is_none() => Ok(()),
            _ => bail!("a plot needs either `source` and `series`, or `metric`"),
        }
    }
}
