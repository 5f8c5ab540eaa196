//! Gates whose variants run at the same time, on real control planes.

use std::fs;

use planebench::testing::{Qualifier, Status};

use super::{APISERVER_ONLY, example, operator};
use crate::{
    stand_ins::free_port,
    support::{Bench, assert_mentions, expect_exit, script},
};

/// The example's check of CPU at rest is an absolute bound on a time, which would keep the variants apart.
const NO_BOUND: (&str, &str) =
    ("  - { metric: op_cpu, phase: rest, max: 0.5s, says: The operator is quiet at rest. }", "");
/// An edit that has the example gate on requests alone, since its gate on a latency would keep the variants apart.
const ONLY_REQUESTS: (&str, &str) = (
    "[requests_per_widget, op_cpu, widget_ready_p50, reconciles_per_widget]",
    "[op_requests, { metric: op_cpu, gate: false }]",
);
const SMALL: &str = "--set count=20 --set rate=0";

#[test]
fn a_commit_and_the_working_tree_are_built_and_run_side_by_side() {
    let bench =
        example(&[APISERVER_ONLY, NO_BOUND, ONLY_REQUESTS, ("binary: ./op", "build: [cp, main.sh, $(BINARY)]")]);
    let program =
        |variables: &str| script(&bench.path("main.sh"), &format!("{variables} exec {} \"$@\"", operator().display()));
    program("");
    let commit = bench.commit();
    program("WASTEFUL=true");
    let printed = bench.run(1, &format!("s.yaml {SMALL} --gate --repeats 2 --variant base:op.ref=main --variant pr"));
    assert_mentions(
        &printed,
        &["run at the same time", "after round 1: no verdict yet", "op_requests rose from 40 to 60", "not gated"],
    );
    assert_mentions(
        &fs::read_to_string(bench.path("out/summary.md")).unwrap(),
        &["The variants ran at the same time."],
    );

    for trial in bench.results().run.trials {
        let op = trial.components.last().unwrap();
        assert_eq!(
            (op.commit.as_ref(), op.version.as_ref().unwrap().ends_with("-dirty")),
            (Some(&commit), trial.variant == "pr")
        );
        assert!(trial.concurrent && trial.counts());
    }
    // Both loads have ended before either trial's next phase begins.
    let lines: Vec<_> = printed
        .lines()
        .skip_while(|line| !line.starts_with("trial 1:"))
        .filter_map(|line| Some(line.strip_prefix("  ")?.split_once(": ")?.1.split_once(": ")?.0))
        .take(4)
        .collect();
    assert_eq!(lines, ["load", "load", "rest", "rest"]);
    assert!(["apiserver", "etcd"].iter().all(|name| bench.value(&format!("pr/load/{name}_allocated")) > 1e5));
    assert!(bench.row("pr/load/op_allocated").is_none(), "it is no Go program");
    assert_eq!(bench.row("pr/load/harness_cpu").unwrap().qualifier, Some(Qualifier::Approximate));
    #[cfg(target_os = "linux")]
    assert!((bench.value("pr/load/apiserver_cpu") * 1e9).round() % 1e7 != 0.0, "CPU is not in ticks");
}

#[test]
fn a_port_that_turns_out_to_be_fixed_costs_one_round_and_no_failure() {
    let fixed = format!("--metrics-port={}", free_port());
    let bench = example(&[
        APISERVER_ONLY,
        NO_BOUND,
        ("--metrics-port={{ port.metrics }}", &fixed),
        ONLY_REQUESTS,
        ("of: op_reconciles", "of: op_requests"),
    ]);
    let printed = bench.run(3, &format!("s.yaml {SMALL} --gate --repeats 1"));
    assert_mentions(
        &printed,
        &["one after the other, because a controller listens on a fixed port", "needs 2 or more valid repeats"],
    );
    let trials: Vec<_> = bench.results().run.trials.iter().map(|trial| (trial.status, trial.concurrent)).collect();
    assert_eq!(trials, [[(Status::Abandoned, true); 2], [(Status::Finished, false); 2]].concat());
}

#[test]
fn a_budget_ends_a_round_that_does_not_fit_and_leaves_no_answer() {
    let bench = example(&[APISERVER_ONLY, ("duration: 200ms", "duration: 1h")]);
    let printed = bench.run(3, "s.yaml --gate --budget 1s");
    assert_mentions(&printed, &["a check puts an absolute bound on `op_cpu`", "the budget ran out in the first round"]);
    assert_eq!(bench.results().run.trials.iter().map(|trial| trial.status).collect::<Vec<_>>(), [Status::Abandoned]);
    for arguments in ["--budget 5m", "--gate --budget 0s", "--gate --budget 5MiB"] {
        assert_mentions(
            &expect_exit(2, &mut Bench::new().command(&format!("run api-load {arguments}"))),
            &["--budget"],
        );
    }
}

#[test]
fn variants_run_apart_when_a_latency_or_a_rate_decides_and_together_when_cpu_does() {
    for (gated, says) in [
        ("widget_ready_p50", "one after the other, because the gate rests on `widget_ready_p50`"),
        ("throughput", "one after the other, because the gate rests on `duration`"),
        ("cpu_each, { metric: widget_ready_p50, gate: false }", "run at the same time"),
    ] {
        let derived = "\nmetrics:\n  throughput: { of: widget_created, per: duration, better: higher }\n  \
            cpu_each: { of: op_cpu, per: widget_created }\n";
        let bench = example(&[NO_BOUND, (ONLY_REQUESTS.0, &format!("[{gated}]")), ("\nmetrics:\n", derived)]);
        assert_mentions(&bench.run(3, "s.yaml --gate --budget 10ms"), &[says]);
    }
}
