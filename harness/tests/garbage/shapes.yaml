# Custom kinds at either end, several owners, depth, a finalizer that never clears, and a planted loss.
name: shapes
params: { kubectl: kubectl }
cluster:
  controller-manager: { flags: { kube-api-qps: 500 } }
phases:
  - name: define
    measure: false
    workloads:
      - objects:
          name: definition
          count: 1
          template:
            apiVersion: apiextensions.k8s.io/v1
            kind: CustomResourceDefinition
            metadata: { name: widgets.example.com }
            spec:
              group: example.com
              scope: Namespaced
              names: { plural: widgets, kind: Widget }
              versions: [{ name: v1, served: true, storage: true, schema: { openAPIV3Schema: { type: object } } }]
  - name: build
    measure: false
    workloads:
      - graph:
          count: 2
          fan-out: 3
          depth: 3
          namespaces: 2
          owners: { name: root, template: &widget { apiVersion: example.com/v1, kind: Widget } }
          dependents: { name: tree, template: &map { apiVersion: v1, kind: ConfigMap } }
      - graph: { count: 1, fan-out: 4, owners-each: 3, owners: { name: sharer, template: *map }, dependents: { name: shared, template: *widget } }
      - graph: { count: 1, fan-out: 2, depth: 2, owners: { name: parent, template: *map }, dependents: { name: child, template: *map } }
      - graph:
          count: 1
          fan-out: 2
          owners: { name: holder, template: *map }
          dependents:
            name: held
            template: { apiVersion: v1, kind: ConfigMap, metadata: { finalizers: "{{ ['example.com/never'] if index == 0 else [] }}" } }
  - { name: settle, measure: false, workloads: [idle: { duration: 1s }] }
  # Shorter than the collector's wait for a new kind.
  - name: first
    timeout: 10s
    workloads:
      - delete: { of: root, policy: Foreground }
      - delete: { of: sharer, count: 2 }
      - delete: { of: parent, policy: Orphan }
      - idle: { duration: 1s }
  - { name: last, timeout: 10s, workloads: [delete: { of: sharer }] }
  - { name: stuck, timeout: 2s, workloads: [delete: { of: holder, policy: Foreground }] }
  - name: plant
    workloads:
      - command:
          env: { KUBECACHEDIR: cache }
          run: [sh, -c, '"$0" -n "$PLANEBENCH_NAMESPACE" delete configmap child-5', "{{ kubectl }}"]
      - idle: { duration: 1s }
checks:
  - { metric: held_unfinished, max: 1 }
  - { metric: holder_unfinished, max: 1 }
  - { metric: child_lost, max: 0 }
