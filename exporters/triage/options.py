"""The options of the `triage` exporter."""

import re
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import urlsplit

from collector.exporter import ExporterOptions
from collector.options import ConfigError, Duration, Secret, require_at_least, require_positive_durations
from collector.support.endpoint import Endpoint
from collector.support.redact_options import RedactOptions
from collector.support.tokens import check_token_length
from exporters.notifications import WebhookOptions

Role = Literal["viewer", "operator", "admin"]
ROLE_RANK: dict[Role, int] = {"viewer": 0, "operator": 1, "admin": 2}
SYSTEM_USER = "spantriage"
DEFAULT_MAX_AGENTS = 200
DEFAULT_SPAN_RETENTION = Duration(7 * 86_400)
DEFAULT_RECORD_RETENTION = Duration(90 * 86_400)


@dataclass(frozen=True, kw_only=True)
class User:
    name: str
    role: Role
    token: Secret

    def __post_init__(self) -> None:
        if not self.name.strip() or len(self.name) > 200:
            raise ConfigError("name", f"must be non-blank and at most 200 characters, got {len(self.name)} characters")
        if self.name == SYSTEM_USER:
            raise ConfigError("name", f"{SYSTEM_USER} is reserved for the sidecar's own audit log entries")
        if not self.bearer:
            raise ConfigError("token", "is empty; generate one with: openssl rand -hex 24")
        if not re.fullmatch(r"[!-~]+", self.bearer):
            raise ConfigError("token", "must be printable ASCII without spaces, because it is sent in an HTTP header")

    @property
    def bearer(self) -> str:
        """The token without surrounding whitespace; a token read from a file often ends in a newline."""
        return self.token.value.strip()


@dataclass(frozen=True, kw_only=True)
class RetentionOptions:
    spans: Duration = DEFAULT_SPAN_RETENTION
    records: Duration = DEFAULT_RECORD_RETENTION
    """Runs, errors, findings, resolved incidents, change markers and the audit log."""

    def __post_init__(self) -> None:
        require_positive_durations(self, "spans", "records")


@dataclass(frozen=True, kw_only=True)
class SurgeOptions:
    enabled: bool = True
    max_failed_share: float | None = None
    """A failed share above this opens an incident, whatever the agent's history."""
    min_runs: int = 20
    """The runs that a window needs before `max_failed_share` applies."""

    def __post_init__(self) -> None:
        require_at_least(self, min_runs=1)
        if self.max_failed_share is not None and not 0 < self.max_failed_share < 1:
            raise ConfigError("max_failed_share", f"must be above 0 and below 1, got {self.max_failed_share:g}")


@dataclass(frozen=True, kw_only=True)
class TriageOptions(ExporterOptions):
    required: bool = False
    endpoint: Endpoint = field(default_factory=lambda: Endpoint("localhost", 4319))
    database: Secret | None = None
    """A postgresql:// URL. If unset, SQLite in the storage directory is used."""
    users: tuple[User, ...] = ()
    """If empty, the first start generates an admin token."""
    store_content: bool = True
    redact: RedactOptions = field(default_factory=RedactOptions)
    """Credentials are masked under every value of `content`."""
    retention: RetentionOptions = field(default_factory=RetentionOptions)
    max_size_mib: int = 1024
    max_agents: int = DEFAULT_MAX_AGENTS
    surges: SurgeOptions = field(default_factory=SurgeOptions)
    notify: WebhookOptions | None = None
    """The webhook that is notified when an incident opens, grows worse or is resolved."""

    def __post_init__(self) -> None:
        require_at_least(self, max_size_mib=1, max_agents=1)
        for index, user in enumerate(self.users):
            check_token_length(user.bearer, self.endpoint, key=("users", index, "token"))
        if self.database is not None:
            _validate_database_url(self.database.value)
        for key, values in (
            ("name", [user.name for user in self.users]),
            ("token", [user.bearer for user in self.users]),
        ):
            for index, value in enumerate(values):
                if value in values[:index]:
                    raise ConfigError(
                        ("users", index, key), f"must be unique, but is the same as users[{values.index(value)}].{key}"
                    )
        if self.notify and self.notify.runs:
            raise ConfigError(("notify", "runs"), "applies only to the webhook exporter; notify sends only incidents")

    @property
    def stores_content(self) -> bool:
        return self.store_content and self.redact.content != "remove"


def _validate_database_url(url: str) -> None:
    """Errors never include `url`. An unescaped @ or / would make a password parse as a host name and be logged."""
    if not url.strip().startswith(("postgresql://", "postgres://")):
        raise ConfigError("database", "must be a postgresql:// URL; omit it to use SQLite")
    try:
        parts = urlsplit(url.strip())
        is_valid = parts.port != 0 and parts.netloc.count("@") <= 1 and "@" not in parts.path + parts.fragment
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ConfigError(
            "database", "must have one host and a valid port; in a password, write @ / ? # as %40 %2F %3F %23"
        )
