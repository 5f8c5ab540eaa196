name: crd-scale
description: Installs many CRDs, and measures the apiserver's memory and CPU, discovery and OpenAPI.
upstream:
  url: https://github.com/crossplane/crossplane/issues/2895
  claim: >-
    The 763 CRDs of provider-jet-aws took the apiserver from 600 MB to a peak of 3.8 GB, settling at 3.2 GB, and a
    cold kubectl to 20 s. Kubernetes 1.22.4 stopped serialising the whole OpenAPI document for each new CRD.
  differences: >-
    Upstream installed the real 763 CRDs, with the provider running, and timed kubectl on macOS over the internet
    against 192 group-versions. Here they are generated in that shape unless `crds` names files, `count=763` is the
    full load, no provider runs, and the client is on the same host and writes no cache.

params:
  kubernetes: 1.34.3
  crds: jet-aws # a fixture, a profile, or a file or folder of CRDs
  count: 250 # sizes a fixture; files are installed whole
  rate: 0 # per second; 0 is as fast as 8 in flight allow
  batch: 0
  pause: 0s
  lists: true # whether each new kind is listed once, as its controller would
  controllers: true # whether the controller-manager runs
  settle: 35s # its garbage collector finds new kinds every 30 s
  kubectl: "" # a kubectl to time with a cold cache
  remove: false # whether to remove the CRDs and see if the memory comes back
  rest: 150s # after that; an idle Go program collects garbage every 2 minutes

cluster:
  kubernetes: "{{ kubernetes }}"
  controller-manager: "{{ controllers }}"

guards: {}

variants:
  before: { kubernetes: 1.21.2 }
  after: { kubernetes: 1.22.4 }
  current:

phases:
  - name: start
    measure: false
    workloads:
      - idle: { duration: 3s }
  - name: install
    timeout: 2h
    workloads:
      - crds:
          source: "{{ crds }}"
          count: "{{ count }}"
          whole: true
          rate: "{{ rate }}"
          batch: "{{ batch }}"
          pause: "{{ pause }}"
          first-request: "{{ lists }}"
      - quiet: { at-least: "{{ settle if controllers else '0s' }}" }
      - canary: {}
  - name: discovery
    workloads:
      - discovery: { kubectl: "{{ kubectl }}" }
  - name: openapi-v2
    workloads:
      - openapi: { probes: [v2] }
      - canary: {}
  - name: openapi-v3
    workloads:
      - openapi: { probes: [v3] }
      - canary: {}
  - name: openapi-change
    workloads:
      - openapi: { probes: [staleness] }
      - canary: {}
  - name: remove
    when: "{{ remove }}"
    timeout: 2h
    workloads:
      - delete: { of: crds, concurrency: 8 }
      - quiet: { at-least: "{{ rest }}" }
      - canary: {}

metrics:
  apiserver_rss_start: { title: apiserver RSS at the start, source: apiserver, series: rss_bytes, reduce: last, phase: start }
  apiserver_rss_settled: { title: apiserver RSS once settled, source: apiserver, series: rss_bytes, reduce: last, phase: install }
  apiserver_heap_settled:
    title: apiserver heap once settled
    source: apiserver
    series: go_memstats_heap_inuse_bytes
    reduce: last
    phase: install
  apiserver_rss_per_crd:
    title: apiserver RSS per CRD
    of: apiserver_rss_settled
    minus: start.apiserver_rss_start
    per: crds_established
    phase: install
  apiserver_rss_peak_per_crd:
    title: apiserver RSS per CRD at the peak of the install
    of: apiserver_rss_peak
    minus: start.apiserver_rss_start
    per: crds_established
    phase: install
  apiserver_cpu_to_install: { title: apiserver CPU until quiet, of: apiserver_cpu_until_quiet, phase: install }
  apiserver_rss_after_removal:
    title: apiserver RSS after the removal
    source: apiserver
    series: rss_bytes
    reduce: last
    phase: remove
  outage: { title: outage for other tenants, of: canary_outage }

compare:
  metrics: [apiserver_rss_per_crd, apiserver_cpu_to_install, discovery_throttled]

checks:
  - metric: apiserver_rss_per_crd
    min: 256KiB
    says: Each CRD costs the apiserver memory, with no object of its kind.
    upstream: 3.4 MB (from 600 MB to 3.2 GB with 763 CRDs)
  - metric: apiserver_rss_peak_per_crd
    variant: before
    min: 2MiB
    says: Before the fix, each CRD costs megabytes at the peak.
    upstream: 4.2 MB (a peak of 3.8 GB)
  - metric: apiserver_cpu_to_install
    variant: after
    relative-to: before
    max: 0.8
    says: The fix saves much of the CPU that follows an install.
    upstream: shown only as a plot
  - metric: discovery_throttled
    # Past its burst of 100, the client sends 5 requests a second, and the fixture adds a group for every 5 or 6 CRDs.
    min: "{{ [(count / 6 - 90) / 5, 0] | max if crds == 'jet-aws' else 0 }}"
    says: Old kubectl's discovery takes at least as long as its own throttle allows.
    upstream: 20.3 s for 192 group-versions
  - metric: discovery_unthrottled
    max: 10s
    says: Without the throttle, discovery meets Crossplane's goal for one provider.
    upstream: 9.8 s, most of it probably macOS writing kubectl's cache

plots:
  - { title: Apiserver memory, source: apiserver, series: rss_bytes }
  - { title: Apiserver CPU, source: apiserver, series: cpu_seconds_total }
  - { title: CRDs Established, source: crds, series: ready }
  - title: CRDs waiting to enter the OpenAPI document
    source: apiserver
    series: workqueue_depth
    labels: { name: crd_openapi_controller }
  - { title: What other tenants feel, source: canary, series: latency_p99_seconds }
