//! One phase's metrics, kept in a form that adds up to those of phase `all`.

use std::time::Duration;

use indexmap::IndexMap;

use super::latencies::Latencies;
use crate::{
    results::{record::Metric, rows::Qualifier},
    scenario::claims::Better,
    units::Unit,
};

/// A number, with the rule by which several phases make one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    Sum(f64),
    Peak(f64),
    First(f64),
    Last(f64),
    /// A rate or a mean. Its two parts add up, and the quotient does not.
    Quotient(f64, f64),
}

impl Value {
    fn number(self) -> Option<f64> {
        let number = match self {
            Self::Sum(value) | Self::Peak(value) | Self::First(value) | Self::Last(value) => value,
            Self::Quotient(over, under) => over / under,
        };
        number.is_finite().then_some(number)
    }

    fn then(self, later: Self) -> Self {
        match (self, later) {
            (Self::Sum(a), Self::Sum(b)) => Self::Sum(a + b),
            (Self::Peak(a), Self::Peak(b)) => Self::Peak(a.max(b)),
            (Self::Quotient(a, b), Self::Quotient(c, d)) => Self::Quotient(a + c, b + d),
            (Self::First(_), _) => self,
            _ => later,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Figure {
    pub value: Value,
    pub metric: Metric,
    pub samples: u64,
    pub qualifier: Option<Qualifier>,
}

impl Figure {
    /// Lower is better, unless [`Figure::higher_is_better`] says otherwise.
    pub fn new(value: Value, unit: Unit) -> Self {
        let metric = Metric { unit, better: Better::Lower, title: None, simulated: false };
        Self { value, metric, samples: 1, qualifier: None }
    }

    pub fn count(count: u64) -> Self {
        Self::new(Value::Sum(count as f64), Unit::Count).of_samples(count)
    }

    pub fn seconds(duration: Duration) -> Self {
        Self::new(Value::Sum(duration.as_secs_f64()), Unit::Seconds)
    }

    pub fn rate(count: u64, elapsed: Duration) -> Self {
        let value = Value::Quotient(count as f64, elapsed.as_secs_f64());
        Self::new(value, Unit::PerSecond).of_samples(count).higher_is_better()
    }

    pub fn higher_is_better(mut self) -> Self {
        self.metric.better = Better::Higher;
        self
    }

    pub fn of_samples(self, samples: u64) -> Self {
        Self { samples, ..self }
    }

    pub fn qualified(self, qualifier: Option<Qualifier>) -> Self {
        Self { qualifier: self.qualifier.max(qualifier), ..self }
    }

    /// Absent for a quotient of nothing.
    pub fn number(&self) -> Option<f64> {
        self.value.number()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Figures {
    scalars: IndexMap<String, Figure>,
    /// With whether the simulator had a part in them.
    distributions: IndexMap<String, (Latencies, bool)>,
}

/// A workload's, component's or queue's name as part of a metric's name.
pub fn metric_name(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

impl Figures {
    /// A name that is already there is combined with the new figure, as a later phase would be.
    pub fn add(&mut self, name: &str, figure: Figure) {
        if let Some(earlier) = self.scalars.get_mut(&metric_name(name)) {
            earlier.value = earlier.value.then(figure.value);
            earlier.samples += figure.samples;
            earlier.qualifier = earlier.qualifier.max(figure.qualifier);
        } else {
            self.scalars.insert(metric_name(name), figure);
        }
    }

    /// Gives the metrics `NAME_p50`, `NAME_p99` and `NAME_max`, unless there are no samples.
    pub fn add_latencies(&mut self, name: &str, latencies: &Latencies, simulated: bool) {
        if latencies.count() > 0 {
            let (all, any_simulated) = self.distributions.entry(metric_name(name)).or_default();
            all.merge(latencies);
            *any_simulated |= simulated;
        }
    }

    pub fn merge(&mut self, later: &Self) {
        later.scalars.iter().for_each(|(name, figure)| self.add(name, figure.clone()));
        for (name, (latencies, simulated)) in &later.distributions {
            self.add_latencies(name, latencies, *simulated);
        }
    }

    pub fn distributions(&self) -> impl Iterator<Item = (&str, &Latencies)> {
        self.distributions.iter().map(|(name, (latencies, _))| (name.as_str(), latencies))
    }

    /// Every metric that has a value, percentiles included.
    pub fn flatten(&self) -> IndexMap<String, Figure> {
        let mut all = self.scalars.clone();
        for (name, (latencies, simulated)) in &self.distributions {
            for (suffix, quantile) in [("p50", 0.5), ("p99", 0.99), ("max", 1.0)] {
                let figure = Figure::seconds(latencies.quantile(quantile).unwrap_or_default());
                let mut figure = figure.of_samples(latencies.count()).qualified(latencies.qualifier());
                figure.metric.simulated = *simulated;
                all.insert(format!("{name}_{suffix}"), figure);
            }
        }
        all.retain(|_, figure| figure.number().is_some());
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn phases_add_up_by_each_figures_own_rule() {
        let phase = |count, seconds, peak| {
            let mut figures = Figures::default();
            figures.add("a-count", Figure::count(count));
            figures.add("rate", Figure::rate(count, Duration::from_secs(seconds)));
            figures.add("peak", Figure::new(Value::Peak(peak), Unit::Bytes));
            figures.add("mean", Figure::new(Value::Quotient(0.0, 0.0), Unit::Seconds));
            figures.add_latencies("empty", &Latencies::default(), false);
            figures
        };
        let mut all = phase(90, 1, 7.0);
        all.merge(&phase(10, 9, 3.0));
        let numbers: Vec<_> =
            all.flatten().into_iter().map(|(name, figure)| (name, figure.number().unwrap())).collect();
        assert_eq!(numbers, [("a_count".into(), 100.0), ("rate".into(), 10.0), ("peak".into(), 7.0)]);
    }
}
