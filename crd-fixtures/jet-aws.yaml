# The shape of the 763 CRDs of crossplane-contrib/provider-jet-aws v0.4.0-preview, from `planebench crd-profile`.
kind: CrdProfile
namespaced: 0
groups:
  - { groups: 28, crds: 1 }
  - { groups: 25, crds: 2 }
  - { groups: 19, crds: 3 }
  - { groups: 17, crds: 4 }
  - { groups: 11, crds: 5 }
  - { groups: 7, crds: 6 }
  - { groups: 5, crds: 7 }
  - { groups: 6, crds: 8 }
  - { groups: 7, crds: 9 }
  - { groups: 3, crds: 10 }
  - { groups: 4, crds: 11 }
  - { groups: 2, crds: 12 }
  - { groups: 1, crds: 13 }
  - { groups: 1, crds: 14 }
  - { groups: 5, crds: 16 }
  - { groups: 1, crds: 23 }
  - { groups: 1, crds: 24 }
  - { groups: 1, crds: 65 }
shapes:
  - { crds: 191, versions: 1, properties: 26, objects: 8, lists: 1, depth: 3, descriptions: 21, description-bytes: 2212, columns: 4 }
  - { crds: 191, versions: 1, properties: 31, objects: 9, lists: 3, depth: 4, descriptions: 22, description-bytes: 2247, columns: 4 }
  - { crds: 190, versions: 1, properties: 37, objects: 10, lists: 4, depth: 4, descriptions: 23, description-bytes: 2321, columns: 4 }
  - { crds: 95, versions: 1, properties: 49, objects: 12, lists: 8, depth: 5, descriptions: 26, description-bytes: 2416, columns: 4 }
  - { crds: 48, versions: 1, properties: 63, objects: 14, lists: 11, depth: 4, descriptions: 28, description-bytes: 2542, columns: 4 }
  - { crds: 24, versions: 1, properties: 83, objects: 21, lists: 17, depth: 6, descriptions: 32, description-bytes: 2686, columns: 4 }
  - { crds: 12, versions: 1, properties: 110, objects: 28, lists: 26, depth: 6, descriptions: 33, description-bytes: 2782, columns: 4 }
  - { crds: 6, versions: 1, properties: 149, objects: 37, lists: 38, depth: 6, descriptions: 36, description-bytes: 2902, columns: 4 }
  - { crds: 3, versions: 1, properties: 188, objects: 58, lists: 56, depth: 8, descriptions: 24, description-bytes: 2287, columns: 4 }
  - { crds: 1, versions: 1, properties: 329, objects: 108, lists: 101, depth: 6, descriptions: 21, description-bytes: 2169, columns: 4 }
  - { crds: 1, versions: 1, properties: 1202, objects: 423, lists: 756, depth: 12, descriptions: 21, description-bytes: 2181, columns: 4 }
  - { crds: 1, versions: 1, properties: 5894, objects: 2078, lists: 3791, depth: 14, descriptions: 21, description-bytes: 2163, columns: 4 }
