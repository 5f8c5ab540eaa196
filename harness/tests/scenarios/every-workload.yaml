# Each workload and each kind's usual readiness, once, at a small size.
name: every-workload
cluster:
  controller-manager: { flags: { kube-api-qps: 500, kube-api-burst: 500 } }
nodes: { count: 3 }
simulator: { pod-start: 300ms, job-run: 100ms }
phases:
  - name: define
    measure: false
    workloads:
      - objects:
          name: crd
          count: 1
          template:
            apiVersion: apiextensions.k8s.io/v1
            kind: CustomResourceDefinition
            metadata: { name: widgets.example.com }
            spec:
              group: example.com
              scope: Namespaced
              names: { kind: Widget, plural: widgets }
              versions:
                - name: v1
                  served: true
                  storage: true
                  schema: { openAPIV3Schema: { type: object, x-kubernetes-preserve-unknown-fields: true } }
  - name: create
    timeout: 1m
    workloads:
      - watchers: { name: eye, of: map, count: 5 }
      - objects:
          name: map
          count: 20
          rate: 100
          arrivals: poisson
          namespaces: 4
          identities: 3
          template: { apiVersion: v1, kind: ConfigMap, metadata: { labels: { half: "{{ index % 2 }}" } }, data: { n: "{{ index }}" } }
      - objects:
          name: widget
          count: 4
          template: { apiVersion: example.com/v1, kind: Widget, spec: { size: "{{ index }}" }, status: { state: fine } }
          ready: { field: status.state, equals: fine }
      - objects:
          name: app
          count: 2
          template:
            apiVersion: apps/v1
            kind: Deployment
            spec:
              replicas: 2
              selector: { matchLabels: { app: "a{{ index }}" } }
              template:
                metadata: { labels: { app: "a{{ index }}" } }
                spec: &pod { containers: [{ name: c, image: pause }] }
      - objects:
          name: store
          count: 1
          template:
            apiVersion: apps/v1
            kind: StatefulSet
            spec:
              replicas: 2
              selector: { matchLabels: { app: store } }
              template: { metadata: { labels: { app: store } }, spec: *pod }
              volumeClaimTemplates:
                - metadata: { name: data }
                  spec: &claim { accessModes: [ReadWriteOnce], resources: { requests: { storage: 1Gi } } }
      - objects:
          name: job
          count: 2
          template:
            apiVersion: batch/v1
            kind: Job
            spec: { template: { spec: { <<: *pod, restartPolicy: Never } } }
      - objects:
          name: pair
          count: 6
          rate: 20
          arrivals: { bursts: { size: 3 } }
          lifetime: 200ms
          template:
            - { apiVersion: v1, kind: PersistentVolumeClaim, spec: *claim }
            - apiVersion: v1
              kind: Pod
              spec: { <<: *pod, volumes: [{ name: v, persistentVolumeClaim: { claimName: "pair-{{ index }}" } }] }
  - name: read
    workloads:
      - requests:
          name: read
          count: 100
          encoding: protobuf
          mix:
            - { verb: get, of: map, weight: 4 }
            - { verb: list, of: map, name: paged, page: 2 }
            - { verb: list, of: map, name: stale, stale: true, labels: half=1 }
            - { verb: list, kind: Node, fields: metadata.name=none }
            - { verb: create, template: { apiVersion: v1, kind: Secret } }
      - requests: { name: canary, rate: 50, mix: [{ verb: get, of: widget }] }
  - name: write
    timeout: 1m
    workloads:
      - watchers: { name: eye, of: map, count: 2 }
      - update: { name: merge, of: map, template: { data: { merge: "{{ turn }}" } } }
      - update: { name: json, of: map, how: json, template: [{ op: add, path: /data/json, value: x }] }
      - update: { name: apply, of: map, how: apply, count: 40, template: { data: { apply: "{{ turn }}" } } }
      - update: { name: replace, of: widget, how: replace, template: { spec: { size: 9 } } }
      - scale: { of: app, replicas: 4 }
  - name: outage
    timeout: 1m
    workloads:
      - node-outage: { count: 2, duration: 500ms }
  - name: remove
    timeout: 1m
    workloads:
      - delete: { of: app, policy: Foreground }
      - delete: { of: map, rate: 200 }
metrics:
  # The harness's own requests are taken out, so none are left. Watches are set apart: the apiserver counts one when it
  # notices that it has closed, which for those that end with a phase can be in the next.
  map_watches: { source: apiserver, series: apiserver_request_total, labels: { resource: configmaps, verb: WATCH }, reduce: increase }
  others_on_maps: { source: apiserver, series: apiserver_request_total, labels: { resource: configmaps }, reduce: increase, minus: map_watches }
  node_writes: { source: apiserver, series: apiserver_flowcontrol_dispatched_requests_total, labels: { flow_schema: system-nodes }, reduce: increase }
  ordinary: { source: apiserver, series: apiserver_flowcontrol_dispatched_requests_total, labels: { flow_schema: global-default }, reduce: increase }
