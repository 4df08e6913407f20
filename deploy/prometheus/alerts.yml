# Backlog is work held on purpose, so its size and age raise no alert. Lag does.
#
# runbook_url is relative to the repository's root. Set the external label weir_docs to where you
# publish the repository, with a final slash, and it becomes a link.
groups:
  - name: weir
    rules:
      - alert: WeirNoWorkers
        expr: |
          max by (pool) (max_over_time(weir_worker_ready[1d])) unless max by (pool) (weir_worker_ready)
          or absent(weir_worker_ready)
        for: 2m
        labels:
          severity: page
        annotations:
          summary: "No worker of pool {{ $labels.pool }} answers scrapes"
          runbook_url: "{{ $externalLabels.weir_docs }}docs/runbooks.md#weirnoworkers"

      - alert: WeirPoolNotReady
        expr: max by (pool) (weir_worker_ready) == 0
        for: 3m
        labels:
          severity: page
        annotations:
          summary: "No worker of pool {{ $labels.pool }} is ready"
          runbook_url: "{{ $externalLabels.weir_docs }}docs/runbooks.md#weirpoolnotready"

      - alert: WeirShardStuck
        expr: count by (pool) (max by (pool, shard) (weir_pool_shard_stuck_seconds) > 60)
        for: 1m
        labels:
          severity: page
        annotations:
          summary: "Pool {{ $labels.pool }} has stuck shards: {{ $value }}"
          runbook_url: "{{ $externalLabels.weir_docs }}docs/runbooks.md#weirshardstuck"

      - alert: WeirSourceStuck
        expr: |
          max by (pool) (weir_pool_lag_source_messages) > 0
          and max by (pool) (rate(weir_pool_messages_received_total[2m]) + rate(weir_pool_messages_repeated_total[2m])) == 0
        for: 5m
        labels:
          severity: page
        annotations:
          summary: "Pool {{ $labels.pool }} reads nothing from a source that has messages"
          runbook_url: "{{ $externalLabels.weir_docs }}docs/runbooks.md#weirsourcestuck"

      - alert: WeirMessagesLost
        expr: |
          max by (pool) (max_over_time(weir_pool_messages_lost_total[30m]))
          - min by (pool) (min_over_time(weir_pool_messages_lost_total[30m])) > 0
        labels:
          severity: page
        annotations:
          summary: "Messages of pool {{ $labels.pool }} were removed from the broker: {{ $value }}"
          runbook_url: "{{ $externalLabels.weir_docs }}docs/runbooks.md#weirmessageslost"

      - alert: WeirWorkerNotReady
        expr: weir_worker_ready == 0 and on (pool) max by (pool) (weir_worker_ready) == 1
        for: 5m
        labels:
          severity: ticket
        annotations:
          summary: "Worker {{ $labels.instance }} of pool {{ $labels.pool }} is not ready"
          runbook_url: "{{ $externalLabels.weir_docs }}docs/runbooks.md#weirworkernotready"

      - alert: WeirLagging
        expr: |
          max by (pool) (weir_pool_lag_inbox_seconds) > 30
          or max by (pool) (weir_pool_lag_source_messages) > 1000 + 60 * max by (pool) (rate(weir_pool_messages_received_total[5m]))
        for: 10m
        labels:
          severity: ticket
        annotations:
          summary: "Pool {{ $labels.pool }} reads more slowly than messages arrive"
          runbook_url: "{{ $externalLabels.weir_docs }}docs/runbooks.md#weirlagging"

      - alert: WeirQuietTenantsSlow
        expr: histogram_quantile(0.99, sum by (pool, le) (rate(weir_worker_start_latency_seconds_bucket[5m]))) > 5
        for: 10m
        labels:
          severity: ticket
        annotations:
          summary: "Tenants of pool {{ $labels.pool }} wait although they are under their limit"
          runbook_url: "{{ $externalLabels.weir_docs }}docs/runbooks.md#weirquiettenantsslow"

      - alert: WeirSinkFailing
        expr: |
          sum by (pool) (rate(weir_worker_sends_total{outcome=~"busy|failed"}[5m]))
          / sum by (pool) (rate(weir_worker_sends_total[5m])) > 0.5
        for: 10m
        labels:
          severity: ticket
        annotations:
          summary: "Most sends of pool {{ $labels.pool }} fail"
          runbook_url: "{{ $externalLabels.weir_docs }}docs/runbooks.md#weirsinkfailing"

      - alert: WeirTenantsFailing
        expr: max by (pool) (weir_pool_failing_tenants) > 0
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: "Pool {{ $labels.pool }} has tenants whose messages are all refused: {{ $value }}"
          runbook_url: "{{ $externalLabels.weir_docs }}docs/runbooks.md#weirtenantsfailing"

      - alert: WeirDelayLogFilling
        expr: max by (pool) (weir_pool_backlog_bytes / weir_pool_backlog_max_bytes) > 0.8
        for: 5m
        labels:
          severity: ticket
        annotations:
          summary: "The delay log of pool {{ $labels.pool }} is over 80% full"
          runbook_url: "{{ $externalLabels.weir_docs }}docs/runbooks.md#weirdelaylogfilling"

      - alert: WeirDeadLetters
        expr: |
          max by (pool) (max_over_time(weir_pool_messages_dead_total[1h]))
          - min by (pool) (min_over_time(weir_pool_messages_dead_total[1h])) > 0
          and max by (pool) (weir_pool_dead_letters) > 0
        labels:
          severity: ticket
        annotations:
          summary: "Pool {{ $labels.pool }} has new dead letters"
          runbook_url: "{{ $externalLabels.weir_docs }}docs/runbooks.md#weirdeadletters"

      - alert: WeirMetricsStale
        expr: |
          max by (pool) (weir_worker_store_up) == 0
          or min by (pool) (weir_pool_lag_measurement_age_seconds) > 60
        for: 5m
        labels:
          severity: ticket
        annotations:
          summary: "The backlog or lag of pool {{ $labels.pool }} is unknown"
          runbook_url: "{{ $externalLabels.weir_docs }}docs/runbooks.md#weirmetricsstale"

      - alert: WeirNeedsALook
        expr: max by (pool) (weir_pool_verdict) > 0
        for: 1h
        labels:
          severity: ticket
        annotations:
          summary: "The verdict on pool {{ $labels.pool }} has not been green for an hour"
          runbook_url: "{{ $externalLabels.weir_docs }}docs/runbooks.md#weirneedsalook"

      - alert: WeirTooManyClasses
        expr: max by (pool, tenant) (weir_tenant_classes_crowded) == 1
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: "Tenant {{ $labels.tenant }} of pool {{ $labels.pool }} has too many classes"
          runbook_url: "{{ $externalLabels.weir_docs }}docs/runbooks.md#weirtoomanyclasses"

      - alert: WeirUpgradeUnfinished
        expr: count by (pool) (max by (pool, format) (weir_pool_format_workers) > 0) > 1
        for: 6h
        labels:
          severity: ticket
        annotations:
          summary: "The workers of pool {{ $labels.pool }} read different formats"
          runbook_url: "{{ $externalLabels.weir_docs }}docs/runbooks.md#weirupgradeunfinished"
