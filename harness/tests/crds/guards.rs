//! An apiserver that hangs, dies or grows, and a host that runs out of memory.

use super::{BARE, findings};
use crate::support::{Bench, assert_mentions};

/// Three steps. In the second, the run's own apiserver gets a signal.
fn signalled(signal: &str, guards: &str) -> Bench {
    let phases = r#"
  - steps: { by: 1, to: 3 }
    phases:
      - name: grow
        workloads:
          - command: { run: [sh, signal.sh, "{{ reached }}"] }
          - idle: { duration: "{{ 60 if reached == 2 else 0 }}s" }
          - canary: {}"#;
    let bench = Bench::new();
    bench.write("signal.sh", format!("[ $1 != 2 ] || kill -s {signal} $(pgrep -P $PPID -x kube-apiserver)"));
    bench.write("s.yaml", format!("{BARE}guards: {guards}\nphases:{phases}"));
    bench
}

#[test]
fn a_hang_stops_the_load_and_keeps_what_came_before() {
    let bench = signalled("STOP", "{ latency: 1s, for: 2s }");
    assert_mentions(&bench.run(3, "s.yaml"), &["the apiserver took over 1 s to answer"]);
    assert_mentions(&findings(&bench), &["grow-2: the load was stopped at "]);
    assert!(bench.value("grow-1/canary_ok") > 0.0 && bench.value("grow-2/canary_outage") >= 2.0);
    assert!(bench.row("grow-3/duration").is_none());
}

#[test]
fn a_death_is_a_result_only_where_it_is_expected() {
    for (code, guards) in [(3, "{}"), (0, "{ expected: true }")] {
        let bench = signalled("KILL", guards);
        bench.run(code, "s.yaml");
        assert_mentions(&findings(&bench), &["grow-2: the load was stopped at ", "the apiserver exited (signal: 9"]);
        bench.assert_values(&[("all/steps_healthy", 1.0), ("all/guard_tripped", 1.0)]);
    }
}

#[test]
fn a_step_that_ends_while_a_guard_is_counting_is_not_healthy() {
    let bench = signalled("CONT", "{ memory: 1MiB, for: 3s, expected: true }");
    bench.run(0, "s.yaml");
    assert_mentions(&findings(&bench), &["grow-1: ", "memory was over 1 MiB"]);
    bench.assert_values(&[("all/steps_healthy", 0.0)]);
}

#[test]
fn a_local_run_stops_before_the_hosts_memory_is_gone() {
    let bench = signalled("CONT", "{ host-memory: 100000GiB }");
    assert_mentions(&bench.run(3, "s.yaml"), &["of memory left, and a run keeps 100000 GiB free"]);
}
