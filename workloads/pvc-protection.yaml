name: pvc-protection
description: Deletes unused claims among resident pods, before and after the fix for slow PVC protection.
upstream:
  url: https://github.com/kubernetes/kubernetes/issues/109282
  claim: >-
    Before it releases a claim, the PVC-protection controller lists every pod of the namespace. The cost is claims
    times pods, and from about 1,000 pods the queue only grows. Kubernetes 1.32 lists once for each batch of claims.
  differences: >-
    The issue gives no rate. Here the controller-manager may send 500 requests a second, so that the LISTs are the
    limit and its default of 20 is not.

params:
  kubernetes: 1.32.3
  pods: 1000
  claims: 200
  qps: 500
  rest: 5s

cluster:
  kubernetes: "{{ kubernetes }}"
  controller-manager:
    flags: { kube-api-qps: "{{ qps }}", kube-api-burst: "{{ qps }}" }

# The controller's work is the same whether or not a claim has a volume.
simulator: { provision: false }
scrape: { controller-manager: 500ms }

variants:
  before: { controller-manager: 1.31.4 }
  after: { controller-manager: 1.32.3 }

phases:
  - name: fill
    measure: false
    workloads:
      - objects:
          name: resident
          count: "{{ pods }}"
          template:
            apiVersion: v1
            kind: Pod
            spec:
              securityContext: { runAsNonRoot: true, seccompProfile: { type: RuntimeDefault } }
              containers:
                - name: pause
                  image: pause
                  securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
      - objects:
          name: claim
          count: "{{ claims }}"
          template:
            apiVersion: v1
            kind: PersistentVolumeClaim
            spec:
              accessModes: [ReadWriteOnce]
              resources: { requests: { storage: 1Gi } }
  - name: settle
    measure: false
    workloads:
      - idle: { duration: 1s }
  - name: release
    timeout: 30m
    workloads:
      - delete: { of: claim, concurrency: 100 }
  # Upstream's first fix was reverted because it spun at idle: https://github.com/kubernetes/kubernetes/issues/126704
  - name: rest
    workloads:
      - idle: { duration: "{{ rest }}" }

metrics:
  pod_lists_per_claim:
    title: pod LISTs per claim
    source: apiserver
    series: apiserver_request_total
    # Controller-manager 1.32 streams its lists, which the apiserver counts as WATCH.
    labels: { verb: [LIST, WATCH], resource: pods }
    reduce: increase
    per: claim_gone
  claims_released_per_second: { title: claims released per second, of: claim_gone_rate }
  apiserver_cpu_per_claim: { title: apiserver CPU per claim, of: apiserver_cpu, per: claim_gone, phase: release }
  idle_cores: { title: controller-manager cores at rest, of: controller_manager_cpu, per: duration, phase: rest }

compare:
  metrics: [pod_lists_per_claim, claims_released_per_second, apiserver_cpu_per_claim]

checks:
  - { metric: claim_unfinished, max: 0, says: Every claim is released. }
  - metric: pod_lists_per_claim
    variant: before
    min: 0.9
    says: Before the fix, each claim costs a LIST of all pods.
    upstream: 1 LIST for each claim
  - metric: pod_lists_per_claim
    variant: after
    min: "{{ 0.5 / ([claims, 1] | max) }}" # with none at all, they would be going uncounted
    max: 0.1
    says: After the fix, many claims share a LIST.
    upstream: 1 LIST for each batch
  - metric: idle_cores
    max: 0.25
    local-only: true
    says: The controller-manager is quiet at rest.
    upstream: the first fix spun a whole core

plots:
  # From 1.32 the queue's depth reads 0 while claims wait, so only the first plot shows the backlog.
  - { title: Terminating claims, source: claim, series: terminating }
  - title: Depth of the pvcprotection queue
    source: controller-manager
    series: workqueue_depth
    labels: { name: pvcprotection }
