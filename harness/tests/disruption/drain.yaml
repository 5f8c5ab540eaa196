# node-0 has free pods, node-1 a pod under two budgets, node-2 a pod that its budget blocks, and node-3 one with a
# finalizer. Each has a DaemonSet's pod. The test adds the phases that drain them.
name: drain
params: { kubectl: kubectl }
phases:
  - name: join
    measure: false
    workloads:
      - objects: { name: node, count: 4, template: { apiVersion: v1, kind: Node, metadata: { name: "node-{{ index }}" } } }
  - name: fill
    measure: false
    workloads:
      - objects:
          name: pod
          count: 8
          template:
            apiVersion: v1
            kind: Pod
            metadata:
              labels: { number: "{{ index }}" }
              finalizers: "{{ ['example.com/never'] if index == 3 else [] }}"
            spec: { nodeName: "node-{{ index % 4 }}", containers: &containers [{ name: c, image: pause }] }
      - objects:
          name: budget
          count: 3
          template:
            apiVersion: policy/v1
            kind: PodDisruptionBudget
            spec:
              minAvailable: "{{ [0, 0, 1][index] }}"
              selector: { matchLabels: { number: "{{ [1, 1, 2][index] }}" } }
      - objects:
          name: agent
          count: 1
          template:
            apiVersion: apps/v1
            kind: DaemonSet
            spec:
              selector: { matchLabels: { app: agent } }
              template: { metadata: { labels: { app: agent } }, spec: { containers: *containers } }
