# What the operator would ship. Its webhooks name a Service, as they would on a real cluster.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: widgets.example.planebench.dev }
spec:
  group: example.planebench.dev
  names: { kind: Widget, plural: widgets }
  scope: Namespaced
  conversion:
    strategy: Webhook
    webhook:
      conversionReviewVersions: [v1]
      clientConfig: { service: { namespace: widget-system, name: widget-operator, path: /convert } }
  versions:
    - name: v1
      served: true
      storage: true
      subresources: { status: {} }
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec: { type: object, required: [size], properties: { size: { type: integer, minimum: 0 } } }
            status: { type: object, x-kubernetes-preserve-unknown-fields: true }
    - name: v1beta1
      served: true
      storage: false
      subresources: { status: {} }
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec: { type: object, required: [count], properties: { count: { type: integer, minimum: 0 } } }
            status: { type: object, x-kubernetes-preserve-unknown-fields: true }
---
apiVersion: v1
kind: ServiceAccount
metadata: { name: widget-operator, namespace: widget-system }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: widget-operator }
rules:
  - { apiGroups: [example.planebench.dev], resources: [widgets], verbs: [list, watch] }
  - { apiGroups: [example.planebench.dev], resources: [widgets/status], verbs: [patch] }
  - { apiGroups: [""], resources: [configmaps], verbs: [list, watch, create, patch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: widget-operator }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: widget-operator }
subjects: [{ kind: ServiceAccount, name: widget-operator, namespace: widget-system }]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: { name: widget-operator }
webhooks:
  - name: widgets.example.planebench.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig: { service: { namespace: widget-system, name: widget-operator, path: /validate } }
    rules:
      - { apiGroups: [example.planebench.dev], apiVersions: [v1], resources: [widgets], operations: [CREATE, UPDATE] }
