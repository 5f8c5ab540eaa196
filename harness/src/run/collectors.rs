//! A trial's collectors, run together on one schedule.

use std::{
    cell::{Cell, RefCell},
    time::Duration,
};

use anyhow::Result;
use futures_util::future::join_all;
use indexmap::{IndexMap, IndexSet};
use tokio::time::Instant;

use super::target::Cluster;
use crate::{
    api::client::Client,
    collect::{
        audit::Requests,
        processes::Processes,
        profiles::Profiler,
        scrape::{Mismatch, Scraper},
        source::Source,
        standard,
    },
    engine::phase_context::PhaseContext,
    model::{
        component::{APISERVER, ETCD, HARNESS},
        derived::Derived,
        known_series::{CPU, REQUESTS},
        notes::Notes,
        rows::Qualifier,
        series::{Selector, Series},
        text::suggest_nearest,
        values::{MetricValue, MetricValues, Value},
    },
    scenario::spec::Scenario,
};

pub struct Collectors {
    pub series: RefCell<Series>,
    processes: RefCell<Processes>,
    scrapers: Vec<Scraper>,
    requests: Option<Requests>,
    profiler: Profiler,
    /// A client of the apiserver, for its count of the harness's requests.
    client: Client,
    /// How many of the harness's requests had been answered, and how many not, when the phase began.
    own_requests: Cell<[u64; 2]>,
    shared: bool,
    /// Whether other trials run in this process at the same time, so that the harness's figures are of them all.
    shares_harness: bool,
    /// The metrics that the scenario mentions, and what those of the queues seen so far start with.
    named: Vec<String>,
    queues: RefCell<IndexSet<String>>,
}

impl Collectors {
    pub fn new(scenario: &Scenario, cluster: &Cluster, shares_harness: bool) -> Result<Self> {
        let series = Series::new(scenario.selectors());
        let shared = cluster.attached.is_some();
        let names_etcd = scenario.selectors().iter().any(|selector| selector.source == ETCD);
        let scraper = |(source, server): &(String, Source)| {
            // An empty apiserver's answer is ten times a controller's.
            let usual = Duration::from_secs(match server {
                Source::Prometheus(_) => 15,
                _ if source == APISERVER || (source == ETCD && !names_etcd) => 5,
                _ => 1,
            });
            let interval = scenario.scrape.get(source).map_or(usual, |interval| interval.0);
            let remote = cluster.processes().all(|process| process.name() != source);
            Scraper::new(source, server.clone(), cluster.admin.clone(), interval, remote, &series)
        };
        Ok(Self {
            scrapers: cluster.metrics.iter().map(scraper).collect(),
            processes: Processes::new(cluster.processes().map(|process| (process.name(), process.pid())))?.into(),
            series: series.into(),
            profiler: Profiler::new(cluster.profiled.clone()),
            requests: cluster.controllers.process_set.audit.clone().map(Requests::new),
            client: cluster.admin.clone(),
            own_requests: Cell::default(),
            shared,
            shares_harness,
            named: scenario.named_metrics(),
            queues: RefCell::default(),
        })
    }

    /// Reads all that costs the components nothing.
    pub fn sample(&self, phase_context: &PhaseContext) -> Instant {
        let series = &mut *self.series.borrow_mut();
        let now = Instant::now();
        self.processes.borrow_mut().sample(series, now);
        phase_context.sample(series, now);

        now
    }

    /// Scrapes come before the first sample and after the last, so that their cost is not in the phase's CPU.
    ///
    /// The phase starts once `ready` has resolved, after the first scrapes.
    pub async fn begin_phase(&self, phase_context: &PhaseContext, ready: impl Future<Output = ()>) -> Instant {
        self.scrapers.iter().for_each(|scraper| scraper.joined.set(false));
        join_all(self.scrapers.iter().map(|scraper| scraper.read_first(&self.series))).await;
        ready.await;
        self.profiler.begin_phase(phase_context).await;
        self.requests.iter().for_each(|requests| requests.begin_phase(phase_context));
        self.series.borrow_mut().end_phase_series(Instant::now());
        let start = self.sample(phase_context);
        self.series.borrow_mut().begin_phase();
        self.own_requests.set(self.count_own());
        start
    }

    /// Returns the ids of the components' processes and of their descendants, as of the last sample.
    pub fn process_ids(&self) -> Vec<u32> {
        self.processes.borrow().ids()
    }

    /// Returns how many cores the trial's components have used, on average, since the phase began.
    pub fn cores_used(&self) -> f64 {
        let series = &mut *self.series.borrow_mut();
        let mut processes = self.processes.borrow_mut();
        processes.sample(series, Instant::now());
        let components = processes.names().iter().filter(|name| *name != HARNESS);
        let windows = components.filter_map(|name| series.window(&Selector::all(name, CPU)));
        windows.filter(|window| window.seconds > 0.0).map(|window| window.growth() / window.seconds).sum()
    }

    /// Scrapes each component at its interval. It never returns.
    pub async fn keep_scraping(&self) {
        join_all(self.scrapers.iter().map(|scraper| scraper.keep_reading(&self.series))).await;
    }

    pub async fn end_phase(
        &self,
        duration: Duration,
        wait_limit: Duration,
        values: &mut MetricValues,
        notes: &mut Notes,
    ) {
        let sent = self.count_own().into_iter().sum::<u64>() - self.own_requests.get().into_iter().sum::<u64>();
        values.add("harness_requests", MetricValue::count(sent));
        let mut audited = MetricValues::default();
        let stored = self.requests.iter().try_for_each(|requests| requests.end_phase(&mut audited));
        notes.warnings.extend(stored.err().map(|error| format!("{error:#}")));
        let last_reads = join_all(self.scrapers.iter().map(|scraper| scraper.read_edge(&self.series, wait_limit)));
        // A profile ends with the phase, and a scrape must not wait for it to be sent.
        notes.warnings.extend(tokio::join!(self.profiler.end_phase(wait_limit), last_reads).0);

        // What was read after a restart covers only part of the phase.
        for scraper in self.scrapers.iter().filter(|scraper| scraper.changed.get()) {
            scraper.forget(&mut self.series.borrow_mut());
        }
        let series = self.series.borrow();
        let processes = self.processes.borrow();
        let scraped = self.scrapers.iter().map(|scraper| scraper.source.as_str());
        let components: IndexSet<&str> = processes.names().iter().map(String::as_str).chain(scraped.clone()).collect();
        let mut usual = IndexMap::new();
        for name in components {
            let mut own = MetricValues::default();
            let doubt = self.doubt(name);
            standard::component(&series, name, self.qualifier(&Selector::all(name, REQUESTS)), &mut own);

            usual.extend(own.flatten().into_iter().map(|(name, value)| (name, value.qualified(doubt))));
        }
        // The audit log's count of a controller's requests replaces its own, which not every build keeps.
        usual.extend(audited.flatten());
        for (name, value) in usual {
            let is_served = name == "apiserver_requests";
            self.add(&name, value, is_served.then(|| Selector::all(APISERVER, REQUESTS)).as_ref(), values);
        }
        for scraper in &self.scrapers {
            let source = &scraper.source;
            let restarts = scraper.restarts.take();
            notes.warnings.extend(scraper.warnings.take().into_values());
            if scraper.was_read() || restarts > 0 {
                values.add(&format!("{source}_restarts"), MetricValue::count(restarts));
            }
            if scraper.changed.take() || scraper.joined.get() {
                notes
                    .invalid
                    .push(format!("the {source} restarted, or a replica came or went, so its counts are not whole"));
            }
        }
        let sources = scraped.map(|source| (source, self.doubt(source)));
        self.queues.borrow_mut().extend(standard::queues(&series, sources, &self.named, values));
        standard::saturation(&series, duration, notes);
    }

    /// Adds a metric of the scenario's, if its series was read in the phase that has just ended.
    pub fn reduce(&self, name: &str, metric: &Derived, values: &mut MetricValues) {
        if let Some((value, selector)) = metric.reduce(&self.series.borrow()) {
            self.add(name, value.qualified(self.qualifier(&selector)), Some(&selector), values);
        }
    }

    /// A count of the apiserver's requests comes with the count of the harness's own that it leaves out.
    fn add(&self, name: &str, value: MetricValue, selector: Option<&Selector>, values: &mut MetricValues) {
        let selector = selector.filter(|selector| selector.metric == REQUESTS);
        let scraper = self.scrapers.iter().find(|scraper| scraper.source == APISERVER);
        let left_out = selector
            .zip(scraper)
            .map(|(selector, scraper)| (format!("{name}_left_out"), scraper.left_out(&selector.labels)));

        values.add(name, value);
        if let Some((name, count)) = left_out {
            values.add(&name, MetricValue::new(Value::Sum(count)));
        }
    }

    /// The scenario's metrics and plots that name a series, a label or a queue which the components turned out not to have.
    pub async fn mismatches(&self, scenario: &Scenario) -> Vec<(String, Mismatch)> {
        let mut found = Vec::new();
        let metrics = scenario.metrics.iter().map(|(name, metric)| (name, metric.selectors()));
        let plots = scenario.plots.iter().map(|plot| (&plot.title, Vec::from_iter(plot.selector())));
        for (name, selectors) in metrics.chain(plots) {
            let is_absent = selectors.iter().all(|selector| self.series.borrow().window(selector).is_none());
            let Some(selector) = selectors.first().filter(|_| is_absent) else { continue };
            if let Some(scraper) = self.scrapers.iter().find(|it| it.source == selector.source && it.was_read()) {
                found.extend(scraper.mismatch(selector).await.map(|mismatch| (name.clone(), mismatch)));
            }
        }
        // Other clusters hide some components, and their queues with them.
        let queues = self.queues.borrow();
        for name in self
            .named
            .iter()
            .filter(|name| name.starts_with("queue_") && !self.shared && !scenario.metrics.contains_key(*name))
        {
            if !queues.iter().any(|queue| name.starts_with(&format!("{queue}_"))) {
                let sentence = format!("no component has that queue; {}", suggest_nearest(name, &*queues));
                found.push((name.clone(), Mismatch { sentence, is_mistake: false }));
            }
        }
        found
    }

    fn count_own(&self) -> [u64; 2] {
        let own = self.client.own_requests();
        [own.answered.borrow().values().sum(), own.unanswered.get()]
    }

    /// The apiserver's count of requests is exact only if nobody else uses it, and all the harness's were answered.
    fn qualifier(&self, selector: &Selector) -> Option<Qualifier> {
        let inexact = self.shared || self.count_own()[1] > self.own_requests.get()[1];
        (inexact && selector.metric == REQUESTS).then_some(Qualifier::Approximate).or(self.doubt(&selector.source))
    }

    /// What qualifies all of a component's figures.
    fn doubt(&self, source: &str) -> Option<Qualifier> {
        let is_approximate = self.scrapers.iter().any(|it| it.source == source && it.is_approximate());
        (is_approximate || (self.shares_harness && source == HARNESS)).then_some(Qualifier::Approximate)
    }
}
