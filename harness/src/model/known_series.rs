//! Every time series that planebench knows, each declared once: what it means, how it is scraped, the metric that it
//! gives each phase, and its plots. Adding a row here is all that a new scraped metric takes.

use super::{
    checks::Better::{Higher, Lower},
    derived::Reduce::{Increase, Peak},
    series_spec::{PlotGroup, SeriesSpec, counter, gauge, histogram},
    units::Unit::{Bytes, Count, Ratio, Seconds},
};

pub const CPU: &str = "cpu_seconds_total";
pub const RSS: &str = "rss_bytes";
pub const STARTED: &str = "process_start_time_seconds";
pub const HOST_BUSY: &str = "cpu_busy_ratio";
pub const HOST_AVAILABLE: &str = "memory_available_bytes";
pub const REQUESTS: &str = "apiserver_request_total";
pub const CLIENT_REQUESTS: &str = "rest_client_requests_total";
pub const QUEUE_DEPTH: &str = "workqueue_depth";
pub const QUEUE_ADDS: &str = "workqueue_adds_total";
pub const FAIRNESS_REJECTED: &str = "apiserver_flowcontrol_rejected_requests_total";
pub const FAIRNESS_WAIT: &str = "apiserver_flowcontrol_request_wait_duration_seconds_sum";
pub const SIMULATED_NODES: &str = "nodes";
pub const SIMULATOR_LAG: &str = "lag_seconds";
/// The series of a workload's objects: how many exist, are ready and are terminating.
pub const OBJECT_COUNTS: [&str; 3] = ["objects", "ready", "terminating"];
/// The series of a load loop: its successes and its failures so far.
pub const REQUEST_COUNTS: [&str; 2] = ["ok_total", "failed_total"];
pub const RECENT_LATENCY: &str = "latency_p99_seconds";
/// The labels by which the harness can tell its own requests from others'.
pub const REQUEST_LABELS: [&str; 5] = ["code", "group", "resource", "subresource", "verb"];
/// The step in which the kernel accounts a process's CPU time, in seconds.
pub const CPU_TICK: f64 = 0.01;
/// The least change that counts in a local process's CPU time, which is read from its own clock, in seconds.
pub const LOCAL_CPU_RESOLUTION: f64 = 0.001;
/// About what a Go controller allocates to gather its metrics, in bytes. Chance decides whether that comes before or after it
/// reads its own count of allocation, so the count is no finer than this.
const SCRAPE_ALLOCATION: f64 = 512.0 * 1024.0;
/// The metrics of a component that vary little on a shared host, so that a gate can decide on them.
pub const DECIDABLE_COSTS: [&str; 3] = ["requests", "allocated", "cpu"];

/// Within a group, a source's plots come in this order.
#[rustfmt::skip]
pub static KNOWN_SERIES: &[SeriesSpec] = &[
    gauge(OBJECT_COUNTS[0], Count).plot(PlotGroup::Workloads, "objects"),
    gauge(OBJECT_COUNTS[1], Count).better(Higher).plot(PlotGroup::Workloads, "ready"),
    gauge(OBJECT_COUNTS[2], Count).better(Lower).plot(PlotGroup::Workloads, "terminating"),
    counter(REQUEST_COUNTS[0], Count).better(Higher).plot(PlotGroup::Workloads, "successful requests"),
    gauge(RECENT_LATENCY, Seconds).better(Lower).plot(PlotGroup::Workloads, "p99 latency"),
    counter(REQUEST_COUNTS[1], Count).better(Lower).plot(PlotGroup::Workloads, "failed requests"),

    counter(CPU, Seconds).better(Lower).resolution(CPU_TICK).metric("cpu", Increase)
        .plot(PlotGroup::Processes, "CPU, in cores"),
    gauge(RSS, Bytes).better(Lower).metric("rss_peak", Peak).plot(PlotGroup::Processes, "resident memory"),
    gauge("go_memstats_heap_inuse_bytes", Bytes).better(Lower).scraped(&[]).metric("heap_peak", Peak)
        .plot(PlotGroup::Processes, "Go heap in use"),
    counter("go_memstats_alloc_bytes_total", Bytes).better(Lower).scraped(&[]).resolution(SCRAPE_ALLOCATION)
        .metric("allocated", Increase).plot(PlotGroup::Processes, "allocation"),
    gauge(STARTED, Seconds).scraped(&[]),

    gauge(QUEUE_DEPTH, Count).better(Lower).of_each_queue().metric("depth_peak", Peak)
        .plot_busiest(PlotGroup::Queues, "depth of", &["name"]),
    histogram("workqueue_queue_duration_seconds_sum", Seconds).better(Lower).of_each_queue().mean("wait_mean")
        .plot_busiest(PlotGroup::Queues, "mean wait in", &["name"]),
    histogram("workqueue_queue_duration_seconds_count", Count).of_each_queue(),
    counter(QUEUE_ADDS, Count).of_each_queue().metric("adds", Increase)
        .plot_busiest(PlotGroup::Queues, "additions to", &["name"]),
    gauge("workqueue_unfinished_work_seconds", Seconds).of_each_queue(),

    counter(REQUESTS, Count).better(Lower).scraped(&REQUEST_LABELS).metric("requests", Increase)
        .plot(PlotGroup::Requests, "requests, without the harness's")
        .plot_busiest(PlotGroup::Requests, "requests to", &["verb", "resource"]),
    counter(CLIENT_REQUESTS, Count).better(Lower).scraped(&["code", "method"]).metric("requests", Increase)
        .plot(PlotGroup::Requests, "requests sent"),
    gauge("apiserver_flowcontrol_current_inqueue_requests", Count).better(Lower).scraped(&["priority_level"])
        .metric("fairness_queued_peak", Peak).plot(PlotGroup::Requests, "requests queued by priority and fairness"),
    counter(FAIRNESS_REJECTED, Count).better(Lower).scraped(&["priority_level"])
        .metric("fairness_rejected", Increase).plot(PlotGroup::Requests, "requests rejected by priority and fairness"),
    histogram(FAIRNESS_WAIT, Seconds).better(Lower).scraped(&["priority_level"]).mean("fairness_wait_mean"),
    histogram("apiserver_flowcontrol_request_wait_duration_seconds_count", Count).scraped(&["priority_level"]),

    counter("controller_runtime_reconcile_total", Count).scraped(&["controller", "result"])
        .metric("reconciles", Increase).plot_busiest(PlotGroup::Queues, "reconciles of", &["controller"]),
    counter("controller_runtime_reconcile_errors_total", Count).better(Lower).scraped(&["controller"])
        .metric("reconcile_errors", Increase),
    histogram("controller_runtime_reconcile_time_seconds_sum", Seconds).scraped(&[]).mean("reconcile_mean"),
    histogram("controller_runtime_reconcile_time_seconds_count", Count).scraped(&[]),
    histogram("controller_runtime_webhook_latency_seconds_sum", Seconds).better(Lower).scraped(&[]).mean("webhook_mean"),
    histogram("controller_runtime_webhook_latency_seconds_count", Count).scraped(&[]).metric("webhook_calls", Increase),

    gauge(HOST_BUSY, Ratio).better(Lower).plot(PlotGroup::Host, "share of CPU busy"),
    gauge(HOST_AVAILABLE, Bytes).better(Higher).plot(PlotGroup::Host, "memory available"),
    gauge(SIMULATOR_LAG, Seconds).better(Lower).plot(PlotGroup::Host, "lag"),
    gauge(SIMULATED_NODES, Count),
];
