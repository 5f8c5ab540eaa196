# The CRDs of a typical hand-written operator, five to an API group. They show what a CRD costs whatever its schema.
kind: CrdProfile
namespaced: 1
groups:
  - { groups: 20, crds: 5 }
shapes:
  - { crds: 100, versions: 1, properties: 12, objects: 3, lists: 1, depth: 3, descriptions: 6, description-bytes: 400, columns: 1 }
