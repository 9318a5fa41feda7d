rule_files:
  - alerts.yml

evaluation_interval: 1m

tests:
  - name: a restart and another job do not count
    interval: 1m
    input_series:
      - {series: 'up{job="tieredmem", instance="bad"}', values: 1 0x9}
      - {series: 'up{job="tieredmem", instance="restarted"}', values: 1 1 1 0 1x6}
      - {series: 'up{job="other", instance="other"}', values: 0x10}
    alert_rule_test:
      - {alertname: TieredmemDown, eval_time: 2m, exp_alerts: []}
      - alertname: TieredmemDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: tieredmem, instance: bad}
            exp_annotations:
              summary: "bad does not answer scrapes."
              runbook_url: docs/alerts.md#tieredmemdown

  - name: one slow commit does not count
    interval: 1m
    input_series:
      - {series: 'tieredmem_oldest_pending_seconds{cache="bad"}', values: 0 30+60x9}
      - {series: 'tieredmem_oldest_pending_seconds{cache="brief"}', values: 0 30 0x8}
      - {series: 'tieredmem_oldest_pending_seconds{cache="busy"}', values: 9x10}
    alert_rule_test:
      - {alertname: TieredmemWritesStuck, eval_time: 1m, exp_alerts: []}
      - alertname: TieredmemWritesStuck
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, cache: bad}
            exp_annotations:
              summary: "bad: writes are not reaching the store, and a crash would lose them."
              runbook_url: docs/alerts.md#tieredmemwritesstuck

  - name: one slow poll does not count
    interval: 1m
    input_series:
      - {series: 'tieredmem_feed_lag_seconds{cache="bad"}', values: 0 30+60x9}
      - {series: 'tieredmem_feed_lag_seconds{cache="brief"}', values: 0 30 0x8}
      - {series: 'tieredmem_feed_lag_seconds{cache="busy"}', values: 9x10}
    alert_rule_test:
      - {alertname: TieredmemFeedLagging, eval_time: 1m, exp_alerts: []}
      - alertname: TieredmemFeedLagging
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, cache: bad}
            exp_annotations:
              summary: "bad: other processes' changes are not arriving."
              runbook_url: docs/alerts.md#tieredmemfeedlagging

  - name: a dip does not hide it, and a closed memory does not count
    interval: 1m
    input_series:
      - {series: 'tieredmem_pending_bytes{cache="bad"}', values: 100 100 100 60 100x6}
      - {series: 'tieredmem_budget_bytes{cache="bad", tier="buffer"}', values: 100x10}
      - {series: 'tieredmem_budget_bytes{cache="bad", tier="l1"}', values: 1000x10}
      - {series: 'tieredmem_pending_bytes{cache="busy"}', values: 70x10}
      - {series: 'tieredmem_budget_bytes{cache="busy", tier="buffer"}', values: 100x10}
      - {series: 'tieredmem_pending_bytes{cache="closed"}', values: 100 0x9}
      - {series: 'tieredmem_budget_bytes{cache="closed", tier="buffer"}', values: 100 0x9}
    alert_rule_test:
      - {alertname: TieredmemBufferFull, eval_time: 4m, exp_alerts: []}
      - alertname: TieredmemBufferFull
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, cache: bad}
            exp_annotations:
              summary: "bad: the write buffer is nearly full, so writers wait for the store."
              runbook_url: docs/alerts.md#tieredmembufferfull

  - name: one burst and old errors do not count
    interval: 1m
    input_series:
      - {series: 'tieredmem_errors_total{cache="bad", kind="commit"}', values: 0+1x10}
      - {series: 'tieredmem_errors_total{cache="bad", kind="read"}', values: 7x10}
      - {series: 'tieredmem_errors_total{cache="brief", kind="commit"}', values: 0 50x9}
    alert_rule_test:
      - {alertname: TieredmemErrors, eval_time: 5m, exp_alerts: []}
      - alertname: TieredmemErrors
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, cache: bad, kind: commit}
            exp_annotations:
              summary: "bad: commit errors keep occurring."
              runbook_url: docs/alerts.md#tieredmemerrors

  - name: a rare slow commit and an idle memory do not count
    interval: 1m
    input_series:
      - {series: 'tieredmem_commit_seconds_bucket{cache="bad", le="1.0"}', values: 0+950x20}
      - {series: 'tieredmem_commit_seconds_bucket{cache="bad", le="2.5"}', values: 0+1000x20}
      - {series: 'tieredmem_commit_seconds_bucket{cache="bad", le="+Inf"}', values: 0+1000x20}
      - {series: 'tieredmem_commit_seconds_bucket{cache="rare", le="1.0"}', values: 0+995x20}
      - {series: 'tieredmem_commit_seconds_bucket{cache="rare", le="2.5"}', values: 0+1000x20}
      - {series: 'tieredmem_commit_seconds_bucket{cache="rare", le="+Inf"}', values: 0+1000x20}
      - {series: 'tieredmem_commit_seconds_bucket{cache="idle", le="1.0"}', values: 0x20}
      - {series: 'tieredmem_commit_seconds_bucket{cache="idle", le="2.5"}', values: 5x20}
      - {series: 'tieredmem_commit_seconds_bucket{cache="idle", le="+Inf"}', values: 5x20}
    alert_rule_test:
      - {alertname: TieredmemSlowCommits, eval_time: 10m, exp_alerts: []}
      - alertname: TieredmemSlowCommits
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, cache: bad}
            exp_annotations:
              summary: "bad: over 1% of commits take more than a second."
              runbook_url: docs/alerts.md#tieredmemslowcommits

  - name: a few failures and an idle loader do not count
    interval: 1m
    input_series:
      - {series: 'tieredmem_loads_total{cache="bad"}', values: 0+100x20}
      - {series: 'tieredmem_load_failures_total{cache="bad"}', values: 0+15x20}
      - {series: 'tieredmem_loads_total{cache="rare"}', values: 0+100x20}
      - {series: 'tieredmem_load_failures_total{cache="rare"}', values: 0+5x20}
      - {series: 'tieredmem_loads_total{cache="idle"}', values: 5x20}
      - {series: 'tieredmem_load_failures_total{cache="idle"}', values: 5x20}
    alert_rule_test:
      - {alertname: TieredmemLoadsFailing, eval_time: 10m, exp_alerts: []}
      - alertname: TieredmemLoadsFailing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, cache: bad}
            exp_annotations:
              summary: "bad: over 10% of loader calls raise."
              runbook_url: docs/alerts.md#tieredmemloadsfailing

  - name: two gaps do not count
    interval: 1m
    input_series:
      - {series: 'tieredmem_feed_gaps_total{cache="bad"}', values: 0x15 1 2 3x5}
      - {series: 'tieredmem_feed_gaps_total{cache="rare"}', values: 0x15 1 2x6}
    alert_rule_test:
      - {alertname: TieredmemFeedGaps, eval_time: 17m, exp_alerts: []}
      - alertname: TieredmemFeedGaps
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, cache: bad}
            exp_annotations:
              summary: "bad: the tiers keep being emptied after falling behind the feed."
              runbook_url: docs/alerts.md#tieredmemfeedgaps

  - name: a passing excess does not count
    interval: 1m
    input_series:
      - {series: 'tieredmem_store_excess_bytes{cache="bad"}', values: 4096x20}
      - {series: 'tieredmem_store_excess_bytes{cache="brief"}', values: 4096x10 0x9}
    alert_rule_test:
      - {alertname: TieredmemStoreOverBudget, eval_time: 14m, exp_alerts: []}
      - alertname: TieredmemStoreOverBudget
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, cache: bad}
            exp_annotations:
              summary: "bad: entries that may not be evicted exceed disk_bytes."
              runbook_url: docs/alerts.md#tieredmemstoreoverbudget
