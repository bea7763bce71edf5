"""The address of a listener."""

import re
from dataclasses import dataclass
from ipaddress import ip_address

from collector.options import ConfigError

WILDCARD_HOSTS = ("", "0.0.0.0", "::")
_HOST_AND_PORT = re.compile(
    r"(?:\[(?P<ipv6>[0-9a-fA-F:.]+(?:%\w+)?)\]|(?P<name>[\w.-]*)):(?P<port>[0-9]{1,5})", re.ASCII
)


@dataclass(frozen=True)
class Endpoint:
    """Usable as the type of an option."""

    host: str
    """Without IPv6 brackets. Empty means all interfaces, as in `asyncio`."""
    port: int

    @classmethod
    def parse(cls, text: str, key: str | tuple[str, ...] = "endpoint") -> Endpoint:
        """Parse `host:port`, `[::1]:port` or `:port`, or raise `ConfigError` for `key`."""
        match = _HOST_AND_PORT.fullmatch(text.strip())
        if not match:
            hint = ", with no scheme or path" if "/" in text else ""
            raise ConfigError(key, f"must be host:port, such as localhost:4317 or [::1]:4317{hint}")
        port = int(match["port"])
        if port > 65535:
            raise ConfigError(key, f"the port must be 65535 or less, got {port}")
        return cls(match["ipv6"] or match["name"], port)

    @property
    def is_loopback(self) -> bool:
        """False for any name but `localhost`, since the address that it resolves to can change."""
        try:
            return ip_address(self.host).is_loopback
        except ValueError:
            return self.host.lower() == "localhost"

    def resolve_wildcard(self) -> Endpoint:
        """Return the address at which a client on the same host reaches this listener."""
        return Endpoint("localhost", self.port) if self.host in WILDCARD_HOSTS else self

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
