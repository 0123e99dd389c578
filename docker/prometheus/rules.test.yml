# promtool test rules rules.test.yml
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: drift fires once for two replicas, outlasts an outage and a silence, and resolves
    interval: 1m
    input_series:
      - {series: 'latentwatch_incident_info{job="lw", instance="a", monitor="churn", incident="a-7", severity="critical", kind="data", summary="<!channel> × 12"}', values: _ 1 stale _ 1 1 stale}
      - {series: 'latentwatch_incident_info{job="lw", instance="b", monitor="churn", incident="a-7", severity="critical", kind="data", summary="<!channel> × 12"}', values: _ 1 stale _ 1 1 stale}
      - {series: 'latentwatch_incident_silenced{job="lw", monitor="churn", incident="a-7"}', values: _ 0 stale _ 1 1 stale}
      - {series: 'latentwatch_redis_up{job="lw"}', values: 1 1 0 0 1 1 1}
      - {series: 'latentwatch_info{job="lw", url="http://localhost:8000"}', values: 1x6}
    alert_rule_test:
      - {alertname: LatentwatchDrift, eval_time: 0m}
      - alertname: LatentwatchDrift
        eval_time: 1m
        exp_alerts:
          - &broken
            exp_labels: {job: lw, monitor: churn, incident: a-7, severity: critical, kind: data}
            exp_annotations:
              summary: "Critical: [!channel] × 12 (churn)"
              description: The incident a-7 is open on churn. The link shows what changed.
              link: http://localhost:8000/?monitor=churn&incident=a-7
      - {alertname: LatentwatchDrift, eval_time: 3m, exp_alerts: [*broken]}
      - {alertname: LatentwatchDrift, eval_time: 5m, exp_alerts: [*broken]}
      - {alertname: LatentwatchDrift, eval_time: 6m}

  - name: a silence holds back its own incident until it ends, and removing the monitor resolves all
    interval: 1m
    input_series:
      - {series: 'latentwatch_incident_info{job="lw", monitor="churn", incident="a-7", severity="critical", kind="data", summary="<!channel> × 12"}', values: 1 1 1 stale}
      - {series: 'latentwatch_incident_silenced{job="lw", monitor="churn", incident="a-7"}', values: 1 1 0 stale}
      - {series: 'latentwatch_incident_info{job="lw", monitor="churn", incident="a-9", severity="critical", kind="data", summary="plan: stuck"}', values: 1 1 1 stale}
      - {series: 'latentwatch_incident_silenced{job="lw", monitor="churn", incident="a-9"}', values: 0 0 0 stale}
      - {series: 'latentwatch_redis_up{job="lw"}', values: 1x3}
      - {series: 'latentwatch_info{job="lw", url="http://localhost:8000"}', values: 1x3}
    alert_rule_test:
      - alertname: LatentwatchDrift
        eval_time: 1m
        exp_alerts:
          - &stuck
            exp_labels: {job: lw, monitor: churn, incident: a-9, severity: critical, kind: data}
            exp_annotations:
              summary: "Critical: plan: stuck (churn)"
              description: The incident a-9 is open on churn. The link shows what changed.
              link: http://localhost:8000/?monitor=churn&incident=a-9
      - {alertname: LatentwatchDrift, eval_time: 2m, exp_alerts: [*broken, *stuck]}
      - {alertname: LatentwatchDrift, eval_time: 3m}

  - name: each incident has its own alert, and each resolves by itself
    interval: 1m
    input_series:
      - {series: 'latentwatch_incident_info{job="lw", monitor="churn", incident="a-3", severity="warning", kind="data", summary="age: mean 41 → 44"}', values: 1 1 stale}
      - {series: 'latentwatch_incident_info{job="lw", monitor="churn", incident="a-7", severity="critical", kind="data", summary="<!channel> × 12"}', values: _ 1 1 stale}
      - {series: 'latentwatch_incident_info{job="lw", monitor="churn", incident="a-9", severity="critical", kind="data", summary="plan: stuck"}', values: _ 1 stale}
      - {series: 'latentwatch_redis_up{job="lw"}', values: 1x3}
      - {series: 'latentwatch_info{job="lw", url="http://localhost:8000"}', values: 1x3}
    alert_rule_test:
      - alertname: LatentwatchDrift
        eval_time: 0m
        exp_alerts:
          - &creeping
            exp_labels: {job: lw, monitor: churn, incident: a-3, severity: warning, kind: data}
            exp_annotations:
              summary: "Warning: age: mean 41 → 44 (churn)"
              description: The incident a-3 is open on churn. The link shows what changed.
              link: http://localhost:8000/?monitor=churn&incident=a-3
      - {alertname: LatentwatchDrift, eval_time: 1m, exp_alerts: [*creeping, *broken, *stuck]}
      - {alertname: LatentwatchDrift, eval_time: 2m, exp_alerts: [*broken]}
      - {alertname: LatentwatchDrift, eval_time: 3m}

  - name: monitors that are not judging reliably
    interval: 1m
    input_series:
      - {series: 'latentwatch_stale{job="lw", monitor="churn"}', values: 1x70}
      - {series: 'latentwatch_stale{job="lw", monitor="busy"}', values: 0x70}
      - {series: 'latentwatch_state{job="lw", monitor="churn", state="waiting"}', values: 1x70}
      - {series: 'latentwatch_state{job="lw", monitor="busy", state="learning"}', values: 1x70}
      - {series: 'latentwatch_rows_total{job="lw", monitor="busy"}', values: 0+5x70}
      - {series: 'latentwatch_state{job="lw", monitor="unfed", state="learning"}', values: 1x70}
      - {series: 'latentwatch_rows_total{job="lw", monitor="unfed"}', values: 5x70}
      - {series: 'latentwatch_problem{job="lw", monitor="churn", kind="no_scorer"}', values: 1x70}
      - {series: 'latentwatch_problem{job="lw", monitor="churn", kind="extra_columns"}', values: 1x70}
      - {series: 'latentwatch_problem{job="lw", monitor="churn", kind="silent_feed"}', values: 1x70}
      - {series: 'latentwatch_problem{job="lw", monitor="churn", kind="failed_update"}', values: 1x70}
      - {series: 'latentwatch_reference_up{job="lw", instance="a", monitor="churn"}', values: 0x70}
      - {series: 'latentwatch_reference_up{job="lw", instance="b", monitor="churn"}', values: 1x70}
    alert_rule_test:
      - {alertname: LatentwatchMonitorSilent, eval_time: 4m}
      - alertname: LatentwatchMonitorSilent
        eval_time: 5m
        exp_alerts:
          - exp_labels: &churn_warning {job: lw, monitor: churn, severity: warning}
            exp_annotations: {summary: "churn has stopped judging windows. Check that its traffic is still being sent."}
      - {alertname: LatentwatchMonitorNotStarted, eval_time: 59m}
      - alertname: LatentwatchMonitorNotStarted
        eval_time: 60m
        exp_alerts:
          - {exp_labels: *churn_warning, exp_annotations: {summary: churn has never judged a window.}}
          - exp_labels: {job: lw, monitor: unfed, severity: warning}
            exp_annotations: {summary: unfed has never judged a window.}
      - alertname: LatentwatchMonitorDegraded
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: lw, monitor: churn, kind: no_scorer, severity: warning}
            exp_annotations: {summary: churn has the problem no_scorer. See its status page for details.}
      - alertname: LatentwatchReferenceBroken
        eval_time: 5m
        exp_alerts:
          - exp_labels: *churn_warning
            exp_annotations: {summary: The reference of churn in the models folder cannot be used.}

  - name: refusals fire when they last and are a real share, also for names that are no monitor
    interval: 1m
    input_series:
      - {series: 'latentwatch_rejected_requests_total{job="lw", monitor="churn"}', values: 0+5x30}
      - {series: 'latentwatch_requests_total{job="lw", monitor="churn"}', values: 0+100x30}
      - {series: 'latentwatch_rejected_requests_total{job="lw", monitor="busy"}', values: 0+5x30}
      - {series: 'latentwatch_requests_total{job="lw", monitor="busy"}', values: 0+10000x30}
      - {series: 'latentwatch_rejected_requests_total{job="lw", monitor="once"}', values: 0 1x29}
      - {series: 'latentwatch_rejected_requests_total{job="lw", monitor="(unknown)"}', values: 0+1x30}
      - {series: 'latentwatch_unauthorized_requests_total{job="lw"}', values: 0+1x30}
      - {series: 'latentwatch_unavailable_requests_total{job="lw"}', values: 0x30}
    alert_rule_test:
      - {alertname: LatentwatchRequestsRefused, eval_time: 10m}
      - alertname: LatentwatchRequestsRefused
        eval_time: 16m
        exp_alerts:
          - exp_labels: *churn_warning
            exp_annotations: {summary: More than 1% of the requests for churn are refused.}
          - exp_labels: {job: lw, monitor: (unknown), severity: warning}
            exp_annotations: {summary: More than 1% of the requests for (unknown) are refused.}
      - alertname: LatentwatchRequestsTurnedAway
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: lw, severity: warning}
            exp_annotations: {summary: "Requests keep being refused, because of their token or with status 503."}

  - name: a backlog fires while it grows, and not while it drains
    interval: 1m
    input_series:
      - {series: 'latentwatch_backlog_windows{job="lw", monitor="churn"}', values: 0+5x40}
      - {series: 'latentwatch_backlog_windows{job="lw", monitor="draining"}', values: 900-10x40}
      - {series: 'latentwatch_backlog_windows{job="lw", monitor="burst"}', values: 0x20 500 300 100 0x16}
    alert_rule_test:
      - alertname: LatentwatchBacklogGrowing
        eval_time: 23m
        exp_alerts:
          - exp_labels: *churn_warning
            exp_annotations: {summary: The windows of churn arrive faster than they are scored.}

  - name: the lag of a source fires while it grows, and not while it is steady or shrinks
    interval: 1m
    input_series:
      - {series: 'latentwatch_source_lag_messages{job="lw", monitor="churn", source="inference"}', values: 0+500x40}
      - {series: 'latentwatch_source_lag_messages{job="lw", monitor="busy", source="a"}', values: 50000+1x40}
      - {series: 'latentwatch_source_lag_messages{job="lw", monitor="draining", source="a"}', values: 90000-900x40}
    alert_rule_test:
      - alertname: LatentwatchSourceLagGrowing
        eval_time: 23m
        exp_alerts:
          - exp_labels: {job: lw, monitor: churn, source: inference, severity: warning}
            exp_annotations: {summary: The messages of inference arrive faster than churn takes them.}

  - name: delivery
    interval: 1m
    input_series:
      - {series: 'latentwatch_delivery_attempts{job="lw", monitor="churn", receiver="slack"}', values: 3+1x10}
      - {series: 'latentwatch_delivery_attempts{job="lw", monitor="churn", receiver="blip"}', values: 0 4 0x8}
      - {series: 'latentwatch_receiver_up{job="lw", receiver="gone"}', values: 0x10}
      - {series: 'latentwatch_deliveries_total{job="lw", monitor="churn", receiver="slack", outcome="abandoned"}', values: 0x6 1x3}
    alert_rule_test:
      - alertname: LatentwatchDeliveryFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: &slack {job: lw, receiver: slack, severity: critical}
            exp_annotations: {summary: Messages to the receiver slack are not being delivered.}
          - exp_labels: {job: lw, receiver: gone, severity: critical}
            exp_annotations: {summary: Messages to the receiver gone are not being delivered.}
      - {alertname: LatentwatchDeliveryAbandoned, eval_time: 6m}
      - alertname: LatentwatchDeliveryAbandoned
        eval_time: 8m
        exp_alerts:
          - exp_labels: *slack
            exp_annotations: {summary: "A message to the receiver slack could not be delivered and was dropped. Run `latentwatch notify test`."}

  - name: Redis is down, then full, and then the replicas go one by one
    interval: 1m
    input_series:
      - {series: 'latentwatch_redis_up{job="latentwatch"}', values: 0 0 0 1x6 stale}
      - {series: 'latentwatch_redis_full{job="latentwatch"}', values: _ _ _ 1 1 1 0 0 0 0 stale}
      - {series: 'up{job="latentwatch", instance="a"}', values: 1x5 0x9}
      - {series: 'up{job="latentwatch", instance="b"}', values: 1x9 0x5}
    alert_rule_test:
      - alertname: LatentwatchRedisDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: &critical {job: latentwatch, severity: critical}
            exp_annotations: {summary: "latentwatch cannot reach Redis, so it accepts no rows and judges no windows."}
      - {alertname: LatentwatchRedisDown, eval_time: 3m}
      - alertname: LatentwatchRedisFull
        eval_time: 5m
        exp_alerts:
          - exp_labels: *critical
            exp_annotations: {summary: "Redis has reached maxmemory, so latentwatch refuses rows."}
      - {alertname: LatentwatchDown, eval_time: 9m}
      - alertname: LatentwatchDown
        eval_time: 12m
        exp_alerts: [{exp_labels: *critical, exp_annotations: &down {summary: No replica of latentwatch can be scraped.}}]

  - name: nothing is scraped at all
    interval: 1m
    alert_rule_test:
      - alertname: LatentwatchDown
        eval_time: 2m
        exp_alerts: [{exp_labels: {severity: critical}, exp_annotations: *down}]
