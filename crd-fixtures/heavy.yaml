# A demanding provider: large and fully described schemas, CEL rules, several served versions and both scopes.
kind: CrdProfile
namespaced: 0.5
groups:
  - { groups: 10, crds: 2 }
  - { groups: 8, crds: 6 }
  - { groups: 2, crds: 16 }
shapes:
  - { crds: 50, versions: 2, properties: 90, objects: 22, lists: 10, depth: 5, descriptions: 85, description-bytes: 11000, rules: 2, columns: 4 }
  - { crds: 35, versions: 2, properties: 180, objects: 45, lists: 22, depth: 6, descriptions: 170, description-bytes: 23000, rules: 4, columns: 4 }
  - { crds: 13, versions: 3, properties: 400, objects: 100, lists: 50, depth: 8, descriptions: 380, description-bytes: 52000, rules: 10, columns: 4 }
  - { crds: 2, versions: 2, properties: 1600, objects: 400, lists: 200, depth: 11, descriptions: 1500, description-bytes: 210000, rules: 30, columns: 4 }
