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
          name: lie
          run:
            - sh
            - -c
            - >-
              "$0" patch pdb budget-0 -n "$("$0" get pdb -A -o 'jsonpath={.items[0].metadata.namespace}')" --subresource status --type merge
              -p '{"status": {"observedGeneration": 1, "currentHealthy": 10, "desiredHealthy": 8, "disruptionsAllowed": 5} }'
            - "{{ kubectl }}"
  - { name: evict, workloads: [evict: { of: pod, concurrency: 1 }] }
checks:
  - { metric: budget_violations, max: 0 }
