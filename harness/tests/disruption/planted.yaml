# With no disruption controller, a budget's status is first stale and then a lie.
name: planted
params: { kubectl: kubectl }
cluster:
  controller-manager: { flags: { controllers: "*,-disruption" } }
nodes: { count: 1 }
phases:
  - name: fill
    measure: false
    workloads:
      - objects: { name: pod, count: 10, template: { apiVersion: v1, kind: Pod, spec: { containers: [{ name: c, image: pause }] } } }
      - objects:
          name: budget
          count: 1
          template: { apiVersion: policy/v1, kind: PodDisruptionBudget, spec: { minAvailable: 8, selector: { matchLabels: { planebench/workload: pod } } } }
  - { name: stale, workloads: [evict: { of: pod, wait-for: [pods] }] }
  - name: lie
    measure: false
    workloads:
      - command:
          env: { KUBECACHEDIR: cache }
          run:
            - sh
            - -c
            - '"$0" -n "$PLANEBENCH_NAMESPACE" patch pdb budget-0 --subresource status --type merge -p "$1"'
            - "{{ kubectl }}"
            - '{"status": {"observedGeneration": 1, "currentHealthy": 10, "desiredHealthy": 8, "disruptionsAllowed": 5} }'
  - { name: evict, workloads: [evict: { of: pod, concurrency: 1 }] }
checks:
  - { metric: budget_violations, max: 0 }
