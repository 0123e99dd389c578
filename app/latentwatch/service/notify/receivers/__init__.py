"""List the types of receiver. To add one, write a module like `slack.py`, and add a line to `RECEIVER_TYPES`."""

from latentwatch.service.notify.receivers import base, pagerduty, slack, webhook

RECEIVER_TYPES: dict[str, type[base.ReceiverProtocol]] = {
    "webhook": webhook.StandardWebhook,
    "slack": slack.Slack,
    "pagerduty": pagerduty.PagerDuty,
}
