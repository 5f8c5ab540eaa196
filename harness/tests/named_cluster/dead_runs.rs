//! `cleanup`, and clean-ups that cannot finish.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::EVERYTHING;
use crate::support::{Bench, Cluster, assert_mentions, expect_exit};

const SPRAWL: &str = "
name: sprawl
nodes: { count: 2 }
phases:
  - name: fill
    workloads:
      - crds: { source: small, count: 2 }
      - objects: { name: role, count: 1, template: { apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole } }
      - objects: { name: pod, count: 2, template: { apiVersion: v1, kind: Pod, spec: { containers: [{ name: c, image: i }] } } }
      - objects:
          name: claim
          count: 1
          template:
            apiVersion: v1
            kind: PersistentVolumeClaim
            spec: { accessModes: [ReadWriteOnce], resources: { requests: { storage: 1Gi } } }
  - { name: wait, workloads: [idle: { duration: 10m }] }
";

#[test]
fn cleanup_removes_a_dead_runs_objects_and_no_copy_of_them() {
    let (cluster, bench, elsewhere) = (Cluster::up(""), Bench::new(), Bench::new());
    let before = cluster.kubectl(EVERYTHING);
    let run =
        bench.write("s.yaml", SPRAWL).start(&format!("s.yaml {} --allow simulated-nodes", cluster.flags()), ",wait,");
    run.signal(Signal::KILL);
    let id = bench.results().run.id;
    for original in [format!("clusterrole/pb-{id}-1-role-0"), format!("namespace/pb-{id}-1-0")] {
        let mut copy: Value =
            serde_json::from_str(&cluster.kubectl(&format!("get {original} -o json --show-managed-fields"))).unwrap();
        json_patch::merge(
            &mut copy,
            &json!({ "metadata": { "name": format!("pb-{id}-1-7"), "uid": null, "resourceVersion": null } }),
        );
        cluster.create(copy);
    }
    let cleanup = |code, flags| {
        expect_exit(
            code,
            &mut elsewhere.command(&format!("cleanup --kubeconfig {} {flags}", cluster.kubeconfig.display())),
        )
    };
    assert_mentions(&cleanup(0, "--yes"), &["which is live"]);

    cluster.age_lease(&id);
    let listed = cleanup(0, "--dry-run");
    assert_mentions(
        &listed,
        &["1 namespaces", "2 nodes", "2 customresourcedefinitions", "1 clusterroles", "1 persistentvolumes"],
    );
    assert_mentions(&cleanup(2, ""), &["add --yes"]);
    assert_eq!(cleanup(0, "--dry-run"), listed);
    assert_mentions(&cleanup(0, "--yes"), &[&format!("Removed run {id}")]);
    assert_mentions(&cleanup(0, "--yes"), &["Nothing to remove"]);
    cluster.kubectl(&format!("delete clusterrole,namespace pb-{id}-1-7 --wait=false"));
    let after = cluster.kubectl(EVERYTHING);
    let words = |all: &str| {
        all.lines()
            .filter(|line| !line.contains("kube-root-ca.crt") && !line.contains("-1-7"))
            .flat_map(str::split_whitespace)
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(words(&after), words(&before));
}

#[test]
fn a_stuck_finalizer_is_named_and_left_for_cleanup_and_a_run_taken_for_dead_stops() {
    let (cluster, bench) = (Cluster::up(super::BARE), Bench::new());
    let scenario = "
name: stuck
phases:
  - name: fill
    workloads:
      - objects: { name: map, count: 1, template: { apiVersion: v1, kind: ConfigMap, metadata: { finalizers: [example.com/hold] } } }
";
    let (before, flags) = (cluster.kubectl(EVERYTHING), format!("{} --namespace default", cluster.flags()));
    let impatient = |code, arguments: &str| {
        expect_exit(code, bench.command(&format!("{arguments} {flags}")).env("PLANEBENCH_CLEANUP_TIMEOUT", "1"))
    };
    bench.write("s.yaml", scenario);
    let printed = impatient(3, "run s.yaml --out out");
    assert_mentions(&printed, &["map-0 (example.com/hold)"]);
    assert_mentions(printed.lines().last().unwrap(), &["planebench cleanup"]);
    assert!(bench.results().run.trials[0].counts());
    cluster.age_lease(&bench.results().run.id);
    assert_mentions(&impatient(3, "cleanup"), &["example.com/hold"]);
    cluster.kubectl(r#"patch configmap map-0 --type=merge -p {"metadata":{"finalizers":null}}"#);
    impatient(0, "cleanup");
    assert_eq!(cluster.kubectl(EVERYTHING), before);

    let bench = Bench::new();
    let sleeper = bench.start(&format!("api-load --set rate=20 {flags}"), "request,latency");
    sleeper.signal(Signal::STOP);
    cluster.age_lease(&bench.results().run.id);
    impatient(0, "cleanup");
    sleeper.signal(Signal::CONT);
    assert_mentions(&sleeper.finish(3), &["Lease was deleted or taken over"]);
    assert_eq!(cluster.kubectl(EVERYTHING), before);
}
