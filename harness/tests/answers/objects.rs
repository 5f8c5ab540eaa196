//! What ready means, why an object is stuck, and templates as people write them.

use std::fs;

use super::bench;
use crate::support::assert_mentions;

const READY: &str = r#"
name: ready
params: { second: secret }
nodes: { count: 2 }
simulator: { pod-start: 1s }
phases:
  - name: volumes
    workloads:
      - objects:
          name: disk
          count: 2
          template:
            apiVersion: v1
            kind: PersistentVolume
            spec: { capacity: { storage: 2Mi }, accessModes: [ReadWriteOnce], storageClassName: "own-{{ index }}", hostPath: { path: /none } }
          ready: { phase: Available }
      - objects: { name: class, count: 1, template: { apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: { name: fast }, provisioner: disks.example } }
  - name: create
    workloads:
      - objects:
          name: app
          count: 4
          template:
            - map.yaml
            - "{{ second }}.yaml"
            - { apiVersion: v1, kind: Pod, spec: &pod { containers: [{ name: main, image: pause }] } }
      - objects:
          name: claim
          count: 3
          template:
            apiVersion: v1
            kind: PersistentVolumeClaim
            spec:
              accessModes: [ReadWriteOnce]
              resources: { requests: { storage: 2Mi } }
              storageClassName: "{{ ['own-0', 'own-1', 'fast'][index] }}"
      - objects:
          name: web
          count: 3
          template:
            apiVersion: apps/v1
            kind: Deployment
            spec:
              minReadySeconds: 2
              selector: { matchLabels: { app: "web-{{ index }}" } }
              template: { metadata: { labels: { app: "web-{{ index }}" } }, spec: *pod }
      - objects:
          name: gated
          count: 1
          template: { apiVersion: v1, kind: Pod, spec: { <<: *pod, readinessGates: [{ conditionType: example.com/registered }] } }
      - command:
          name: register
          run:
            - sh
            - -c
            - |
              k="./kubectl --cache-dir . -n $PLANEBENCH_NAMESPACE"
              $k wait --for=create pod/gated-0 && $k wait --for=condition=ContainersReady pod/gated-0 && sleep 1 &&
              $k patch pod gated-0 --subresource=status -p '{"status":{"conditions":[{"type":"example.com/registered","status":"True"}]}}'
      - objects:
          name: gadget
          count: 2
          template:
            - apiVersion: apiextensions.k8s.io/v1
              kind: CustomResourceDefinition
              metadata: { name: gadgets.demo.test }
              spec:
                group: demo.test
                scope: Namespaced
                names: { plural: gadgets, kind: Gadget }
                versions: [{ name: v1, served: true, storage: true, schema: { openAPIV3Schema: { type: object } } }]
            - { apiVersion: demo.test/v1, kind: Gadget }
      - objects: { name: alert, count: 1, verbatim: true, template: alert.yaml }
  - { name: scale, workloads: [scale: { of: web, replicas: "{{ index % 2 }}" }] }
  - name: look
    workloads:
      - command:
          run:
            - sh
            - -c
            - |
              k="./kubectl --cache-dir . -n $PLANEBENCH_NAMESPACE get -o"
              $k 'jsonpath={..spec.replicas}' deployments > replicas && $k 'jsonpath={.data.text}' configmap alert-0 > text &&
              $k 'jsonpath={..volumeName}' pvc > volumes
      - delete: { of: app }
"#;

#[test]
fn objects_are_made_as_written_and_are_ready_when_kubectl_would_say_so() {
    let bench = bench(READY);
    bench
        .write("map.yaml", "{ apiVersion: v1, kind: ConfigMap }")
        .write("secret.yaml", "{ apiVersion: v1, kind: Secret }");
    bench.write(
        "alert.yaml",
        "{ apiVersion: v1, kind: ConfigMap, data: { text: 'Queue {{ $labels.queue }} in {{ namespace }}' } }",
    );
    bench.run(0, "s.yaml");
    bench.assert_values(&[
        ("create/app_ready", 12.0),
        ("create/app_secret_ready", 4.0),
        ("create/gadget_created", 3.0),
        ("create/gadget_ready", 2.0),
    ]);
    for name in ["create/app_ready_p50", "look/app_gone_p50"] {
        assert_eq!(bench.row(name).unwrap().samples, 4, "{name} has one sample for each index");
    }
    assert!(bench.value("create/app_ready_p50") > 1.0, "no pod starts sooner");
    assert!(bench.value("create/app_configmap_ready_p50") < bench.value("create/app_pod_ready_p50"));
    // Its pod's time of readiness is stored in whole seconds.
    assert!(bench.value("create/web_ready_p50") > 2.0, "minReadySeconds counts");
    assert!(bench.value("create/gated_ready_p50") > 2.0, "the gate opens a second after the containers are ready");

    let read = |name| fs::read_to_string(bench.path(name)).unwrap();
    assert_eq!([read("replicas"), read("text")], ["0 1 0", "Queue {{ $labels.queue }} in {{ namespace }}"]);
    assert_mentions(&read("volumes"), &["-disk-0 pb-", "-disk-1 pvc-"]);
    assert!(bench.results().run.variants[0].setup.contains_key("the template secret.yaml"));
}

const STUCK: &str = r#"
name: stuck
nodes: { count: 1 }
cluster: { audit: true }
phases:
  - name: create
    timeout: 4s
    workloads:
      - objects:
          name: app
          count: 2
          template:
            apiVersion: apps/v1
            kind: Deployment
            spec: &owner
              selector: { matchLabels: { app: "a{{ index }}" } }
              template:
                metadata: { labels: { app: "a{{ index }}" } }
                spec:
                  serviceAccountName: "{{ 'absent' if index == 0 else 'default' }}"
                  containers: &main [{ name: main, image: pause, resources: { requests: { cpu: "{{ 500 * index }}" } } }]
      - objects: { name: store, count: 1, template: { apiVersion: apps/v1, kind: StatefulSet, spec: *owner } }
      - objects:
          name: agent
          count: 1
          template:
            apiVersion: apps/v1
            kind: DaemonSet
            spec:
              selector: { matchLabels: { app: agent } }
              template: { metadata: { labels: { app: agent } }, spec: { nodeSelector: { role: none }, containers: *main } }
      - objects:
          name: gated
          count: 1
          template: { apiVersion: v1, kind: Pod, spec: { containers: *main, readinessGates: [{ conditionType: example.com/registered }] } }
      - quiet: { for: 1s }
"#;

#[test]
fn what_is_stuck_gets_its_own_cause() {
    let bench = bench(STUCK);
    let printed = bench.run(3, "s.yaml");
    for (object, causes) in [
        ("app-0: ", ["ReplicaFailure=True", "serviceaccount \"absent\" not found"]),
        ("app-1: ", ["its pod app-1-", "Insufficient cpu"]),
        ("store-0: ", ["FailedCreate", "serviceaccount \"absent\" not found"]),
        ("agent-0: ", ["not ready", "no node matches it"]),
        ("gated-0: ", ["Running", "ReadinessGatesNotReady"]),
    ] {
        assert_mentions(printed.lines().find(|line| line.contains(object)).unwrap_or(&printed), &causes);
    }
    assert!(!printed.contains("quiet"), "{printed}");
    assert_mentions(&printed, &["Requests in the measured phases"]);
}

const NO_NODES: &str = "
name: no-nodes
cluster: { controller-manager: false }
phases:
  - name: p
    workloads:
      - objects: { name: pod, count: 3, template: &pod { apiVersion: v1, kind: Pod, spec: { containers: [{ name: c, image: pause }] } } }
      - objects: { name: seen, count: 3, template: *pod, ready: { exists: true } }
checks: [{ metric: pod_ready_p99, max: 1m }, { metric: seen_ready_p99, max: 1m }]
";

#[test]
fn with_no_nodes_a_pod_finishes_and_has_no_time_to_ready() {
    let bench = bench(NO_NODES);
    assert_mentions(
        &bench.run(3, "s.yaml"),
        &["no answer  pod_ready_p99", "holds      seen_ready_p99", "`pod` has no time to ready"],
    );
    bench.assert_values(&[("all/pod_ready", 3.0), ("all/pod_unfinished", 0.0)]);
}
