apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml
labels:
  - pairs:
      app.kubernetes.io/name: weir
    includeSelectors: true
images:
  - name: weir
    newName: registry.example.com/weir
    newTag: dev
# A change here renames the ConfigMap, and so replaces the workers one by one.
configMapGenerator:
  - name: weir
    literals:
      - WEIR_POOL=default
      - WEIR_NATS_URL=nats://nats:4222
      - WEIR_NATS_STREAM=JOBS
      - WEIR_DEFAULT_LIMIT=10/s
      - WEIR_SINK=https://api.example.com/jobs
      - WEIR_SHARDS=16
      - WEIR_DRAIN_TIMEOUT=10s
