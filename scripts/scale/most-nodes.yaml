name: most-nodes
description: Adds simulated nodes in steps and holds each for longer than a Lease lasts, to find what gives way first.
params: { first: 10000, step: 5000, last: 25000, hold: 45s }
cluster:
  controller-manager: { flags: { kube-api-qps: 2000, kube-api-burst: 2000 } }
guards: { expected: true }
scrape: { controller-manager: 5s, scheduler: 5s }
phases:
  - steps: { from: "{{ first }}", by: "{{ step }}", to: "{{ last }}" }
    phases:
      - name: join
        measure: false
        timeout: 2m
        workloads:
          - objects: { name: node, count: "{{ added }}", template: { apiVersion: v1, kind: Node } }
      - name: hold
        workloads:
          - idle: { duration: "{{ hold }}" }
plots:
  - { title: Ready nodes, source: node, series: ready }
  - { title: Time to renew a Lease, metric: hold.simulator_latency_p99 }
