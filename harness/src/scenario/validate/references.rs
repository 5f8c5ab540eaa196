//! Checks every name and unit in a scenario's metrics, checks, comparison and plots, and reports all that are wrong.

use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use indexmap::IndexSet;

use crate::{
    collect::scrape,
    input::place::{Located, Place},
    model::{
        catalogue::Catalogue,
        checks::{ALL_PHASES, Check, Plot, split_phase},
        component::COMPONENTS,
        derived::Derived,
        known_series::{REQUEST_LABELS, REQUESTS},
        labels::Labels,
        record::Metric,
        series::Selector,
        text::{TYPO_EDITS, nearest, suggest},
        units::{Amount, Unit},
        values::metric_name,
    },
    scenario::{
        plan::{Choices, LONE_VARIANT, VARIANT_OF_CLUSTER},
        spec::Scenario,
        variant::Asked,
    },
};

/// The apiserver's series that write their verbs in capitals, by the start of their names.
const CAPITAL_VERBS: [&str; 5] = [
    REQUESTS,
    "apiserver_request_duration_seconds",
    "apiserver_request_sl",
    "apiserver_response_sizes",
    "apiserver_longrunning",
];

/// What metrics, checks and plots may refer to.
pub struct Names {
    pub phases: IndexSet<String>,
    /// The phases' names, and those of repeated phases, which stand for each step.
    pub written: IndexSet<String>,
    pub sources: IndexSet<String>,
    pub components: IndexSet<String>,
    pub catalogue: Catalogue,
}

fn known<S: AsRef<str>>(what: &str, name: &str, known: impl IntoIterator<Item = S> + Clone) -> Result<()> {
    let is_known = known.clone().into_iter().any(|other| other.as_ref() == name);
    ensure!(is_known, "there is no {what} `{name}`; {}", suggest(name, known));
    Ok(())
}

fn check_tolerance(Amount { value, unit }: Amount) -> Result<()> {
    ensure!(
        value > 0.0 && value < 1.0 && matches!(unit, None | Some(Unit::Ratio)),
        "a tolerance lies between 0% and 100%, as in 10%"
    );
    Ok(())
}

impl Names {
    /// Checks all that the scenario refers to, and adds its own metrics to the catalogue.
    pub fn check_references(&mut self, scenario: &Scenario, top: &Place, choices: &Choices) -> Result<()> {
        let mut errors = Vec::new();
        let mut note = |place: Place, outcome: Result<()>| {
            errors.extend(outcome.err().map(|error| place.error(error).to_string()));
        };
        let own: Vec<String> = scenario.metrics.keys().cloned().collect();
        for (position, (name, metric)) in scenario.metrics.iter().enumerate() {
            let declaration = self.derived(name, metric, &own[position..]);
            // One that is wrong still exists, or each use of it would be an error too.
            let unknown = || Metric { unit_is_guess: true, ..Metric::new(Unit::Count, None) };
            let mut declared = declaration.as_ref().map_or_else(|_| unknown(), Clone::clone);
            if metric.selectors().iter().any(|selector| selector.metric == REQUESTS) {
                declared.left_out = Some(format!("{name}_left_out"));
                self.catalogue.add_costs(name, "left_out");
            }
            self.catalogue.add(name, declared);
            note(top.at("metrics").at(name), declaration.map(drop));
        }
        let variants = variant_names(scenario, choices);
        for (position, check) in scenario.checks.iter().enumerate() {
            note(top.at("checks").at(position), self.check(check, &variants));
        }
        for (position, entry) in scenario.compare.metrics.iter().enumerate() {
            let place = || top.at("compare").at("metrics").at(position);
            note(place(), self.compared(&entry.metric, choices.gate && entry.gate));
            note(place(), entry.tolerance.map_or(Ok(()), check_tolerance));
        }
        note(top.at("compare").at("tolerance"), check_tolerance(scenario.compare.tolerance));
        for (position, plot) in scenario.plots.iter().enumerate() {
            note(top.at("plots").at(position), self.plot(plot));
        }
        for (source, interval) in &scenario.scrape {
            note(top.at("scrape").at(source), known("scraped component", source, &self.components));
            if interval.0 < Duration::from_millis(100) {
                note(top.at("scrape").at(source), Err(anyhow!("the least interval is 100ms")));
            }
        }
        if errors.is_empty() { Ok(()) } else { Err(anyhow!(Located(errors.join("\n")))) }
    }

    /// Checks one of the scenario's own metrics. `not_yet` are the names of this metric and of those after it.
    fn derived(&self, name: &str, metric: &Derived, not_yet: &[String]) -> Result<Metric> {
        ensure!(metric_name(name) == *name, "a metric's name has letters, digits and `_` only");
        metric.validate()?;
        metric.phase.iter().try_for_each(|phase| known("phase", phase, &self.written))?;
        // Of a list of series, one is enough.
        let refusals: Vec<_> = metric.selectors().iter().map(|selector| self.selector(selector)).collect();
        refusals.into_iter().reduce(|first, next| first.or_else(|error| next.or(Err(error)))).transpose()?;
        for (phase, other) in metric.references().map(split_phase) {
            ensure!(
                not_yet.iter().all(|later| later != other),
                "`{other}` must be defined before the metric that uses it"
            );
            phase.into_iter().try_for_each(|phase| known("phase", phase, &self.written))?;
        }
        metric.declaration(&self.catalogue)
    }

    fn compared(&self, reference: &str, is_gated: bool) -> Result<()> {
        let (phase, name) = split_phase(reference);
        known("phase", phase.unwrap_or(ALL_PHASES), &self.phases)?;
        let Metric { better, .. } = self.catalogue.find_in(phase.unwrap_or(ALL_PHASES), name)?;
        ensure!(
            better.is_some() || !is_gated,
            "the gate cannot tell which way `{name}` improves; give that metric `better: lower` or `better: higher`"
        );
        Ok(())
    }

    fn selector(&self, Selector { source, metric, labels, .. }: &Selector) -> Result<()> {
        known("component or workload", source, &self.sources)?;
        if !self.components.contains(source) {
            known(
                &format!("series of `{source}` named"),
                metric,
                self.catalogue.series_of(source).into_iter().flatten(),
            )?;
            ensure!(labels.is_empty(), "the series of `{source}` have no labels; remove `labels`");
        }
        let misspelt =
            nearest(metric, scrape::usual_series()).filter(|(edits, usual)| *edits <= TYPO_EDITS && usual != metric);
        if let Some((_, usual)) = misspelt.filter(|_| COMPONENTS.contains(&source.as_str())) {
            bail!("the {source} has no series `{metric}`; did you mean `{usual}`?");
        }
        labels
            .names()
            .filter(|_| metric == REQUESTS)
            .try_for_each(|label| known("kept label", label, REQUEST_LABELS))?;
        let verbs =
            labels.0.get_key_value("verb").filter(|_| CAPITAL_VERBS.iter().any(|start| metric.starts_with(start)));
        let verbs = Labels(verbs.into_iter().map(|(name, values)| (name.clone(), values.clone())).collect());
        verbs.mismatch(["verb=GET".to_owned()].iter()).map_or(Ok(()), |mismatch| Err(anyhow!("{metric} {mismatch}")))
    }

    fn check(&self, check: &Check, variants: &IndexSet<String>) -> Result<()> {
        known("phase", &check.phase, &self.written)?;
        ensure!(check.min.or(check.max).is_some(), "a check needs a `min`, a `max` or both");
        check.variant.iter().chain(&check.relative_to).try_for_each(|name| known("variant", name, variants))?;
        ensure!(
            check.relative_to.is_none() || check.relative_to != check.variant,
            "`relative-to` must name another variant"
        );
        let name = &check.metric;
        let metric = self.catalogue.find_in(&check.phase, name)?;
        let unit = (!metric.unit_is_guess).then_some(metric.unit);
        for bound in check.min.into_iter().chain(check.max) {
            match (bound.unit, unit, &check.relative_to) {
                (None, ..) | (Some(Unit::Ratio), _, Some(_)) | (_, None, None) => {}
                (_, _, Some(_)) => {
                    bail!("with `relative-to` a bound is a ratio, as in 1.2 or 120%, and {bound} is not")
                }
                (written, Some(unit), None) => {
                    ensure!(written == Some(unit), "`{name}` is {}, so {bound} cannot bound it", unit.in_words());
                }
            }
        }
        ensure!(check.min.zip(check.max).is_none_or(|(min, max)| min.value <= max.value), "`min` is above `max`");
        Ok(())
    }

    fn plot(&self, plot: &Plot) -> Result<()> {
        match (plot.selector(), &plot.metric) {
            (Some(selector), None) => self.selector(&selector),
            (None, Some(reference)) if plot.source.is_none() && plot.series.is_none() => {
                let (phase, name) = split_phase(reference);
                phase.into_iter().try_for_each(|phase| known("phase", phase, &self.written))?;
                self.catalogue.find(name).map(drop)
            }
            _ => bail!("a plot needs either `source` and `series`, or `metric`"),
        }
    }
}

/// Returns the variants of the file and of the command line, and the names that planebench gives where there are none.
fn variant_names(scenario: &Scenario, choices: &Choices) -> IndexSet<String> {
    let given = Asked::from_flags(&choices.variants).into_iter().map(|asked| asked.name);
    let implied = scenario.variants.is_empty().then_some(LONE_VARIANT).into_iter().chain([VARIANT_OF_CLUSTER]);
    scenario.variants.keys().cloned().chain(given).chain(implied.map(String::from)).collect()
}
