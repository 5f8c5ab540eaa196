//! `summary.csv` indexed by variant, phase and metric, with the trials that count kept apart from the rest.

use std::{
    collections::{HashMap, HashSet},
    fmt,
};

use indexmap::IndexSet;

use super::statistics::median;
use crate::model::{
    checks::{ALL_PHASES, Check, split_phase},
    component::{APISERVER, COMPONENTS, ETCD, KUBERNETES},
    known_series::DECIDABLE_COSTS,
    record::Run,
    rows::{Qualifier, SummaryRow},
    units::Unit,
    values::metric_name,
};

/// How many metrics are compared when a scenario names none: its own derived ones, and then the headlines.
const MOST_DEFAULT_METRICS: usize = 8;
/// The most that a share of failed or unfinished work may change: one percentage point.
pub const LOSS_TOLERANCE: f64 = 0.01;

/// A metric in a phase.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key<'a> {
    pub phase: &'a str,
    pub metric: &'a str,
}

impl<'a> Key<'a> {
    pub fn parse(reference: &'a str) -> Self {
        let (phase, metric) = split_phase(reference);
        Self { phase: phase.unwrap_or(ALL_PHASES), metric }
    }

    pub fn of(check: &'a Check) -> Self {
        Self { phase: &check.phase, metric: &check.metric }
    }
}

impl fmt::Display for Key<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.phase == ALL_PHASES { f.write_str(self.metric) } else { write!(f, "{}.{}", self.phase, self.metric) }
    }
}

/// The median of some trials' values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Aggregate {
    pub value: f64,
    pub unit: Unit,
    pub qualifier: Option<Qualifier>,
    /// The lowest and the highest of the values.
    pub range: (f64, f64),
}

impl Aggregate {
    pub fn of(rows: &[&SummaryRow]) -> Option<Self> {
        let values = || rows.iter().map(|row| row.value);
        let value = median(values())?;
        let open = |row: &SummaryRow| row.qualifier == Some(Qualifier::AtLeast);
        // A lower bound that lies above the median cannot move it, however long the wait really was.
        let highest = median(rows.iter().map(|row| if open(row) { f64::INFINITY } else { row.value }))?;
        let qualifier = if highest > value {
            Some(Qualifier::AtLeast)
        } else {
            rows.iter().find_map(|row| row.qualifier.filter(|_| !open(row)))
        };
        let range = (values().fold(value, f64::min), values().fold(value, f64::max));
        Some(Self { value, unit: rows[0].unit, qualifier, range })
    }

    /// The most that the true value can be.
    pub fn ceiling(&self) -> f64 {
        if self.qualifier == Some(Qualifier::AtLeast) { f64::INFINITY } else { self.value }
    }
}

#[derive(Default)]
struct Rows<'a> {
    counted: Vec<&'a SummaryRow>,
    others: Vec<&'a SummaryRow>,
}

pub struct Aggregates<'a> {
    pub run: &'a Run,
    /// Every metric and phase that has a value, in the file's order.
    pub keys: IndexSet<Key<'a>>,
    rows: HashMap<(&'a str, Key<'a>), Rows<'a>>,
}

impl<'a> Aggregates<'a> {
    pub fn new(run: &'a Run, summary: impl IntoIterator<Item = &'a SummaryRow>) -> Self {
        let counted: HashSet<_> =
            run.trials.iter().filter(|trial| trial.counts()).map(|trial| (&trial.variant, trial.repeat)).collect();
        let mut figures = Self { run, keys: IndexSet::new(), rows: HashMap::new() };
        for row in summary {
            let key = Key { phase: &row.phase, metric: &row.metric };
            figures.keys.insert(key);
            let rows = figures.rows.entry((&row.variant, key)).or_default();
            if counted.contains(&(&row.variant, row.repeat)) { &mut rows.counted } else { &mut rows.others }.push(row);
        }
        figures
    }

    /// How many of a variant's trials count.
    pub fn trials(&self, variant: &str) -> usize {
        self.run.trials.iter().filter(|trial| trial.variant == variant && trial.counts()).count()
    }

    /// How many of those came to this phase.
    pub fn trials_in(&self, variant: &str, phase: &str) -> usize {
        let trials = self.run.trials.iter().filter(|trial| trial.variant == variant && trial.counts());
        trials.filter(|trial| trial.phases.iter().any(|other| other.name == phase)).count()
    }

    /// How many of planebench's own requests a figure leaves out, if it leaves out any.
    pub fn left_out(&self, variant: &'a str, key: Key<'a>) -> Option<f64> {
        let key = Key { metric: self.run.metrics.get(key.metric)?.left_out.as_ref()?, ..key };
        self.median(variant, key)
            .or_else(|| self.untrusted(variant, key))
            .map(|it| it.value)
            .filter(|count| *count > 0.0)
    }

    /// The shares of lost work that a gate compares besides `compared`. One that never passed the tolerance is the same.
    pub(super) fn losses(&self, compared: &[Key<'a>]) -> impl Iterator<Item = Key<'a>> {
        self.keys.iter().copied().filter(|key| {
            let is_share = self.run.metrics.get(key.metric).is_some_and(|metric| metric.loss_share);
            let is_covered = key.phase == ALL_PHASES || compared.iter().any(|other| other.phase == key.phase);
            let mut rows = self.run.variants.iter().flat_map(|variant| self.counted(&variant.name, *key));
            is_share && is_covered && !compared.contains(key) && rows.any(|row| row.value > LOSS_TOLERANCE)
        })
    }

    /// One row for each trial that counts and has the metric.
    pub fn counted(&self, variant: &'a str, key: Key<'a>) -> &[&'a SummaryRow] {
        self.rows.get(&(variant, key)).map_or(&[], |rows| &rows.counted)
    }

    pub fn median(&self, variant: &'a str, key: Key<'a>) -> Option<Aggregate> {
        Aggregate::of(self.counted(variant, key))
    }

    /// Returns what a variant's untrusted trials measured, if none of its trials counts. It is shown, and never judged.
    pub fn untrusted(&self, variant: &'a str, key: Key<'a>) -> Option<Aggregate> {
        Aggregate::of(&self.rows.get(&(variant, key)).filter(|_| self.trials(variant) == 0)?.others)
    }

    /// Returns the costs that a shared host can decide, of the scenario's controllers and of the components that vary.
    fn gated_by_default(&self) -> impl Iterator<Item = Key<'a>> {
        let controllers = self.run.scenario.definition.get("controllers").and_then(serde_json::Value::as_object);
        let mut components: IndexSet<&str> =
            controllers.into_iter().flat_map(|all| all.keys()).map(String::as_str).collect();
        let varied = self.run.variants.iter().flat_map(|variant| variant.keys.keys());
        for owner in varied.filter_map(|key| key.split('.').next()) {
            let is_changed = |name: &&str| owner == *name || (owner == KUBERNETES && *name != ETCD);
            components.extend(COMPONENTS.into_iter().filter(is_changed));
        }
        if components.is_empty() {
            components.insert(APISERVER);
        }
        let names =
            components.into_iter().flat_map(|name| DECIDABLE_COSTS.map(|cost| metric_name(&format!("{name}_{cost}"))));
        names.filter_map(|name| self.keys.iter().copied().find(|key| key.phase == ALL_PHASES && key.metric == name))
    }

    pub(super) fn compared(&self) -> Vec<Key<'a>> {
        let scenario = &self.run.scenario;
        let mut keys: IndexSet<_> = scenario.compare.metrics.iter().map(|entry| Key::parse(&entry.metric)).collect();
        if keys.is_empty() && self.run.gate.is_some() {
            keys.extend(self.gated_by_default());
        } else if keys.is_empty() {
            let overall = || self.keys.iter().filter(|key| key.phase == ALL_PHASES);
            let derived = scenario.definition.get("metrics");
            keys.extend(overall().filter(|key| derived.is_some_and(|derived| derived.get(key.metric).is_some())));
            let headline = |key: &Key| self.run.metrics.get(key.metric).and_then(|metric| metric.headline);
            let mut headlines: Vec<_> = overall().filter(|key| headline(key).is_some()).collect();
            headlines.sort_by_key(|key| headline(key));
            keys.extend(headlines);
            keys.truncate(MOST_DEFAULT_METRICS);
        }
        keys.into_iter().collect()
    }
}
