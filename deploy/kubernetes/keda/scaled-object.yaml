# Scales on lag, never on backlog: no number of workers drains a tenant faster than its limit.
#
# While no worker is ready (the store or sink is down, or the delay log is full) more workers would
# not help. The queries then return nothing, which is an error to KEDA, and the count stays.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: weir
spec:
  scaleTargetRef:
    name: weir
  minReplicaCount: 3
  # WEIR_SHARDS. A further worker would own no shard.
  maxReplicaCount: 16
  advanced:
    horizontalPodAutoscalerConfig:
      # Each change moves shards, which pauses their tenants for a moment.
      behavior:
        scaleUp:
          stabilizationWindowSeconds: 60
          policies:
            - {type: Pods, value: 2, periodSeconds: 60}
        scaleDown:
          stabilizationWindowSeconds: 600
          policies:
            - {type: Pods, value: 1, periodSeconds: 120}
  triggers:
    - name: inbox
      type: prometheus
      metricType: Value
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        ignoreNullValues: "false"
        threshold: "5"
        query: |
          max(weir_pool_lag_inbox_seconds{pool="default"})
          and max(weir_worker_ready{pool="default"}) == 1
    - name: slots
      type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        ignoreNullValues: "false"
        threshold: "5"
        query: |
          max(avg_over_time(weir_pool_lag_slots_tenants{pool="default"}[1m]))
          and max(weir_worker_ready{pool="default"}) == 1
    - name: source
      type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        ignoreNullValues: "false"
        threshold: "50000"
        query: |
          max(weir_pool_lag_source_messages{pool="default"})
          and max(weir_worker_ready{pool="default"}) == 1
