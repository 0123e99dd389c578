# Alerts for latentwatch. Replicas export the same shared series, so those are combined with max, never with sum.
# The durations and thresholds were chosen by hand, so that a restart or a brief burst fires nothing.
groups:
  - name: latentwatch-drift
    rules:
      # The service has already weighed the evidence, so there is no `for`. A silence holds back a new alert. One
      # that has fired lasts until the incident is known to be over, through a silence or an outage.
      # Each open incident has its own alert. Its `severity` is "critical" or "warning".
      - alert: LatentwatchDrift
        expr: |
          (
            max by (job, monitor, incident, severity, kind) (latentwatch_incident_info)
            unless on (job, monitor, incident) latentwatch_incident_silenced == 1
          )
          or (
            max by (job, monitor, incident, severity, kind) (ALERTS{alertname="LatentwatchDrift", alertstate="firing"})
            and on (job, monitor, incident) latentwatch_incident_info
          )
          or (
            max by (job, monitor, incident, severity, kind) (ALERTS{alertname="LatentwatchDrift", alertstate="firing"})
            unless on (job) latentwatch_redis_up == 1
          )
        # Alertmanager passes text to Slack unescaped, where an angle bracket could make a mention. So the names of
        # columns are kept out of the labels, and are made harmless here. The look back covers an outage.
        annotations:
          summary: >-
            {{ $labels.severity | title }}:
            {{ with printf "last_over_time(latentwatch_incident_info{job=%q, monitor=%q, incident=%q}[6h])" $labels.job $labels.monitor $labels.incident | query -}}
            {{ . | first | label "summary" | reReplaceAll "<" "[" | reReplaceAll ">" "]" }}
            {{- else }}the traffic has changed{{ end }}
            ({{ $labels.monitor }})
          description: "The incident {{ $labels.incident }} is open on {{ $labels.monitor }}. The link shows what changed."
          link: >-
            {{ with printf "latentwatch_info{job=%q}" $labels.job | query -}}
            {{ . | first | label "url" }}/?monitor={{ $labels.monitor }}&incident={{ $labels.incident }}{{ end }}

  # Each of these alerts means that drift could go unnoticed, or that nobody would be notified.
  - name: latentwatch-health
    rules:
      - alert: LatentwatchMonitorSilent
        expr: max by (job, monitor) (latentwatch_stale) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }} has stopped judging windows. Check that its traffic is still being sent."

      - alert: LatentwatchMonitorNotStarted
        expr: |
          max by (job, monitor) (latentwatch_state{state="waiting"}) == 1
          or max by (job, monitor) (latentwatch_state{state="learning"}) == 1
          unless max by (job, monitor) (changes(latentwatch_rows_total[1h])) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }} has never judged a window."

      # The kinds that are left out need no alert, or have one of their own.
      - alert: LatentwatchMonitorDegraded
        expr: |
          max by (job, monitor, kind) (
            latentwatch_problem{kind!~"extra_columns|refused_requests|silent_feed|broken_reference|failed_update"}
          ) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }} has the problem {{ $labels.kind }}. See its status page for details."

      - alert: LatentwatchRequestsRefused
        expr: |
          max by (job, monitor) (rate(latentwatch_rejected_requests_total[10m]))
          > 0.01 * (
            max by (job, monitor) (rate(latentwatch_requests_total[10m]))
            or 0 * max by (job, monitor) (latentwatch_rejected_requests_total)
          )
        for: 15m  # This is longer than the range, so that one bad request does not fire the alert.
        labels: {severity: warning}
        annotations:
          summary: "More than 1% of the requests for {{ $labels.monitor }} are refused."

      - alert: LatentwatchRequestsTurnedAway
        expr: |
          sum by (job) (rate(latentwatch_unauthorized_requests_total[10m]))
          + sum by (job) (rate(latentwatch_unavailable_requests_total[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Requests keep being refused, because of their token or with status 503."

      - alert: LatentwatchBacklogGrowing
        expr: |
          max by (job, monitor) (min_over_time(latentwatch_backlog_windows[5m]))
          > max by (job, monitor) (min_over_time(latentwatch_backlog_windows[5m] offset 10m))
          and max by (job, monitor) (latentwatch_backlog_windows) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The windows of {{ $labels.monitor }} arrive faster than they are scored."

      - alert: LatentwatchSourceLagGrowing
        expr: |
          max by (job, monitor, source) (min_over_time(latentwatch_source_lag_messages[5m]))
          > 1000 + max by (job, monitor, source) (max_over_time(latentwatch_source_lag_messages[5m] offset 10m))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The messages of {{ $labels.source }} arrive faster than {{ $labels.monitor }} takes them."

      - alert: LatentwatchDeliveryFailing
        expr: |
          max by (job, receiver) (latentwatch_delivery_attempts) >= 3
          or max by (job, receiver) (latentwatch_receiver_up) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Messages to the receiver {{ $labels.receiver }} are not being delivered."

      - alert: LatentwatchDeliveryAbandoned
        expr: max by (job, receiver) (increase(latentwatch_deliveries_total{outcome="abandoned"}[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: "A message to the receiver {{ $labels.receiver }} could not be delivered and was dropped. Run `latentwatch notify test`."

      - alert: LatentwatchReferenceBroken
        expr: min by (job, monitor) (latentwatch_reference_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The reference of {{ $labels.monitor }} in the models folder cannot be used."

      - alert: LatentwatchRedisDown
        expr: min by (job) (latentwatch_redis_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "latentwatch cannot reach Redis, so it accepts no rows and judges no windows."

      - alert: LatentwatchRedisFull
        expr: max by (job) (latentwatch_redis_full) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Redis has reached maxmemory, so latentwatch refuses rows."

      - alert: LatentwatchDown
        expr: max by (job) (up{job=~".*latentwatch.*"}) == 0 or absent(latentwatch_redis_up) unless on () up{job=~".*latentwatch.*"}
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No replica of latentwatch can be scraped."
