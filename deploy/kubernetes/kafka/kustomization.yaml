apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  # Or ../keda, to scale on lag.
  - ../base
# This replaces the base's settings. Put WEIR_KAFKA_USER and WEIR_KAFKA_PASSWORD in the secret.
configMapGenerator:
  - name: weir
    behavior: replace
    literals:
      - WEIR_POOL=default
      - WEIR_SOURCE=kafka
      - WEIR_KAFKA_BROKERS=kafka-bootstrap:9093
      - WEIR_KAFKA_TLS=true
      - WEIR_KAFKA_SASL=scram-sha-512
      - WEIR_KAFKA_TOPICS=jobs
      - WEIR_TENANT_FROM=key
      - WEIR_DEFAULT_LIMIT=10/s
      - WEIR_SINK=https://api.example.com/jobs
      - WEIR_SHARDS=16
      - WEIR_DRAIN_TIMEOUT=10s
