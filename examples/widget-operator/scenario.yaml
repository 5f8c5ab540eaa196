name: widget-operator
description: Creates Widgets under the example operator, as it is and with its waste switched on.

params:
  count: 300
  rate: 30

controllers:
  op:
    # Build it with: cargo build --release --example widget-operator
    binary: ../../target/release/examples/widget-operator
    manifests: [manifests.yaml]
    service-account: widget-system/widget-operator
    args: ["--metrics-port={{ port.metrics }}", "--webhook-port={{ port.webhook }}"]

variants:
  careful: {}
  wasteful: { op.env.WASTEFUL: true }

phases:
  - name: load
    workloads:
      - objects:
          name: widget
          count: "{{ count }}"
          rate: "{{ rate }}"
          ready: { condition: Ready }
          template: { apiVersion: example.planebench.dev/v1, kind: Widget, spec: { size: 3 } }
  - name: rest
    workloads:
      - idle: { duration: 2s }

metrics:
  requests_per_widget: { title: requests per Widget, of: op_requests, per: widget_created }
  reconciles_per_widget: { title: reconciles per Widget, of: op_reconciles, per: widget_created }

compare:
  metrics: [requests_per_widget, op_cpu, widget_ready_p50, reconciles_per_widget]

checks:
  - { metric: widget_unfinished, max: 0, says: Every Widget becomes Ready. }
  - { metric: op_cpu, phase: rest, max: 0.5s, says: The operator is quiet at rest. }
