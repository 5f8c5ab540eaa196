# For a named cluster. Another tenant's pod lands on the run's node, with a copy of the run's label.
name: tenants
params: { kubectl: kubectl }
nodes: { count: 1 }
phases:
  - name: fill
    measure: false
    workloads:
      - objects: { name: pod, count: 3, template: { apiVersion: v1, kind: Pod, spec: { containers: [{ name: c, image: pause }] } } }
      - objects:
          name: budget
          count: 1
          template: { apiVersion: policy/v1, kind: PodDisruptionBudget, spec: { minAvailable: 0, selector: { matchLabels: { planebench/workload: pod } } } }
      - command:
          env: { KUBECACHEDIR: cache }
          run:
            - sh
            - -c
            - >-
              "$0" run theirs -n default --image pause --labels "planebench/trial=$PLANEBENCH_RUN-1,planebench/workload=pod"
              --overrides "{\"spec\": {\"nodeName\": \"pb-$PLANEBENCH_RUN-1-nodes-0\"} }"
            - "{{ kubectl }}"
  - { name: evict, workloads: [evict: { of: pod, count: 1 }] }
  - { name: drain, workloads: [drain: {}] }
