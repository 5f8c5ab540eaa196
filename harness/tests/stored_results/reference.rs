//! The stored runs of the upstream issues open with today's code, and say what they said.

use std::fs;

use planebench::results::store::Results;

use crate::support::{Bench, assert_mentions, expect_exit, in_repository};

#[test]
fn each_reference_run_opens_whole_and_still_reproduces_its_issue() {
    let (mut issues, page) = (Vec::new(), fs::read_to_string(in_repository("docs/upstream.md")).unwrap());
    for stored in fs::read_dir(in_repository("results/reference")).unwrap().map(|entry| entry.unwrap().path()) {
        let bench = Bench::new();
        fs::create_dir(bench.path("out")).unwrap();
        for file in ["run.json", "summary.csv", "series.csv"] {
            fs::copy(stored.join(file), bench.path("out").join(file)).unwrap();
        }
        expect_exit(0, &mut bench.command("report out"));
        let Results { run, summary, .. } = bench.results();
        assert_eq!(summary.len() + 1, fs::read_to_string(stored.join("summary.csv")).unwrap().lines().count());
        assert_mentions(&fs::read_to_string(bench.path("out/summary.md")).unwrap(), &["behaviour reproduced"]);
        assert_mentions(&fs::read_to_string(bench.path("out/report.html")).unwrap(), &[&run.scenario.plots[0].title]);
        issues.push(run.scenario.upstream.unwrap().url);
        assert_mentions(&page, &[issues.last().unwrap(), &format!("planebench run {}", run.scenario.name)]);
    }
    issues.sort();
    issues.dedup();
    assert_eq!(issues.len(), 5);
}
