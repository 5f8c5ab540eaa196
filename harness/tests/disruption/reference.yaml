# Four sets of 50 pods, each evicted all at once. Every budget wants 40 of its pods.
name: reference
params: { kubernetes: 1.34.3 }
cluster:
  kubernetes: "{{ kubernetes }}"
  scheduler: { flags: { kube-api-qps: 500 } }
nodes: { count: 2 }
phases:
  - name: fill
    measure: false
    workloads:
      - objects: { name: free, count: 50, template: &pod { apiVersion: v1, kind: Pod, spec: { containers: &containers [{ name: c, image: pause }] } } }
      - objects: { name: single, count: 50, template: *pod }
      - objects: { name: double, count: 50, template: *pod }
      - objects:
          name: pending
          count: 50
          ready: { exists: true }
          template: { apiVersion: v1, kind: Pod, spec: { schedulerName: absent, containers: *containers } }
      - objects:
          name: budget
          count: 5
          template:
            apiVersion: policy/v1
            kind: PodDisruptionBudget
            spec:
              minAvailable: 40
              selector:
                matchLabels: { planebench/workload: "{{ ['single', 'double', 'double', 'pending', 'pending'][index] }}" }
  - { name: free, workloads: [evict: { of: free, concurrency: 50 }] }
  - { name: single, workloads: [evict: { of: single, concurrency: 50 }] }
  - { name: double, workloads: [evict: { of: double, concurrency: 50 }] }
  - { name: pending, workloads: [evict: { of: pending, concurrency: 50, wait-for: [budgets] }] }
