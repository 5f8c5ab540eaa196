//! A scenario's keys, once its parameters are filled in. The comments here are the schema's descriptions.

pub mod guards;
pub mod steps;

use std::num::NonZeroU32;

use indexmap::{IndexMap, IndexSet};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::{guards::Guards, steps::Step};
use crate::{
    cluster::{controller::spec::Controller, provider::cloud::Cloud},
    collect::observed::Observed,
    engine::requirements::Requirements,
    input::place::Place,
    model::{
        checks::{Check, Compare, Compared, Plot, Upstream, split_phase},
        derived::Derived,
        series::Selector,
        units::Span,
    },
    ownership::{confinement::Confinement, create_record::Owner},
    simulator,
    workloads::{Workload, nodes::SimulatedNodes},
};

/// A planebench scenario.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    pub name: String,
    pub description: Option<String>,
    pub upstream: Option<Upstream>,
    /// The parameters, each a default or a mapping with `default` and `one-of`. `--set` changes them.
    #[serde(default)]
    pub params: IndexMap<String, Value>,
    /// Trials of each variant, unless `--repeats` says otherwise.
    pub repeats: Option<NonZeroU32>,
    /// The local control plane: `kubernetes` (a version or a build folder), and each component as a version, a path,
    /// `false`, or a mapping with `version` or `binary`, `flags` and `env`.
    #[serde(default)]
    pub cluster: IndexMap<String, Value>,
    #[serde(default)]
    pub cloud: Cloud,
    /// Why it must not run anywhere but on a local control plane.
    #[serde(rename = "local-only")]
    pub local_only: Option<String>,
    pub nodes: Option<SimulatedNodes>,
    #[serde(default)]
    pub simulator: simulator::Settings,
    /// How often each component's `/metrics` is read, besides at each phase's start and end.
    #[serde(default)]
    pub scrape: IndexMap<String, Span>,
    /// Programs under test, which run beside the control plane.
    #[serde(default)]
    pub controllers: IndexMap<String, Controller>,
    /// Controllers that already run in the cluster, by the name that their metrics get.
    #[serde(default)]
    pub observe: IndexMap<String, Observed>,
    /// Each variant's keys, as `--variant` takes them. The first variant is the baseline.
    #[serde(default)]
    pub variants: IndexMap<String, Option<IndexMap<String, Value>>>,
    pub guards: Option<Guards>,
    #[schemars(with = "Vec<steps::Entry>")]
    pub phases: Vec<Phase>,
    #[serde(default)]
    pub metrics: IndexMap<String, Derived>,
    #[serde(default)]
    pub compare: Compare,
    #[serde(default)]
    pub checks: Vec<Check>,
    #[serde(default)]
    pub plots: Vec<Plot>,
}

impl Scenario {
    /// The series that its metrics and plots name.
    pub fn selectors(&self) -> Vec<Selector> {
        self.metrics.values().flat_map(Derived::selectors).chain(self.plots.iter().filter_map(Plot::selector)).collect()
    }

    /// The metrics that its checks and its comparison rest on, with those that they are made from.
    pub fn decisive_metrics(&self) -> IndexSet<&str> {
        self.metrics_behind(self.compare.metrics.iter())
    }

    /// Returns the metrics that decide a gate's exit code, with those that they are made from.
    pub fn gating_metrics(&self) -> IndexSet<&str> {
        self.metrics_behind(self.compare.metrics.iter().filter(|entry| entry.gate))
    }

    fn metrics_behind<'a>(&'a self, compared: impl Iterator<Item = &'a Compared>) -> IndexSet<&'a str> {
        let compared = compared.map(|entry| split_phase(&entry.metric).1);
        let mut names: IndexSet<_> = self.checks.iter().map(|check| check.metric.as_str()).chain(compared).collect();
        // A metric comes after those that it is made from.
        for (name, metric) in self.metrics.iter().rev() {
            if names.contains(name.as_str()) {
                names.extend(metric.references().map(|reference| split_phase(reference).1));
            }
        }
        names
    }

    /// Returns every metric that the scenario mentions.
    pub fn named_metrics(&self) -> Vec<String> {
        let plotted = self.plots.iter().filter_map(|plot| plot.metric.as_deref());
        let others = self
            .metrics
            .values()
            .flat_map(Derived::references)
            .chain(plotted)
            .map(|reference| split_phase(reference).1);
        self.decisive_metrics().into_iter().chain(others).map(String::from).collect()
    }

    /// How a trial's objects are kept to itself. `borrowed` says whether they go into a namespace of the user's.
    pub fn confinement(
        &self,
        requirements: &Requirements,
        owner: Owner,
        own_cluster: bool,
        borrowed: bool,
    ) -> Confinement {
        Confinement {
            owner,
            own_cluster,
            borrowed,
            simulated_nodes: requirements.simulated_nodes,
            nodes_start_late: !self.simulator.node_start.0.is_zero(),
            classes: requirements.classes.clone(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Phase {
    pub name: String,
    /// Set-up is not measured: it has its own figures, and is left out of phase `all`.
    #[serde(default = "yes")]
    pub measure: bool,
    /// The phase is left out when this is false.
    #[serde(default = "yes")]
    pub when: bool,
    /// The default is 10 minutes more than its schedules last.
    pub timeout: Option<Span>,
    /// The workloads, which all start together.
    pub workloads: Vec<Workload>,
    /// Whether each workload is split over the workers.
    #[serde(skip)]
    pub split: Vec<bool>,
    #[serde(skip)]
    pub place: Place,
    #[serde(skip)]
    pub step: Option<Step>,
    /// The name without the size of its step.
    #[serde(skip)]
    pub written_name: String,
}

fn yes() -> bool {
    true
}
