name: node-scale
description: Nodes join, fill with pods and leave.

params:
  kubernetes: 1.34.3
  nodes: 100
  pods: 3000
  rate: 100 # pods a second
  node_rate: 50 # nodes a second
  hold: 5s # with the nodes full
  qps: 500 # of the scheduler and the controller-manager, whose defaults of 50 and 20 would be the limit
  real: false # whether the nodes are machines of a cloud's pool, which cost money
  image: "" # of the pods; real nodes get pods only if this names an image that runs until it is stopped


cluster:
  kubernetes: "{{ kubernetes }}"
  controller-manager: &unthrottled
    flags: { kube-api-qps: "{{ qps }}", kube-api-burst: "{{ qps }}" }
  scheduler: *unthrottled

phases:
  - name: grow
    when: "{{ real }}"
    workloads:
      - node-pool: { name: node, add: "{{ nodes }}" }
  - name: join
    when: "{{ not real }}"
    workloads:
      - objects:
          name: node
          count: "{{ nodes }}"
          rate: "{{ node_rate }}"
          template:
            apiVersion: v1
            kind: Node
            status: { capacity: { pods: "{{ [110, pods // nodes + 1] | max | string }}" } }
  - name: fill
    workloads:
      - objects:
          name: pod
          count: "{{ 0 if real and not image else pods }}"
          rate: "{{ rate }}"
          real: "{{ real }}"
          template:
            apiVersion: v1
            kind: Pod
            spec:
              securityContext: { runAsNonRoot: true, seccompProfile: { type: RuntimeDefault } }
              containers:
                - name: pause
                  image: "{{ image or 'pause' }}"
                  securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
  - name: hold
    workloads:
      - idle: { duration: "{{ hold }}" }
  - name: empty
    workloads:
      - delete: { of: pod, rate: "{{ rate * 2 }}" }
  - name: shrink
    when: "{{ real }}"
    workloads:
      - node-pool: { name: node, add: "{{ -nodes }}" }
  - name: leave
    when: "{{ not real }}"
    workloads:
      - delete: { of: node, rate: "{{ node_rate }}" }

metrics:
  pods_scheduled_per_second: { title: pods scheduled per second, of: pod_scheduled_rate }
  apiserver_rss_per_node:
    title: apiserver memory per node
    source: apiserver
    series: rss_bytes
    reduce: growth
    per: node_created
    phase: "{{ 'grow' if real else 'join' }}"
  apiserver_rss_per_pod:
    title: apiserver memory per pod
    source: apiserver
    series: rss_bytes
    reduce: growth
    per: pod_created
    phase: fill
  apiserver_cpu_per_pod: { title: apiserver CPU per pod, of: apiserver_cpu, per: pod_created, phase: fill }

compare:
  metrics:
    - "{{ 'node_ready_p99' if real else 'pods_scheduled_per_second' }}"
    - "{{ 'node_gone_p99' if real else 'pod_ready_p50' }}"
    - "{{ 'node_ready_p50' if real else 'apiserver_cpu_per_pod' }}"
    - "{{ 'apiserver_rss_per_node' if real else 'apiserver_rss_per_pod' }}"

checks:
  - { metric: node_unfinished, max: 0, says: "Every node takes pods, and later goes." }
  - { metric: pod_unfinished, max: 0, says: "Every pod becomes Ready, and later goes." }

plots:
  - { title: Ready nodes, source: node, series: ready }
  - { title: Ready pods, source: pod, series: ready }
