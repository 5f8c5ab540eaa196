name: evictions
description: Evicts bare pods under budgets, to show the harness's CPU against their number.
params: { pods: 500 }
cluster:
  controller-manager: { flags: { kube-api-qps: 500, kube-api-burst: 500 } }
  scheduler: false
phases:
  - name: join
    measure: false
    workloads:
      - objects: { name: node, count: "{{ pods // 100 }}", template: { apiVersion: v1, kind: Node, metadata: { name: "node-{{ index }}" } } }
  - name: fill
    measure: false
    workloads:
      - objects:
          name: pod
          count: "{{ pods }}"
          template: { apiVersion: v1, kind: Pod, metadata: { labels: { app: "{{ index // 100 }}" } }, spec: { nodeName: "node-{{ index // 100 }}", containers: [{ name: c, image: pause }] } }
  - name: guard
    measure: false
    workloads:
      - objects:
          name: budget
          count: "{{ pods // 100 }}"
          template: { apiVersion: policy/v1, kind: PodDisruptionBudget, spec: { minAvailable: 0, selector: { matchLabels: { app: "{{ index }}" } } } }
  - { name: evict, workloads: [evict: { of: pod, concurrency: "{{ pods // 250 }}" }] }
checks: [{ metric: budget_violations, max: 0 }]
