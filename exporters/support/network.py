"""What exporters that send to a server share: options, URL validation and secret-free error text."""

import os
import re
import ssl
from collections.abc import Iterable
from dataclasses import dataclass, field
from urllib.parse import SplitResult, urlsplit

from collector.exporter import ExporterOptions
from collector.options import ConfigError, Duration, Secret
from collector.support.terminal import escape_unprintable
from collector.support.tls import ClientTls

HEADER_NAME_PATTERN = re.compile(r"[0-9A-Za-z!#$%&'*+.^_`|~-]+")
FRAMING_HEADERS = frozenset({"connection", "content-encoding", "content-length", "transfer-encoding"})
USER_AGENT = "spantriage"
MAX_RESPONSE_BYTES = 64 * 1024
"""Response bodies hold only a status and a message, and are truncated at this size."""
MAX_SERVER_MESSAGE_CHARS = 300


class ProtocolError(ConnectionError):
    """The peer violated the protocol or closed the connection. The message is safe to log."""


@dataclass(frozen=True, kw_only=True)
class Header:
    name: str
    value: Secret


@dataclass(frozen=True, kw_only=True)
class NetworkOptions(ExporterOptions):
    headers: dict[str, Secret] | list[Header] = field(default_factory=dict)
    tls: ClientTls = field(default_factory=ClientTls)
    timeout: Duration = Duration(30.0)
    """Applies to each attempt. Zero disables the timeout."""

    def __post_init__(self) -> None:
        if len({name.lower() for name in self.get_header_values()}) < len(self.headers):
            raise ConfigError("headers", "a header name occurs more than once")
        for name, value in self.get_header_values().items():
            # An invalid name is not quoted: it can be a whole header line, including the credential.
            if not HEADER_NAME_PATTERN.fullmatch(name):
                raise ConfigError("headers", "a header name must be an HTTP token, without spaces or colons")
            if name.lower() in FRAMING_HEADERS:
                raise ConfigError(("headers", name), "is set by the exporter and cannot be overridden")
            if not value.isprintable():
                raise ConfigError(("headers", name), "contains a line break or another control character")

    def get_header_values(self) -> dict[str, str]:
        """Return the unmasked values, stripped because a key read from a file often ends in a line break."""
        if isinstance(self.headers, list):
            return {header.name: header.value.value.strip() for header in self.headers}
        return {name: secret.value.strip() for name, secret in self.headers.items()}


def parse_url(option_name: str, url: str, *, headers: Iterable[str] = ()) -> SplitResult:
    """Validate an HTTP URL that is requested with `headers`. Errors never quote `url`, which can be a secret."""
    error = ConfigError(option_name, "must be a URL such as https://host:port" if url.strip() else "is empty")
    try:
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or " " in parts.netloc:
            raise error
        parts.hostname.encode("idna")
    except ValueError:
        raise error from None
    if parts.username is not None and "authorization" in map(str.lower, headers):
        raise ConfigError(option_name, "contains a user name, and headers sets Authorization; remove one of them")
    return parts


def get_host_and_port(url: SplitResult) -> str:
    """Return the part of `url` that is safe to log."""
    return url.netloc.rpartition("@")[2]


def sanitize_server_message(text: str, secrets: Iterable[str]) -> str:
    """Make `text` safe to log. Some servers echo the credential that they reject, so `secrets` are redacted."""
    credentials = {*secret.split()[-1:] for secret in secrets}  # Without a scheme such as `Bearer`.
    for credential in sorted(credentials, key=len, reverse=True):
        text = re.sub(rf"(?<![0-9A-Za-z]){re.escape(credential)}(?![0-9A-Za-z])", "[hidden]", text)
    return escape_unprintable(" ".join(text.split()), MAX_SERVER_MESSAGE_CHARS)


def describe_failure(error: BaseException) -> str:
    """Return the cause of a connection failure without `str(error)`, which can contain a complete URL."""
    match error:
        case ProtocolError():
            return str(error)
        case TimeoutError():
            return "request timed out"
        case ssl.SSLCertVerificationError():
            return f"server certificate is not trusted: {error.verify_message}"
        case ssl.SSLError():
            return f"TLS error ({error.reason}); check whether the server uses TLS or requires a client certificate"
        case OSError(errno=int(errno)) if errno:
            return os.strerror(errno) if errno > 0 else "host name cannot be resolved"
        case _:
            return "connection lost"
