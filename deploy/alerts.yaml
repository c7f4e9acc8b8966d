# Prometheus alert rules. Being throttled by your own limit is normal, and has no alert.
groups:
  - name: paceline
    rules:
      - alert: PacelineHalted
        expr: max by (pipeline) (paceline_waiting{reason="halted"}) == 1
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.pipeline }} has halted and needs a person: run worker status for the cause."
      - alert: PacelineStopped
        expr: max by (pipeline, reason) (paceline_waiting{reason=~"store|breaker|broker"}) == 1
        for: 10m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.pipeline }} has waited 10 minutes for: {{ $labels.reason }}."
      - alert: PacelineBacklogOutlivesRetention
        expr: max by (pipeline) (paceline_backlog_outlives_retention) == 1
        for: 15m
        labels: {severity: page}
        annotations:
          summary: "At this quota the broker will delete events of {{ $labels.pipeline }} before they are sent."
      - alert: PacelineDeadLetters
        expr: sum by (pipeline) (increase(paceline_events_total{outcome="dead"}[15m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.pipeline }} has new dead letters: run worker dlq list."
      - alert: PacelineLimitTooHigh
        expr: sum by (pipeline) (rate(paceline_calls_total{verdict="throttled"}[15m])) / sum by (pipeline) (rate(paceline_calls_total[15m])) > 0.02
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "The API refuses over 2% of the calls of {{ $labels.pipeline }}: lower the limit, or turn on adaptive."
      - alert: PacelineSlowDrain
        expr: max by (pipeline) (paceline_drain_seconds) > 21600
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: "The backlog of {{ $labels.pipeline }} needs over 6 hours."
