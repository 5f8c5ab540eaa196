name: objects
description: Follows many objects, to show the harness's memory against their number and size.
params: { count: 100000, bytes: 10 }
cluster: { controller-manager: false }
phases:
  - name: fill
    workloads:
      - objects:
          name: map
          count: "{{ count }}"
          template: { apiVersion: v1, kind: ConfigMap, data: { text: "{{ 'x' * bytes }}" } }
compare: { metrics: [harness_rss_peak, harness_cpu, map_ready] }
