"""Durable notifications as signed JSON or for Slack, PagerDuty or Alertmanager. Used by `webhook` and `triage`."""

from exporters.notifications.notices import IncidentChanged
from exporters.notifications.options import WebhookOptions

# `validate` imports this package for its options, and must not load SQLite, aiohttp or the metrics library.
lazy from exporters.notifications.notifier import Notifier

__all__ = ["IncidentChanged", "Notifier", "WebhookOptions"]
