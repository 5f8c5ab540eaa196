//! `karpenter-consolidation`, for which the user brings the binary.

use std::env;

use super::operator;
use crate::support::{Bench, assert_mentions, expect_exit, in_repository};

#[test]
fn it_says_what_to_set_and_refuses_a_named_cluster() {
    let bench = Bench::new();
    let printed = expect_exit(2, &mut bench.command("check karpenter-consolidation"));
    assert_mentions(&printed, &["--set karpenter=PATH --set karpenter-crds=PATH"]);

    // Planning starts nothing, so any program and manifests will do.
    let crds = in_repository("examples/widget-operator/manifests.yaml");
    let given = format!("--set karpenter={} --set karpenter-crds={}", operator().display(), crds.display());
    let plan = expect_exit(0, &mut bench.command(&format!("check karpenter-consolidation {given} --set duration=2m")));
    assert_mentions(&plan, &["variant quiet", "create 1100 × Pod at 10/s", "idle for 120 s"]);
    let refusal = bench.run(2, &format!("karpenter-consolidation {given} --kubeconfig absent --yes"));
    assert_mentions(&refusal, &["cannot run on a named cluster"]);
}

#[test]
#[ignore = "needs PLANEBENCH_KARPENTER and PLANEBENCH_KARPENTER_CRDS: see docs/karpenter.md"]
fn a_real_karpenter_consolidates_a_quiet_cluster() {
    let [binary, crds] = ["PLANEBENCH_KARPENTER", "PLANEBENCH_KARPENTER_CRDS"]
        .map(|name| std::path::absolute(env::var(name).unwrap_or_else(|_| panic!("set {name}"))).unwrap());
    let given = format!("--set karpenter={} --set karpenter-crds={}", binary.display(), crds.display());
    let bench = Bench::new();
    bench.run(
        0,
        &format!("karpenter-consolidation {given} --set nodes=12 --set duration=90s --set scale-down=scattered --variant quiet:params.churn=0"),
    );
    bench.assert_values(&[("all/nodes_at_start", 12.0), ("all/nodes_at_end", 3.0), ("all/nodes_removed", 9.0)]);
    assert!((270.0..1080.0).contains(&bench.value("all/node_seconds")));
    assert!(bench.value("all/karpenter_reconciles") > 0.0 && bench.value("all/evaluations") > 0.0);
}
