name: gc-orphan-race
description: Deletes owners with Orphan right after making their dependents, and counts the dependents that are deleted.
upstream:
  url: https://github.com/kubernetes/kubernetes/issues/26120
  claim: >-
    The garbage collector learns of owners and of dependents through separate watches. If it sees an owner's deletion
    before a dependent's creation, it orphans only the dependents that it knows, and later deletes the rest.
  differences: >-
    The issue calls the race rare, and gives no rate. Here it is provoked: the controller-manager has no rate limit to
    speak of, as a backlog would give the watch time to catch up.

params:
  kubernetes: 1.34.3
  owners: 600
  dependents: 5 # of each owner
  pause: 0s # from the answer to the last dependent's create, to the owner's delete
  parallel: 20 # owners at a time
  qps: 5000

cluster:
  kubernetes: "{{ kubernetes }}"
  controller-manager:
    flags: { kube-api-qps: "{{ qps }}", kube-api-burst: "{{ qps }}" }

variants:
  race: {}
  control: { params.pause: 1s }

phases:
  - name: orphan
    workloads:
      - graph:
          count: "{{ owners }}"
          concurrency: "{{ parallel }}"
          fan-out: "{{ dependents }}"
          delete: { policy: Orphan, after: "{{ pause }}" }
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
  # A delete that the collector decided on before a dependent was orphaned may still be on its way.
  - name: linger
    workloads:
      - idle: { duration: 1s }

metrics:
  share_lost: { title: share of dependents lost, of: dependents_lost, per: dependents_created }
  requests_per_dependent: { title: requests per dependent, of: apiserver_requests, per: dependents_created }

compare:
  metrics: [dependents_lost, requests_per_dependent]

checks:
  - { metric: owners_unfinished, max: 0, says: Every owner goes. }
  - { metric: dependents_unfinished, max: 0, says: No dependent keeps a reference to an owner that is gone. }
  - metric: dependents_lost
    variant: race
    min: 1
    says: "With no pause, the collector deletes dependents that it was told to orphan."
    upstream: rare
  - { metric: dependents_lost, variant: control, max: 0, says: "With a pause, it deletes none." }

plots:
  - { title: Dependents, source: dependents, series: objects }
