"""The options of the `webhook` exporter, and of `notify` in the `triage` exporter."""

import base64
import re
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import SplitResult, quote

from collector.options import ConfigError, Duration, Secret
from collector.records import Severity, Status, Verdict
from exporters.support.network import NetworkOptions, parse_url

Format = Literal["json", "slack", "pagerduty", "alertmanager"]

DEFAULT_MIN_SEVERITY: dict[Format, Severity] = {
    "json": "low",
    "slack": "medium",
    "pagerduty": "high",
    "alertmanager": "medium",
}
PAGERDUTY_ENDPOINT = "https://events.pagerduty.com/v2/enqueue"
ALERTMANAGER_PATH = "/api/v2/alerts"
PLACEHOLDER_PATTERN = re.compile(r"\{(\w+)\}")
PLACEHOLDER_NAMES = ("trace_id", "run_id", "span_id", "agent", "service", "environment")
LABEL_NAME_PATTERN = re.compile(r"[a-zA-Z_][a-zA-Z0-9_]*")


@dataclass(frozen=True, kw_only=True)
class WebhookOptions(NetworkOptions):
    endpoint: Secret | None = None
    """A secret, because a Slack URL contains the credential. Only `pagerduty` has a default."""
    format: Format = "json"
    secret: Secret | None = None
    """Signs requests per Standard Webhooks."""
    routing_key: Secret | None = None
    """PagerDuty's integration key."""
    labels: dict[str, str] = field(default_factory=dict)
    """Added to each Alertmanager alert, for its routing."""
    min_severity: Severity | None = None
    detectors: tuple[str, ...] | None = None
    """Post only the findings of these detectors. None selects all."""
    runs: tuple[Literal[Status, Verdict], ...] = ()
    """Runs with these statuses or verdicts are posted too. `failed` is the status."""
    include_messages: bool = False
    """Include error messages in posted runs."""
    trace_url: str | None = None
    group_wait: Duration = Duration(5.0)
    """The delay between a group's first notice and its message, during which further notices are batched."""
    group_interval: Duration = Duration(300.0)
    """The minimum interval between two messages for one agent and detector. Does not apply to `json`."""
    timeout: Duration = Duration(15.0)
    required: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.get_url()
        self.decode_signing_key()
        if self.format == "pagerduty" and not (self.routing_key and self.routing_key.value.strip()):
            raise ConfigError("routing_key", "is required for pagerduty: an Events API v2 integration key")
        if self.routing_key and self.format != "pagerduty":
            raise ConfigError("routing_key", f"requires format: pagerduty, got {self.format}")
        if self.labels and self.format != "alertmanager":
            raise ConfigError("labels", f"requires format: alertmanager, got {self.format}")
        for name in self.labels:
            if not LABEL_NAME_PATTERN.fullmatch(name):
                raise ConfigError(("labels", name), f"a label name must match {LABEL_NAME_PATTERN.pattern}")
        if self.trace_url is not None:
            parse_url("trace_url", self.trace_url)
            for name in PLACEHOLDER_PATTERN.findall(self.trace_url):
                if name not in PLACEHOLDER_NAMES:
                    supported = ", ".join(PLACEHOLDER_NAMES)
                    raise ConfigError("trace_url", f"unknown placeholder {{{name}}}; supported: {supported}")

    @property
    def grouped(self) -> bool:
        """Whether notices are aggregated into counts, as in every human-readable format."""
        return self.format != "json"

    @property
    def is_chat(self) -> bool:
        """Whether a message stands alone, as opposed to updating an alert that can be resolved."""
        return self.format == "slack"

    @property
    def effective_min_severity(self) -> Severity:
        return self.min_severity or DEFAULT_MIN_SEVERITY[self.format]

    def get_url(self) -> SplitResult:
        if self.endpoint is None and self.format != "pagerduty":
            raise ConfigError("endpoint", "is required: the URL to post to")
        endpoint = self.endpoint.value if self.endpoint else PAGERDUTY_ENDPOINT
        url = parse_url("endpoint", endpoint, headers=self.get_header_values())
        if self.format == "alertmanager":
            return url._replace(path=url.path.rstrip("/").removesuffix(ALERTMANAGER_PATH) + ALERTMANAGER_PATH)
        return url

    def get_destination(self) -> str:
        return f"{self.get_url().geturl()} {self.routing_key.value if self.routing_key else ''}"

    def decode_signing_key(self) -> bytes | None:
        if self.secret is None:
            return None
        encoded = self.secret.value.strip().removeprefix("whsec_").rstrip("=")
        try:
            key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
        except ValueError:
            key = b""
        if not key:
            reason = "is not base64" if encoded else "is empty"
            raise ConfigError("secret", f"{reason}; generate one with: echo whsec_$(openssl rand -base64 32)")
        return key

    def render_trace_url(self, **values: str | None) -> str | None:
        """Substitute `values` into `trace_url`. Other braces are kept, because Grafana URLs contain JSON."""
        if self.trace_url is None or not values.get("trace_id"):
            return None
        url = PLACEHOLDER_PATTERN.sub(lambda match: quote(values.get(match[1]) or "", safe=""), self.trace_url.strip())
        return quote(url, safe="%/:?#[]@!$&'()*+,;=")
