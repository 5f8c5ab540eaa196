name: eviction-storm
description: Evicts every pod of Deployments under budgets at once, and then drains half of their nodes.

params:
  kubernetes: 1.34.3
  pods: 200
  nodes: 10 # at least 2
  replicas: 10 # of each Deployment
  unavailable: 2 # what each budget allows
  in_flight: 200 # evictions at once, in the storm
  parallel: 5 # nodes drained at a time
  retry: 5s # kubectl's pause after a blocked eviction
  qps: 500 # of the scheduler and the controller-manager, whose defaults of 50 and 20 would be the limit

cluster:
  kubernetes: "{{ kubernetes }}"
  controller-manager: &unthrottled
    flags: { kube-api-qps: "{{ qps }}", kube-api-burst: "{{ qps }}" }
  scheduler: *unthrottled

nodes:
  count: "{{ nodes }}"
  # The half that is not drained has room for every pod.
  capacity: { pods: "{{ [110, 3 * pods // ([nodes, 1] | max)] | max | string }}" }

phases:
  - name: deploy
    measure: false
    workloads:
      - objects:
          name: app
          count: "{{ (pods + replicas - 1) // replicas }}"
          # Each eviction lists all the budgets of its namespace.
          namespaces: "{{ pods // (replicas * 50) + 1 }}"
          template:
            - apiVersion: policy/v1
              kind: PodDisruptionBudget
              spec:
                maxUnavailable: "{{ unavailable }}"
                selector: { matchLabels: { app: "app-{{ index }}" } }
            - apiVersion: apps/v1
              kind: Deployment
              spec:
                replicas: "{{ [replicas, pods - index * replicas] | min }}"
                selector: { matchLabels: { app: "app-{{ index }}" } }
                template:
                  metadata: { labels: { app: "app-{{ index }}" } }
                  spec:
                    securityContext: { runAsNonRoot: true, seccompProfile: { type: RuntimeDefault } }
                    containers:
                      - name: pause
                        image: pause
                        securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
  - name: storm
    workloads:
      - evict: { of: app, concurrency: "{{ in_flight }}" }
  - name: recover
    measure: false
    workloads:
      - idle: { duration: 1s }
  - name: drain
    workloads:
      - drain: { count: "{{ nodes // 2 }}", concurrency: "{{ parallel }}", retry: "{{ retry }}" }

metrics:
  evictions_per_second: { title: evictions allowed per second, of: evictions_allowed_rate }
  drain_time: { title: time to drain the nodes, of: duration, phase: drain }
  budget_writes:
    source: apiserver
    series: apiserver_request_total
    labels: { verb: PUT, resource: poddisruptionbudgets }
    reduce: increase
  budget_conflicts:
    title: conflicts in writing a budget's status
    source: apiserver
    series: apiserver_request_total
    labels: { verb: PUT, resource: poddisruptionbudgets, code: 409 }
    reduce: increase
  apiserver_cpu_per_eviction: { title: apiserver CPU per allowed eviction, of: apiserver_cpu, per: evictions_allowed }
  requests_per_eviction: { title: requests per allowed eviction, of: apiserver_requests, per: evictions_allowed }

compare:
  metrics: [evictions_per_second, requests_per_eviction, apiserver_cpu_per_eviction]

checks:
  - { metric: budget_violations, max: 0, says: No eviction takes a Deployment below its budget. }
  - { metric: budget_bypasses, max: 0, says: Nothing else does. }
  - { metric: nodes_undrained, max: 0, says: Every node is drained. }

plots:
  - { title: Evictions allowed, source: evictions, series: ok_total }
  - { title: Evictions refused, source: evictions, series: failed_total }
  - title: Depth of the disruption queue
    source: controller-manager
    series: workqueue_depth
    labels: { name: disruption }
