name: pdb-overlap
description: Drains nodes on which some pods fall under two disruption budgets, and again with one budget each.
upstream:
  url: https://github.com/kubernetes/kubernetes/issues/75957
  claim: >-
    The Eviction API answers 500 for a pod that more than one PodDisruptionBudget selects, whatever the budgets allow.
    A drain gives up on such a pod, and its node is never emptied.
  differences: >-
    The issue gives no figures. Here each budget allows all of its pods to go, so that only the overlap can stop a drain.

params:
  kubernetes: 1.34.3
  pods: 100
  nodes: 20
  replicas: 5 # of each Deployment
  share: 0.1 # of the Deployments have a second budget
  parallel: 5 # nodes drained at a time
  qps: 500 # of the scheduler and the controller-manager

cluster:
  kubernetes: "{{ kubernetes }}"
  controller-manager: &unthrottled
    flags: { kube-api-qps: "{{ qps }}", kube-api-burst: "{{ qps }}" }
  scheduler: *unthrottled

nodes:
  count: "{{ nodes }}"
  capacity: { pods: "{{ [110, pods // ([nodes, 1] | max) + 1] | max | string }}" }

variants:
  overlap: {}
  control: { params.share: 0 }

phases:
  - name: deploy
    measure: false
    workloads:
      - objects:
          name: app
          count: "{{ (pods + replicas - 1) // replicas }}"
          template:
            - &budget
              apiVersion: policy/v1
              kind: PodDisruptionBudget
              spec:
                minAvailable: 0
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
      - objects:
          name: second-budget
          count: "{{ [(pods * share / replicas) | round | int, 1] | max if share > 0 else 0 }}"
          template: *budget
  - name: drain
    workloads:
      - drain: { concurrency: "{{ parallel }}" }

compare:
  metrics: [evictions_refused_overlap, evictions_allowed]

checks:
  - { metric: evictions_failed, max: 0, says: "No eviction fails, other than for an overlap." }
  - metric: nodes_undrained
    max: "{{ [(pods * share / replicas) | round | int, 1] | max * replicas }}"
    says: No more nodes are stuck than there are pods under two budgets.
  - metric: evictions_refused_overlap
    variant: overlap
    min: 1
    says: A pod under two budgets cannot be evicted.
    upstream: HTTP 500 for each such pod
  - { metric: nodes_undrained, variant: overlap, min: 1, says: Its node is never drained. }
  - { metric: nodes_undrained, variant: control, max: 0, says: "With one budget to a pod, every node is drained." }

plots:
  - { title: Evictions allowed, source: evictions, series: ok_total }
