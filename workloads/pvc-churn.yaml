name: pvc-churn
description: Pods with bound claims come and go among resident pods, before and after the fix for slow PVC protection.
upstream:
  url: https://github.com/kubernetes/kubernetes/issues/109282
  claim: >-
    In a namespace of many pods whose claims churn, the PVC-protection queue only grows: each claim costs a LIST of
    all the pods, so claims are released more slowly than they are deleted.
  differences: >-
    The issue watched a production cluster for 5 hours. Here kubelets and volumes are simulated, and the
    controller-manager may send 100 requests a second, where its default of 20 would be the limit.

params:
  kubernetes: 1.32.3
  pods: 4000 # resident
  rate: 15 # pods a second, each with a claim
  duration: 30s
  lifetime: 2s
  qps: 100

cluster:
  kubernetes: "{{ kubernetes }}"
  controller-manager:
    flags: { kube-api-qps: "{{ qps }}", kube-api-burst: "{{ qps }}" }

nodes: { count: 10 }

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
          ready: { exists: true }
          template:
            apiVersion: v1
            kind: Pod
            spec:
              schedulerName: planebench-none # the controller lists them whether or not they run
              securityContext: &restricted { runAsNonRoot: true, seccompProfile: { type: RuntimeDefault } }
              containers: &pause
                - name: pause
                  image: pause
                  securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
  # It ends when the last claim is gone, so it lasts longer where there is a backlog.
  - name: churn
    workloads:
      - objects:
          name: pod
          rate: "{{ rate }}"
          duration: "{{ duration }}"
          lifetime: "{{ lifetime }}"
          template:
            apiVersion: v1
            kind: Pod
            spec:
              securityContext: *restricted
              containers: *pause
              volumes: [{ name: data, persistentVolumeClaim: { claimName: "claim-{{ index }}" } }]
      - objects:
          name: claim
          rate: "{{ rate }}"
          duration: "{{ duration }}"
          lifetime: "{{ lifetime }}"
          lifetime-from: pod
          template:
            apiVersion: v1
            kind: PersistentVolumeClaim
            spec:
              accessModes: [ReadWriteOnce]
              resources: { requests: { storage: 1Gi } }

metrics:
  release_p99: { title: time to release a claim at p99, of: claim_gone_p99 }
  backlog: { title: terminating claims at the peak, of: claim_terminating_peak }
  pod_lists_per_claim:
    title: pod LISTs per claim
    source: apiserver
    series: apiserver_request_total
    # Controller-manager 1.32 streams its lists, which the apiserver counts as WATCH.
    labels: { verb: [LIST, WATCH], resource: pods }
    reduce: increase
    per: claim_gone

compare:
  metrics: [backlog, release_p99, pod_lists_per_claim]

checks:
  - { metric: claim_unfinished, max: 0, says: "Every claim is bound, and later released." }
  - { metric: pod_unfinished, max: 0, says: "Every pod becomes Ready, and later goes." }
  - metric: backlog
    variant: after
    relative-to: before
    max: 0.25
    says: The fix cuts the backlog of terminating claims to a quarter or less.
    upstream: a queue that only grows

plots:
  - { title: Terminating claims, source: claim, series: terminating }
  - title: Depth of the pvcprotection queue
    source: controller-manager
    series: workqueue_depth
    labels: { name: pvcprotection }
