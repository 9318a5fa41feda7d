# Each runbook_url is relative to the project's root. If you publish the docs, put their address in its place.
groups:
  - name: tieredmem
    rules:
      # Every other rule falls silent when its target is down.
      - alert: TieredmemDown
        expr: up{job="tieredmem"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."
          runbook_url: docs/alerts.md#tieredmemdown

      # The threshold must stay well above flush_interval.
      - alert: TieredmemWritesStuck
        expr: tieredmem_oldest_pending_seconds > 10
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.cache }}: writes are not reaching the store, and a crash would lose them."
          runbook_url: docs/alerts.md#tieredmemwritesstuck

      # A third of the default max_staleness, beyond which reads fail.
      - alert: TieredmemFeedLagging
        expr: tieredmem_feed_lag_seconds > 10
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.cache }}: other processes' changes are not arriving."
          runbook_url: docs/alerts.md#tieredmemfeedlagging

      # An average, since every commit empties part of the buffer and one low reading would restart a `for`.
      - alert: TieredmemBufferFull
        expr: >
          avg_over_time(tieredmem_pending_bytes[5m])
          / ignoring (tier) (tieredmem_budget_bytes{tier="buffer"} > 0) > 0.8
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.cache }}: the write buffer is nearly full, so writers wait for the store."
          runbook_url: docs/alerts.md#tieredmembufferfull

      # `for` is longer than the window, so that one brief failure never fires.
      - alert: TieredmemErrors
        expr: rate(tieredmem_errors_total[2m]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.cache }}: {{ $labels.kind }} errors keep occurring."
          runbook_url: docs/alerts.md#tieredmemerrors

      - alert: TieredmemSlowCommits
        expr: histogram_quantile(0.99, rate(tieredmem_commit_seconds_bucket[5m])) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.cache }}: over 1% of commits take more than a second."
          runbook_url: docs/alerts.md#tieredmemslowcommits

      - alert: TieredmemLoadsFailing
        expr: rate(tieredmem_load_failures_total[5m]) / rate(tieredmem_loads_total[5m]) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.cache }}: over 10% of loader calls raise."
          runbook_url: docs/alerts.md#tieredmemloadsfailing

      # One gap is what a pause or a very large write costs. `increase` extrapolates, hence the half.
      - alert: TieredmemFeedGaps
        expr: increase(tieredmem_feed_gaps_total[15m]) > 2.5
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.cache }}: the tiers keep being emptied after falling behind the feed."
          runbook_url: docs/alerts.md#tieredmemfeedgaps

      - alert: TieredmemStoreOverBudget
        expr: tieredmem_store_excess_bytes > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.cache }}: entries that may not be evicted exceed disk_bytes."
          runbook_url: docs/alerts.md#tieredmemstoreoverbudget
