# Prometheus alert rules for workers that are scraped at /ext/metrics. Tune the thresholds.
# A worker that surrenders exits, so also alert on `up == 0` and on restarts.
groups:
  - name: faust_ext
    rules:
      - alert: FaustExtKeysParked
        expr: sum by (app, agent) (faust_ext_parked_keys) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent }} has {{ $value }} parked keys. The status page says why."

      - alert: FaustExtRecordQuarantined
        expr: sum by (app, agent) (faust_ext_quarantined_records) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent }} has a record that ends workers. See `ext status`."

      - alert: FaustExtDependencyDown
        expr: max by (app, agent) (faust_ext_outage_seconds) > 300
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.agent }} has waited {{ $value | humanizeDuration }} for a dependency."

      - alert: FaustExtAgentLeftPaused
        expr: max by (app, agent) (faust_ext_agent_paused) > 0
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent }} has waited four hours for `ext resume`."

      - alert: FaustExtKeyLeftPaused
        expr: sum by (app, agent) (faust_ext_paused_keys) > 0
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: "Records of {{ $labels.agent }} have waited four hours for `ext resume-key`."

      # Keep this well under the topic's retention, which deletes unfinished records too.
      # The age falls while a replay of old records is catching up.
      - alert: FaustExtOldRecord
        expr: >
          max by (app, topic) (faust_ext_oldest_unfinished_seconds) > 6 * 3600
          and max by (app, topic) (delta(faust_ext_oldest_unfinished_seconds[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A record of {{ $labels.topic }} is unfinished after {{ $value | humanizeDuration }}."

      # A loss is often found at start-up, when the series begins above zero.
      - alert: FaustExtRecordsDeleted
        expr: >
          increase(faust_ext_deleted_records_total[1h]) > 0
          or (faust_ext_deleted_records_total > 0 unless faust_ext_deleted_records_total offset 1h)
        labels: {severity: critical}
        annotations:
          summary: "Kafka deleted records of {{ $labels.topic }} before they ran."

      # Records behind a stuck key are left out, since more workers would not run them.
      - alert: FaustExtFallingBehind
        expr: >
          sum by (app, topic) (faust_ext_runnable_records) > 10000
          and sum by (app, topic) (deriv(faust_ext_runnable_records[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.app }} runs the records of {{ $labels.topic }} slower than they come."

      - alert: FaustExtBacklogBehindStuckKeys
        expr: sum by (app, topic) (faust_ext_blocked_records) > 10000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} records of {{ $labels.topic }} are blocked. More workers will not help."

      - alert: FaustExtRecordsGivenUp
        expr: >
          sum by (app, agent, outcome)
          (increase(faust_ext_records_total{outcome=~"skipped|dead_lettered"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent }} has {{ $labels.outcome }} records."

      - alert: FaustExtSpillFilling
        expr: faust_ext_spill_bytes > 0.8 * faust_ext_spill_limit_bytes
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} stops fetching when its spill file is full."

      - alert: FaustExtSinkNotDelivering
        expr: >
          faust_ext_sink_buffered_records > 0
          and rate(faust_ext_sink_accepted_records_total[5m]) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The sink {{ $labels.sink }} accepts nothing from {{ $labels.instance }}."

      - alert: FaustExtNotReady
        expr: faust_ext_ready == 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is not in its group, or is still recovering tables."

      - alert: FaustExtDegraded
        expr: faust_ext_health{status="ok"} == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not well. `ext health --url` gives the reasons."
