name: crd-threshold
description: Adds CRDs in steps until the apiserver passes a bound, and reports the last healthy count.

params:
  kubernetes: 1.34.3
  crds: jet-aws # a fixture, a profile, or files of CRDs, which are copied into new groups when they run out
  step: 200
  limit: 3000
  memory: 2GiB # the apiserver's RSS; set it to what yours may use
  latency: 1s
  controllers: false # whether the controller-manager runs
  settle: 35s # its garbage collector finds new kinds every 30 s

cluster:
  kubernetes: "{{ kubernetes }}"
  controller-manager: "{{ controllers }}"

guards: { memory: "{{ memory }}", latency: "{{ latency }}", expected: true }

phases:
  - name: start
    measure: false
    workloads:
      - idle: { duration: 3s }
  - steps: { by: "{{ step }}", to: "{{ limit }}" }
    phases:
      - name: install
        workloads:
          - crds: { source: "{{ crds }}", count: "{{ added }}" }
          - quiet: { at-least: "{{ settle if controllers else '0s' }}" }
          - canary: {}
      - name: discovery
        workloads:
          - discovery: { clients: [unthrottled, aggregated] }

metrics:
  crds_healthy: { title: CRDs that the control plane took in good health, of: steps_healthy }
  apiserver_rss_settled: { title: apiserver RSS once settled, source: apiserver, series: rss_bytes, reduce: last, phase: install }
  apiserver_rss_per_crd:
    title: apiserver RSS per CRD
    source: apiserver
    series: rss_bytes
    reduce: growth
    per: crds_established

compare:
  metrics: [crds_healthy, apiserver_rss_per_crd]

checks:
  - { metric: crds_healthy, min: 1, says: The control plane takes the first step. }

plots:
  - { title: Apiserver memory by CRDs, metric: install.apiserver_rss_settled }
  - { title: Apiserver CPU for each step, metric: install.apiserver_cpu_until_quiet }
  - { title: Time to Established at p99, metric: install.crds_ready_p99 }
  - { title: Time to the first served request at p99, metric: install.crds_served_p99 }
  - { title: Other tenants' latency at p99, metric: install.canary_latency_p99 }
  - { title: Discovery by group-version, metric: discovery.discovery_unthrottled }
  - { title: Aggregated discovery, metric: discovery.discovery_aggregated }
