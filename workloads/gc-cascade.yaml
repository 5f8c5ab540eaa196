name: gc-cascade
description: Deletes owners, and times the garbage collector's work on their dependents.
upstream:
  url: https://github.com/kubernetes/kubernetes/issues/26120
  claim: >-
    The garbage collector is bound by its client's rate limit. It spent three requests on each dependent, one of them a
    GET of the deleted owner, until a cache of absent owners cut that to two. A Foreground owner is not absent, so it
    still costs the third.
  differences: >-
    ConfigMaps stand in for ReplicationControllers. The controller-manager's burst is small, so that a short run shows
    the steady rate.

params:
  kubernetes: 1.34.3
  owners: 5
  dependents: 100 # of each owner, and of each dependent above the last level
  depth: 1
  policy: { default: Background, one-of: [Background, Foreground, Orphan] }
  qps: 100

cluster:
  kubernetes: "{{ kubernetes }}"
  controller-manager:
    flags: { kube-api-qps: "{{ qps }}", kube-api-burst: "{{ [10, qps // 20] | max }}" }

phases:
  - name: build
    measure: false
    timeout: 1h
    workloads:
      - graph:
          count: "{{ owners }}"
          fan-out: "{{ dependents }}"
          depth: "{{ depth }}"
          owners:
            name: owners
            template: { apiVersion: v1, kind: ConfigMap }
          dependents:
            name: dependents
            template:
              apiVersion: v1
              kind: Pod
              spec:
                securityContext: { runAsNonRoot: true, seccompProfile: { type: RuntimeDefault } }
                containers:
                  - name: pause
                    image: pause
                    securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
  # The collector's own watch must have shown it every dependent, or this would be gc-orphan-race.
  - name: settle
    measure: false
    workloads:
      - idle: { duration: 1s }
  - name: collect
    timeout: 1h
    workloads:
      - delete: { of: owners, policy: "{{ policy }}" }

metrics:
  dependents_handled: { of: "dependents_{{ 'orphaned' if policy == 'Orphan' else 'gone' }}" }
  dependents_collected_per_second:
    title: "dependents {{ 'orphaned' if policy == 'Orphan' else 'collected' }} per second"
    of: "dependents_{{ 'orphaned' if policy == 'Orphan' else 'gone' }}_rate"
  time_to_drain: { title: time until the collector is done, of: duration }
  # Nothing else asks for pods or ConfigMaps meanwhile, and the harness's own requests are taken out.
  requests_on_owners:
    <<: &requests { source: apiserver, series: apiserver_request_total, reduce: increase }
    labels: { resource: configmaps }
  requests_per_dependent:
    <<: *requests
    title: requests per dependent
    labels: { resource: pods }
    plus: requests_on_owners
    per: dependents_handled
  gets_per_dependent: { <<: *requests, labels: { resource: pods, verb: GET }, per: dependents_handled }
  deletes_per_dependent: { <<: *requests, labels: { resource: pods, verb: DELETE }, per: dependents_handled }
  patches_per_dependent: { <<: *requests, labels: { resource: pods, verb: PATCH }, per: dependents_handled }
  owner_gets_per_dependent:
    <<: *requests
    title: GETs of the owner per dependent
    labels: { resource: configmaps, verb: GET }
    per: dependents_handled

compare:
  metrics: [dependents_collected_per_second, requests_per_dependent]

checks:
  - { metric: dependents_unfinished, max: 0, says: "Every dependent is collected, or orphaned." }
  - { metric: dependents_lost, max: 0, says: None is deleted that had to stay. }
  # The cache holds 500 absent owners, and each level but the last is owners too.
  - metric: requests_per_dependent
    variant: default
    min: "{{ {'Background': 1.9, 'Foreground': 2.9, 'Orphan': 0.9}[policy] }}"
    max: "{{ 2.2 if policy == 'Background' and depth == 1 and owners <= 500 and owners * dependents >= 50 else none }}"
    says: "A dependent costs two requests with Background, three with Foreground, and one with Orphan."
    upstream: "{{ {'Background': '3 before the cache, 2 with it', 'Foreground': '3', 'Orphan': '1'}[policy] }}"

plots:
  - { title: Dependents, source: dependents, series: objects }
  - title: Depth of the queue of objects to delete
    source: controller-manager
    series: workqueue_depth
    labels: { name: garbage_collector_attempt_to_delete }
  - title: Depth of the queue of owners to orphan
    source: controller-manager
    series: workqueue_depth
    labels: { name: garbage_collector_attempt_to_orphan }
  - title: Depth of the queue of changes to the graph
    source: controller-manager
    series: workqueue_depth
    labels: { name: garbage_collector_graph_changes }
