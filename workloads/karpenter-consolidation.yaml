name: karpenter-consolidation
description: Has a real Karpenter add nodes and then consolidate them, in a quiet cluster and in a busy one.
upstream:
  url: https://github.com/kubernetes-sigs/karpenter/issues/370
  claim: >-
    In a large, busy cluster Karpenter's consolidation decisions go stale before it acts on them, so that
    underused nodes stay.
  differences: >-
    The issue gives no set-up. Here Karpenter runs with its kwok provider, planebench stands in for the kubelets, and
    the cluster is kept busy by small pods that live for 10 s. The stall shows when whole nodes are freed and those pods
    come in batches, so that the nodes keep passing between empty and not empty.

local-only: Karpenter acts on a whole cluster, and deletes nodes that it finds underused

params:
  kubernetes: 1.34.3
  # A build of Karpenter's `./kwok` package, and a folder of its CRDs. See docs/karpenter.md.
  karpenter: null
  karpenter-crds: null
  nodes: 100
  # Whether the pods that go leave three quarters of the nodes empty, or are taken from all of them.
  scale-down: { default: whole-nodes, one-of: [whole-nodes, scattered] }
  # Short-lived pods a second.
  churn: 10
  # Whether each second's come together, as a Job's do, or one by one.
  arrivals: { default: bursts, one-of: [bursts, even] }

  # How long consolidation is watched: a number with s, m or h.
  duration: 240s

cluster:
  kubernetes: "{{ kubernetes }}"
  controller-manager: { flags: { kube-api-qps: 200, kube-api-burst: 300 } }

# Karpenter creates the nodes, and the simulator takes them over.
nodes: { count: 0 }
scrape: { karpenter: 5s }

controllers:
  karpenter:
    binary: "{{ karpenter }}"
    manifests:
      - "{{ karpenter_crds }}"
      - { apiVersion: karpenter.kwok.sh/v1alpha1, kind: KWOKNodeClass, metadata: { name: default } }
      - apiVersion: karpenter.sh/v1
        kind: NodePool
        metadata: { name: default }
        spec:
          template:
            spec:
              nodeClassRef: { group: karpenter.kwok.sh, kind: KWOKNodeClass, name: default }
              requirements:
                - { key: karpenter.sh/capacity-type, operator: In, values: [on-demand] }
                - { key: node.kubernetes.io/instance-type, operator: In, values: [c-4x-amd64-linux] }
          disruption:
            consolidationPolicy: WhenEmptyOrUnderutilized
            consolidateAfter: 0s
            budgets: [{ nodes: 100% }]
    webhooks: false
    env:
      METRICS_PORT: "{{ port.metrics }}"
      HEALTH_PROBE_PORT: "{{ port.health }}"
      ENABLE_PROFILING: true
      DISABLE_LEADER_ELECTION: true
      # v1.0 needs these two.
      DISABLE_WEBHOOK: true
      SYSTEM_NAMESPACE: $(POD_NAMESPACE)

variants:
  quiet: { params.churn: 0 }
  busy: {}

phases:
  # Four pods fill a node. These come first, so that they have their nodes to themselves.
  - name: base
    measure: false
    workloads:
      - objects:
          name: base
          count: 1
          template:
            apiVersion: apps/v1
            kind: Deployment
            spec:
              replicas: "{{ nodes if scale_down == 'whole-nodes' else 0 }}"
              selector: { matchLabels: { app: base } }
              template:
                metadata: { labels: { app: base } }
                spec: &large-pod
                  containers: [{ name: pause, image: pause, resources: { requests: { cpu: 900m } } }]
  - name: scale-out
    measure: false
    workloads:
      - objects:
          name: app
          count: 1
          template:
            apiVersion: apps/v1
            kind: Deployment
            spec:
              replicas: "{{ nodes * (3 if scale_down == 'whole-nodes' else 4) }}"
              selector: { matchLabels: { app: peak } }
              template: { metadata: { labels: { app: peak } }, spec: *large-pod }
  # Karpenter spares a node for 20 s after it has chosen it for a pod, which would delay its first decision.
  - name: settle
    measure: false
    workloads:
      - idle: { duration: 25s }
  - name: consolidate
    workloads:
      - scale: { of: app, replicas: "{{ 0 if scale_down == 'whole-nodes' else nodes }}" }
      - idle: { duration: "{{ duration }}" }
      - objects:
          name: churn
          rate: "{{ churn }}"
          arrivals: "{{ {'bursts': {'size': [churn | int, 1] | max}} if churn > 0 and arrivals == 'bursts' else 'even' }}"

          # They stop coming one lifetime early, so that the phase is as long as in a quiet cluster.
          count: "{{ (churn * ([(duration[:-1] | float) * {'s': 1, 'm': 60, 'h': 3600}[duration[-1]] - 10, 0] | max)) | int }}"
          lifetime: 10s
          # Karpenter may evict one before it runs.
          ready: { exists: true }
          template:
            apiVersion: v1
            kind: Pod
            spec:
              containers: [{ name: pause, image: pause, resources: { requests: { cpu: 100m } } }]

# A list of series has a metric's names from the newest Karpenter to the oldest.
metrics:
  node_seconds: { title: node-seconds, source: simulator, series: nodes, reduce: integral, better: lower }
  node_seconds_over_ideal:
    title: node-seconds against four pods on every node from the start
    of: node_seconds
    per: duration
    times: "{{ 1 / ((nodes + 3) // 4) }}"
    unit: ratio
  time_to_converge:
    title: time to converge
    source: simulator
    series: nodes
    reduce: time-above
    better: lower
    above: &converged "{{ (nodes + 3) // 4 + 1 + nodes // 50 }}"
  nodes_at_start: { source: simulator, series: nodes, reduce: first }
  nodes_at_end: { title: nodes at the end, source: simulator, series: nodes, reduce: last, better: lower }
  nodes_removed: { title: nodes removed, of: nodes_at_start, minus: nodes_at_end, better: higher }
  pods_evicted:
    title: pods evicted
    source: apiserver
    series: apiserver_request_total
    labels: { resource: pods, subresource: eviction, code: 201 }
    reduce: increase
  evaluations:
    source: karpenter
    series:
      - karpenter_voluntary_disruption_decision_evaluation_duration_seconds_count
      - karpenter_disruption_evaluation_duration_seconds_count
    reduce: increase
    better: higher
  evaluation_mean:
    title: time per evaluation, with its 15 s wait for validation
    source: karpenter
    series:
      - karpenter_voluntary_disruption_decision_evaluation_duration_seconds_sum
      - karpenter_disruption_evaluation_duration_seconds_sum
    reduce: increase
    per: evaluations
  consolidation_timeouts:
    title: consolidation timeouts
    source: karpenter
    series:
      - karpenter_voluntary_disruption_consolidation_timeouts_total
      - karpenter_disruption_consolidation_timeouts_total
    reduce: increase
  failed_validations:
    title: nodes that failed validation
    source: karpenter
    series: karpenter_voluntary_disruption_failed_validations_total
    reduce: increase

compare:
  metrics: [node_seconds, nodes_at_end, pods_evicted]

checks:
  - { metric: app_unfinished, max: 0, says: The Deployment reaches its smaller size. }
  - { metric: nodes_at_start, min: "{{ nodes }}", says: Karpenter adds a node for every four pods. }
  - metric: nodes_at_end
    variant: quiet
    max: *converged
    says: A quiet cluster is consolidated to about a quarter of its nodes.
  - metric: node_seconds
    variant: busy
    relative-to: quiet
    min: 1.2
    says: A busy cluster keeps underused nodes for longer.
    upstream: decisions go stale within the 15 s wait

plots:
  - { title: Nodes, source: simulator, series: nodes }
