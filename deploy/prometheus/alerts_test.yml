# promtool test rules deploy/prometheus/alerts_test.yml
#
# Each test lists every alert that fires, so one that should not is caught too.
rule_files:
  - alerts.yml
evaluation_interval: 1m

tests:
  - name: a throttled tenant pages nobody, however deep and old its backlog
    interval: 1m
    input_series:
      - {series: 'weir_worker_ready{pool="p", instance="a"}', values: 1x60}
      - {series: 'weir_worker_store_up{pool="p", instance="a"}', values: 1x60}
      - {series: 'weir_worker_sends_total{pool="p", instance="a", outcome="delivered"}', values: 0+6000x60}
      - {series: 'weir_worker_sends_total{pool="p", instance="a", outcome="busy"}', values: 0+10x60}
      - {series: 'weir_worker_start_latency_seconds_bucket{pool="p", instance="a", le="0.01"}', values: 0+600x60}
      - {series: 'weir_worker_start_latency_seconds_bucket{pool="p", instance="a", le="+Inf"}', values: 0+600x60}
      - {series: 'weir_pool_messages_received_total{pool="p", instance="a"}', values: 0+300000x60}
      - {series: 'weir_pool_messages_repeated_total{pool="p", instance="a"}', values: 0x60}
      - {series: 'weir_pool_messages_delivered_total{pool="p", instance="a"}', values: 0+6000x60}
      - {series: 'weir_pool_messages_lost_total{pool="p", instance="a"}', values: 0x60}
      - {series: 'weir_pool_messages_dead_total{pool="p", instance="a"}', values: 0x60}
      - {series: 'weir_pool_dead_letters{pool="p", instance="a"}', values: 0x60}
      - {series: 'weir_pool_backlog_messages{pool="p", instance="a"}', values: 0+294000x60}
      - {series: 'weir_pool_backlog_oldest_seconds{pool="p", instance="a"}', values: 0+59x60}
      - {series: 'weir_pool_backlog_bytes{pool="p", instance="a"}', values: 0+100000000x60}
      - {series: 'weir_pool_backlog_max_bytes{pool="p", instance="a"}', values: 10737418240x60}
      - {series: 'weir_pool_lag_source_messages{pool="p", instance="a"}', values: 2000x60}
      - {series: 'weir_pool_lag_inbox_seconds{pool="p", instance="a"}', values: 0.3x60}
      - {series: 'weir_pool_lag_measurement_age_seconds{pool="p", instance="a"}', values: 2x60}
      - {series: 'weir_pool_shard_stuck_seconds{pool="p", instance="a", shard="0"}', values: 0x60}
      - {series: 'weir_tenant_backlog_messages{pool="p", instance="a", tenant="noisy"}', values: 0+294000x60}
      - {series: 'weir_tenant_eta_seconds{pool="p", instance="a", tenant="noisy"}', values: 0+2940x60}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS[1h])', eval_time: 1h, exp_samples: []}

  - name: a stuck shard pages once, however many workers report it
    interval: 1m
    external_labels: {weir_docs: 'https://git.example.com/weir/'}
    input_series:
      - {series: 'weir_worker_ready{pool="p", instance="a"}', values: 1x10}
      - {series: 'weir_pool_shard_stuck_seconds{pool="p", instance="a", shard="0"}', values: 0x10}
      - {series: 'weir_pool_shard_stuck_seconds{pool="p", instance="a", shard="7"}', values: 0+60x6 0x3}
      - {series: 'weir_pool_shard_stuck_seconds{pool="p", instance="b", shard="7"}', values: 0+60x6 0x3}
    alert_rule_test:
      - {alertname: WeirShardStuck, eval_time: 2m, exp_alerts: []}
      - alertname: WeirShardStuck
        eval_time: 3m
        exp_alerts:
          - exp_labels: {pool: p, severity: page}
            exp_annotations:
              summary: 'Pool p has stuck shards: 1'
              runbook_url: https://git.example.com/weir/docs/runbooks.md#weirshardstuck
      - {alertname: WeirShardStuck, eval_time: 7m, exp_alerts: []}
    promql_expr_test:
      - expr: &firing count by (alertname, pool, severity) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="WeirShardStuck", pool="p", severity="page"}', value: 1}

  - name: a crash and its replacement raise nothing, nor do old losses and dead letters
    interval: 1m
    input_series:
      - {series: 'weir_worker_ready{pool="p", instance="old"}', values: 1x5 stale}
      - {series: 'weir_worker_ready{pool="p", instance="new"}', values: _x7 0 1x20}
      - {series: 'weir_pool_shard_stuck_seconds{pool="p", instance="new", shard="0"}', values: _x7 15 0x20}
      - {series: 'weir_pool_messages_lost_total{pool="p", instance="old"}', values: 3x5 stale}
      - {series: 'weir_pool_messages_lost_total{pool="p", instance="new"}', values: _x7 3x21}
      - {series: 'weir_pool_messages_dead_total{pool="p", instance="new"}', values: _x7 9x21}
      - {series: 'weir_pool_dead_letters{pool="p", instance="new"}', values: _x7 9x21}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[25m])', eval_time: 25m, exp_samples: []}

  - name: each other cause raises its own alert, in a pool named after it
    interval: 1m
    input_series:
      - {series: 'weir_worker_ready{pool="gone", instance="a"}', values: 1x5 stale}
      - {series: 'weir_worker_ready{pool="down", instance="a"}', values: 0x20}
      - {series: 'weir_worker_ready{pool="down", instance="b"}', values: 0x20}
      - {series: 'weir_worker_ready{pool="one-down", instance="a"}', values: 0x20}
      - {series: 'weir_worker_ready{pool="one-down", instance="b"}', values: 1x20}
      - {series: 'weir_pool_lag_source_messages{pool="unread"}', values: 40x20}
      - {series: 'weir_pool_messages_received_total{pool="unread"}', values: 500x20}
      - {series: 'weir_pool_messages_repeated_total{pool="unread"}', values: 0x20}
      - {series: 'weir_pool_messages_lost_total{pool="lost", instance="old"}', values: 0x5 stale}
      - {series: 'weir_pool_messages_lost_total{pool="lost", instance="new"}', values: _x7 2x13}
      - {series: 'weir_pool_lag_inbox_seconds{pool="slow-inbox"}', values: 45x20}
      - {series: 'weir_pool_lag_source_messages{pool="slow-source"}', values: 100000+1000x20}
      - {series: 'weir_pool_messages_received_total{pool="slow-source"}', values: 0+6000x20}
      - {series: 'weir_worker_start_latency_seconds_bucket{pool="late", le="5"}', values: 0+90x20}
      - {series: 'weir_worker_start_latency_seconds_bucket{pool="late", le="10"}', values: 0+100x20}
      - {series: 'weir_worker_start_latency_seconds_bucket{pool="late", le="+Inf"}', values: 0+100x20}
      - {series: 'weir_worker_sends_total{pool="failing", outcome="delivered"}', values: 0+10x20}
      - {series: 'weir_worker_sends_total{pool="failing", outcome="failed"}', values: 0+20x20}
      - {series: 'weir_pool_failing_tenants{pool="refused"}', values: 3x20}
      - {series: 'weir_pool_failing_tenants{pool="mended"}', values: 1x9 0 1x9}
      - {series: 'weir_pool_backlog_bytes{pool="filling"}', values: 81x20}
      - {series: 'weir_pool_backlog_max_bytes{pool="filling"}', values: 100x20}
      - {series: 'weir_pool_messages_dead_total{pool="dead"}', values: 0x10 1x9}
      - {series: 'weir_pool_dead_letters{pool="dead"}', values: 0x10 1x9}
      - {series: 'weir_worker_store_up{pool="no-store"}', values: 0x20}
      - {series: 'weir_pool_lag_measurement_age_seconds{pool="no-lag"}', values: 0+60x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="WeirNoWorkers", pool="gone", severity="page"}', value: 1}
          - {labels: '{alertname="WeirPoolNotReady", pool="down", severity="page"}', value: 1}
          - {labels: '{alertname="WeirSourceStuck", pool="unread", severity="page"}', value: 1}
          - {labels: '{alertname="WeirMessagesLost", pool="lost", severity="page"}', value: 1}
          - {labels: '{alertname="WeirWorkerNotReady", pool="one-down", severity="ticket"}', value: 1}
          - {labels: '{alertname="WeirLagging", pool="slow-inbox", severity="ticket"}', value: 1}
          - {labels: '{alertname="WeirLagging", pool="slow-source", severity="ticket"}', value: 1}
          - {labels: '{alertname="WeirQuietTenantsSlow", pool="late", severity="ticket"}', value: 1}
          - {labels: '{alertname="WeirSinkFailing", pool="failing", severity="ticket"}', value: 1}
          - {labels: '{alertname="WeirTenantsFailing", pool="refused", severity="ticket"}', value: 1}
          - {labels: '{alertname="WeirDelayLogFilling", pool="filling", severity="ticket"}', value: 1}
          - {labels: '{alertname="WeirDeadLetters", pool="dead", severity="ticket"}', value: 1}
          - {labels: '{alertname="WeirMetricsStale", pool="no-store", severity="ticket"}', value: 1}
          - {labels: '{alertname="WeirMetricsStale", pool="no-lag", severity="ticket"}', value: 1}

  - name: a Prometheus that has never seen a worker pages
    interval: 1m
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="WeirNoWorkers", severity="page"}', value: 1}

  - name: what lasts for long raises a ticket, and what passes does not
    interval: 1m
    input_series:
      - {series: 'weir_worker_ready{pool="p", instance="a"}', values: 1x400}
      - {series: 'weir_pool_verdict{pool="stays", instance="a"}', values: 1x400}
      - {series: 'weir_pool_verdict{pool="passes", instance="a"}', values: 0x340 1x59}
      - {series: 'weir_tenant_classes_crowded{pool="stays", instance="a", tenant="acme"}', values: 1x400}
      - {series: 'weir_tenant_classes_crowded{pool="passes", instance="a", tenant="acme"}', values: 0x360 1x39}
      - {series: 'weir_pool_format_workers{pool="stays", instance="a", format="1"}', values: 1x400}
      - {series: 'weir_pool_format_workers{pool="stays", instance="a", format="2"}', values: 2x400}
      - {series: 'weir_pool_format_workers{pool="passes", instance="a", format="1"}', values: 1x60 stale}
      - {series: 'weir_pool_format_workers{pool="passes", instance="a", format="2"}', values: 2x400}
    promql_expr_test:
      - expr: *firing
        eval_time: 370m
        exp_samples:
          - {labels: '{alertname="WeirNeedsALook", pool="stays", severity="ticket"}', value: 1}
          - {labels: '{alertname="WeirTooManyClasses", pool="stays", severity="ticket"}', value: 1}
          - {labels: '{alertname="WeirUpgradeUnfinished", pool="stays", severity="ticket"}', value: 1}
