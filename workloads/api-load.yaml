name: api-load
description: Sends GETs, LISTs or creates, paced or unpaced, and times the answers.

params:
  kubernetes: 1.34.3
  verb: { default: get, one-of: [get, list, create] }
  kind: { default: ConfigMap, one-of: [ConfigMap, Pod] }
  requests: 10000
  rate: 500 # per second; 0 is a closed loop
  concurrency: 100
  encoding: { default: json, one-of: [json, protobuf] }
  objects: 10 # what a get goes round, and a list returns

cluster:
  kubernetes: "{{ kubernetes }}"

phases:
  - name: fill
    measure: false
    workloads:
      - objects:
          name: target
          count: "{{ 0 if verb == 'create' else objects }}"
          template: &object |
            apiVersion: v1
            kind: {{ kind }}
            {% if kind == 'Pod' %}
            spec:
              securityContext: { runAsNonRoot: true, seccompProfile: { type: RuntimeDefault } }
              containers:
                - name: pause
                  image: pause
                  securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
            {% else %}
            data: { key: value }
            {% endif %}
  - name: load
    timeout: "{{ 600 + requests // (rate if 0 < rate < 20 else 20) }}s"
    workloads:
      - requests:
          name: request
          count: "{{ requests }}"
          rate: "{{ rate }}"
          concurrency: "{{ concurrency }}"
          encoding: "{{ encoding }}"
          mix:
            - { verb: "{{ verb }}", of: target, template: *object }

metrics:
  apiserver_cpu_per_request: { title: apiserver CPU per request, of: apiserver_cpu, per: request_ok }
  harness_cpu_per_request: { title: harness CPU per request, of: harness_cpu, per: request_ok }

compare:
  metrics: [request_rate, request_latency_p50, request_latency_p99, apiserver_cpu_per_request]

checks:
  - { metric: request_failed, max: 0, says: No request fails. }
