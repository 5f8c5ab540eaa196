name: nodes
description: Holds simulated nodes Ready. The trial is invalid if one is lost.
params: { nodes: 2000, hold: 5m }
cluster:
  controller-manager: { flags: { kube-api-qps: 500, kube-api-burst: 500 } }
nodes: { count: "{{ nodes }}" }
phases:
  - name: hold
    workloads:
      - idle: { duration: "{{ hold }}" }
metrics:
  mean_ready: { source: nodes, series: ready, reduce: mean }
compare:
  metrics: [mean_ready, simulator_lag_p99, simulator_latency_p99, harness_cpu, harness_rss_peak, apiserver_cpu, etcd_cpu]
