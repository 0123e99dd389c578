route:
  receiver: team
  group_by: [alertname, monitor]
  group_wait: 10s
  group_interval: 1m
  repeat_interval: 4h

receivers:
  # Until you add your webhook_configs, slack_configs or pagerduty_configs here, alerts only show in the web page.
  - name: team
