//! The metrics that every phase gets from its series, with no word from the scenario.

use std::{collections::HashSet, time::Duration};

use crate::model::{
    catalogue::Catalogue,
    component::{APISERVER, HARNESS, HOST},
    known_series::{
        CLIENT_REQUESTS, CPU, HOST_AVAILABLE, HOST_BUSY, KNOWN_SERIES, LOCAL_CPU_RESOLUTION, QUEUE_ADDS, QUEUE_DEPTH,
        REQUESTS, RSS,
    },
    notes::{Notes, SATURATED},
    record::{Headline, Metric},
    rows::{Qualifier, label_value},
    series::{Selector, Series, Window},
    series_spec::{SeriesSpec, Summary},
    values::{MetricValue, MetricValues, Value, metric_name},
};

/// Declares what the collectors can give for these components, for the harness and for the host.
pub fn declare<'a>(components: impl Iterator<Item = &'a str>, is_local: bool, catalogue: &mut Catalogue) {
    let add_known = |catalogue: &mut Catalogue, name: &str, of_queues| {
        for (suffix, metric) in known(of_queues).filter_map(SeriesSpec::standard_metric) {
            catalogue.add_each(name, suffix, &metric);
        }
    };
    for name in components.chain([HARNESS]) {
        add_known(catalogue, name, false);
        catalogue.add_costs(name, "restarts denied");
        if is_local
            && let Some((suffix, metric)) = SeriesSpec::of(CPU).resolution(LOCAL_CPU_RESOLUTION).standard_metric()
        {
            catalogue.add_each(name, suffix, &metric);
        }
        if name != HARNESS {
            catalogue.headline(name, "cpu", Headline::Cpu);
        }
    }
    catalogue.headline(APISERVER, "rss_peak", Headline::Memory);
    let left_out = |metric: &mut Metric| metric.left_out = Some(format!("{APISERVER}_requests_left_out"));
    catalogue.add_amended(|served| served.add_costs(APISERVER, "requests"), left_out);
    catalogue.add_costs(APISERVER, "requests_left_out");
    catalogue.add_pattern("queue", |catalogue, queue| add_known(catalogue, queue, true));
    catalogue.add_series(HARNESS, &[CPU, RSS]);
    catalogue.add_series(HOST, &[HOST_BUSY, HOST_AVAILABLE]);
}

/// Returns the known series of work queues, or all the others.
fn known(of_queues: bool) -> impl Iterator<Item = &'static SeriesSpec> {
    KNOWN_SERIES.iter().filter(move |known| known.is_of_queues == of_queues)
}

/// Works out the metric that a known series gives, and returns it with the end of its name.
fn summarise(known: &SeriesSpec, window: impl Fn(&str) -> Option<Window>) -> Option<(&'static str, MetricValue)> {
    let (suffix, summary) = known.summary?;
    let own = window(known.name)?;
    let value = match summary {
        Summary::Reduced(reduce) => reduce.summarise(own),
        Summary::Mean => {
            let count = window(&known.count_name())?;
            MetricValue::new(Value::Quotient(own.growth(), count.growth())).of_samples(count.samples)
        }
    };
    Some((suffix, value))
}

/// A window of one sample has no start or no end, and says nothing of the phase.
fn whole(series: &Series, source: &str, metric: &str) -> Option<Window> {
    series.window(&Selector::all(source, metric)).filter(|window| window.samples > 1)
}

/// Adds a component's metrics. `shared` qualifies the apiserver's count of requests, where not all need be the trial's.
pub fn component(series: &Series, name: &str, shared: Option<Qualifier>, values: &mut MetricValues) {
    // The apiserver's requests are those that it serves, and any other component's are those that it sends.
    let other_requests = if name == APISERVER { CLIENT_REQUESTS } else { REQUESTS };
    for known in known(false).filter(|known| known.name != other_requests) {
        if let Some((suffix, value)) = summarise(known, |metric| whole(series, name, metric)) {
            values.add(&format!("{name}_{suffix}"), value.qualified(shared.filter(|_| known.name == REQUESTS)));
        }
    }
}

/// Each queue that had work, or whose metrics are `named`. Returns what every queue's metrics would start with.
///
/// Where components have queues of one name, all but the first get theirs before it.
pub fn queues<'a>(
    series: &Series,
    sources: impl Iterator<Item = (&'a str, Option<Qualifier>)>,
    named: &[String],
    values: &mut MetricValues,
) -> Vec<String> {
    let mut taken = HashSet::new();
    let mut all = Vec::new();
    for (source, qualifier) in sources {
        for (labels, depth) in series.windows(source, QUEUE_DEPTH).into_iter().flatten() {
            let queue = label_value(labels, "name").unwrap_or(labels);
            let name = if taken.insert(queue) { format!("queue_{queue}") } else { format!("queue_{source}_{queue}") };
            let name = metric_name(&name);
            let is_wanted = depth.peak > 0.0 || named.iter().any(|metric| metric.starts_with(&name));
            all.push(name.clone());
            let window = |metric: &str| series.windows(source, metric)?.get(labels).copied();
            if depth.samples > 1 && window(QUEUE_ADDS).is_some_and(|adds| adds.growth() > 0.0 || is_wanted) {
                for (suffix, value) in known(true).filter_map(|known| summarise(known, window)) {
                    values.add(&format!("{name}_{suffix}"), value.qualified(qualifier));
                }
            }
        }
    }
    all
}

/// Notes if the harness's one thread, or the whole host, had no CPU to spare.
pub fn saturation(series: &Series, duration: Duration, notes: &mut Notes) {
    if duration < Duration::from_secs(1) {
        return;
    }
    if let Some(window) = whole(series, HARNESS, CPU) {
        notes.judge_cpu("the harness", window.growth(), window.seconds);
    }
    let host = whole(series, HOST, HOST_BUSY).map(|window| window.area / window.seconds);
    if host.is_some_and(|share| share > SATURATED) {
        notes.slow.push("the host was saturated, so times include waiting for a core".to_owned());
    }
}
