"""Selects the proxy for a URL from the environment, by the rules of Go's `httpproxy`, which the Collector uses."""

import ipaddress
import re
from contextlib import suppress
from urllib.parse import SplitResult
lazy from urllib.request import getproxies_environment

_HOST_AND_PORT = re.compile(r"(?:\[(?P<ipv6>.*)\]|(?P<host>[^:]*))(?::(?P<port>\d+))?")

type _Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def get_proxy_url(url: SplitResult) -> str | None:
    """Apply `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`, in upper or lower case. Loopback never uses a proxy."""
    variables = getproxies_environment()
    host, port = _encode_host(url.hostname or ""), url.port or (443 if url.scheme == "https" else 80)
    address = _parse_address(host)
    if host == "localhost" or (address and address.is_loopback):
        return None
    if any(_matches_entry(entry.strip().lower(), host, port) for entry in variables.get("no", "").split(",")):
        return None
    proxy_url = variables.get(url.scheme)
    return proxy_url if not proxy_url or "://" in proxy_url else f"http://{proxy_url}"


def _matches_entry(entry: str, host: str, port: int) -> bool:
    """`entry` is `*`, a CIDR range, or an address or domain with an optional port."""
    if entry == "*":
        return True
    address = _parse_address(host)
    with suppress(ValueError):
        network = ipaddress.ip_network(entry, strict=False)
        return address is not None and address in network
    match = _HOST_AND_PORT.fullmatch(entry)
    if not match or (match["port"] and match["port"] != str(port)):
        return False
    name = match["ipv6"] or match["host"] or ""
    if address:
        return address == _parse_address(name)
    # `.domain` and `*.domain` match only subdomains; `domain` matches itself too.
    if name.startswith((".", "*.")):
        return host.endswith(f".{_encode_host(name.partition('.')[2])}")
    return bool(name) and f".{host}".endswith(f".{_encode_host(name)}")


def _parse_address(host: str) -> _Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return (isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped) or address


def _encode_host(host: str) -> str:
    try:
        return host.encode("idna").decode()
    except UnicodeError:
        return host
