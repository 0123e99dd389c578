# Critical alerts go to the person on call, and warnings go to the team's channel.
route:
  receiver: team
  # Each incident is a group of its own, so it has its own messages and resolves by itself.
  group_by: [alertname, monitor, incident]
  group_wait: 10s
  group_interval: 1m
  repeat_interval: 24h
  routes:
    - matchers: ['severity="critical"']
      receiver: on-call
      repeat_interval: 4h

receivers:
  # Until you add your webhook_configs, slack_configs or pagerduty_configs to both, alerts only show in the web page.
  - name: team
  - name: on-call
