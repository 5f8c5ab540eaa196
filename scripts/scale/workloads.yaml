name: workloads
description: Each general workload in a phase of its own, to show how the harness's CPU grows with the size.
params: { size: 500 }
cluster:
  controller-manager: &unthrottled { flags: { kube-api-qps: 1000, kube-api-burst: 1000 } }
  scheduler: *unthrottled
nodes: { count: 100 }
variants:
  small: {}
  large: { params.size: "{{ size * 10 }}" }
phases:
  - name: objects
    workloads:
      - objects: { name: map, count: "{{ size }}", template: { apiVersion: v1, kind: ConfigMap } }
  - name: computed
    workloads:
      - objects:
          name: odd
          count: "{{ size }}"
          template: { apiVersion: v1, kind: ConfigMap, data: { odd: "{{ index % 2 }}" } }
  - name: update
    workloads:
      - update: { name: patch, of: map, template: { data: { n: "{{ turn }}" } } }
  - name: watchers
    workloads:
      - update: { name: patch, of: map, template: { data: { m: "{{ turn }}" } } }
      - watchers: { name: eye, of: map, count: 10 }
  - name: requests
    workloads:
      - requests: { name: read, count: "{{ size }}", mix: [{ verb: get, of: map }] }
  - name: delete
    workloads:
      - delete: { of: map }
  - name: churn
    workloads:
      - objects: { name: brief, count: "{{ size }}", lifetime: 100ms, template: { apiVersion: v1, kind: ConfigMap } }
  - name: sets
    measure: false
    workloads:
      - objects:
          name: set
          count: "{{ size // 10 }}"
          template:
            apiVersion: apps/v1
            kind: ReplicaSet
            spec:
              replicas: 0
              selector: { matchLabels: { app: "a{{ index }}" } }
              template:
                metadata: { labels: { app: "a{{ index }}" } }
                spec: { containers: [{ name: main, image: pause }] }
  - name: scale
    workloads:
      - scale: { of: set, replicas: 2 }
compare:
  metrics:
    - objects.harness_cpu
    - computed.harness_cpu
    - update.harness_cpu
    - watchers.harness_cpu
    - requests.harness_cpu
    - delete.harness_cpu
    - churn.harness_cpu
    - scale.harness_cpu
