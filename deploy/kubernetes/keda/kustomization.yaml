apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - scaled-object.yaml
patches:
  # Or each apply would undo the scaling.
  - target:
      kind: Deployment
      name: weir
    patch: |
      - op: remove
        path: /spec/replicas
