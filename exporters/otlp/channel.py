"""Unary gRPC calls whose message is already compressed.

grpcio accepts no precompressed message. Its gzip takes ten times the CPU of isal, more than all other work per span.
The wire format is that of doc/PROTOCOL-HTTP2.md in the gRPC repository.
"""

import asyncio
import base64
import socket
import struct
import time
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from typing import cast
from urllib.parse import SplitResult, unquote, urlsplit

from aiohappyeyeballs import start_connection

from collector.support.tls import create_client_context
from exporters.otlp.common import KeepaliveOptions, OtlpOptions
from exporters.otlp.compression import decompress_response
from exporters.otlp.http2 import Http2Connection, Http2Response, RequestNotProcessedError
from exporters.support.network import USER_AGENT, ProtocolError, get_host_and_port
from exporters.support.proxy import get_proxy_url

MESSAGE_PREFIX = struct.Struct(">?I")
"""The compressed flag and the message length."""
CONNECT_TIMEOUT_SECONDS = 5.0
HAPPY_EYEBALLS_DELAY_SECONDS = 0.25
IDLE_TIMEOUT_SECONDS = 120.0
"""A connection that is idle for longer is replaced, because load balancers drop idle connections silently."""
_HTTP_1_HEADERS = frozenset({"keep-alive", "proxy-connection", "upgrade"})
"""HTTP/2 forbids them (RFC 9113, section 8.2.2)."""
MAX_TIMEOUT_MS = 99_999_999
"""`grpc-timeout` has at most eight digits."""


@dataclass(frozen=True, slots=True)
class CallResult:
    http_status: int
    code: int | None
    """The gRPC status code. None for a response that is not gRPC, such as a proxy's error page."""
    status_message: str
    status_details: bytes
    """A serialized `google.rpc.Status`, or empty."""
    response_message: bytes


class Channel:
    """Connects on demand, resolving the host name for each connection. Concurrent calls use separate connections."""

    def __init__(self, url: SplitResult, options: OtlpOptions, keepalive: KeepaliveOptions) -> None:
        use_tls = url.scheme == "https"
        self._host = (url.hostname or "").encode("idna").decode()
        self._port = url.port or (443 if use_tls else 80)
        self._timeout = options.timeout or None
        self._is_compressed = options.compression != "none"
        self._keepalive = keepalive
        self._proxy_url = get_proxy_url(url._replace(scheme="https"))
        self._tls_context = create_client_context(options.tls) if use_tls else None
        self._server_name = (options.tls.server_name_override or self._host) if use_tls else None
        if self._tls_context:
            self._tls_context.set_alpn_protocols(["h2"])
        headers = {
            ":method": "POST",
            ":scheme": url.scheme,
            ":authority": (use_tls and options.tls.server_name_override) or url.netloc,
            "te": "trailers",
            **({"grpc-timeout": f"{min(round(self._timeout * 1000), MAX_TIMEOUT_MS)}m"} if self._timeout else {}),
            "content-type": "application/grpc",
            **({"grpc-encoding": options.compression} if self._is_compressed else {}),
            "grpc-accept-encoding": "gzip",
            "user-agent": USER_AGENT,
        }
        for name, value in options.get_header_values().items():
            headers[name.lower()] = _encode_base64(value) if name.lower().endswith("-bin") else value
        self._headers = [
            (name.encode(), value.encode()) for name, value in headers.items() if name not in _HTTP_1_HEADERS
        ]
        self._idle_connections: list[tuple[Http2Connection, float]] = []

    async def call_method(self, method: str, message: bytes) -> CallResult:
        """`message` is already compressed per `options.compression`. Raise `OSError` on failure or timeout."""
        async with asyncio.timeout(self._timeout):
            try:
                connection = self._pop_idle_connection() or await self._open_connection()
                return await self._send_request(connection, method, message)
            except RequestNotProcessedError:
                return await self._send_request(await self._open_connection(), method, message)

    def close(self) -> None:
        while self._idle_connections:
            self._idle_connections.pop()[0].close()

    async def _send_request(self, connection: Http2Connection, method: str, message: bytes) -> CallResult:
        prefix = MESSAGE_PREFIX.pack(self._is_compressed, len(message))
        response = await connection.send_request([(b":path", method.encode()), *self._headers], prefix + message)
        if connection.reusable:
            self._idle_connections.append((connection, time.monotonic()))
        return _parse_response(response)

    def _pop_idle_connection(self) -> Http2Connection | None:
        while self._idle_connections:
            connection, idle_since = self._idle_connections.pop()
            if connection.reusable and time.monotonic() - idle_since < IDLE_TIMEOUT_SECONDS:
                return connection
            connection.close()
        return None

    async def _open_connection(self) -> Http2Connection:
        loop = asyncio.get_running_loop()
        if self._proxy_url:
            connected_socket = await asyncio.to_thread(self._open_tunnel, urlsplit(self._proxy_url))
        else:
            addresses = await loop.getaddrinfo(self._host, self._port, type=socket.SOCK_STREAM)
            async with asyncio.timeout(CONNECT_TIMEOUT_SECONDS):
                connected_socket = await start_connection(addresses, happy_eyeballs_delay=HAPPY_EYEBALLS_DELAY_SECONDS)
        _, connection = await loop.create_connection(
            lambda: Http2Connection(self._keepalive),
            sock=connected_socket,
            ssl=self._tls_context,
            server_hostname=self._server_name,
        )
        return connection

    def _open_tunnel(self, proxy: SplitResult) -> socket.socket:
        credentials = f"{unquote(proxy.username or '')}:{unquote(proxy.password or '')}"
        headers = {"Proxy-Authorization": f"Basic {_encode_base64(credentials)}"} if proxy.username else {}
        tunnel = HTTPConnection(proxy.hostname or "", proxy.port, timeout=CONNECT_TIMEOUT_SECONDS)
        tunnel.set_tunnel(self._host, self._port, headers)
        try:
            tunnel.connect()
        except (OSError, HTTPException) as error:
            tunnel.close()
            raise ProtocolError(f"CONNECT through proxy {get_host_and_port(proxy)} failed") from error
        return cast(socket.socket, tunnel.sock)


def _encode_base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def _parse_response(response: Http2Response) -> CallResult:
    headers = response.headers
    details = b""
    with suppress(ValueError):
        details = base64.b64decode(headers.get("grpc-status-details-bin", "") + "==")
    return CallResult(
        http_status=_parse_status_code(headers.get(":status", "")) or 0,
        code=_parse_status_code(headers.get("grpc-status", "")),
        status_message=unquote(headers.get("grpc-message", "")),
        status_details=details,
        response_message=_extract_message(response.body, headers.get("grpc-encoding", "")),
    )


def _parse_status_code(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) <= 3 else None


def _extract_message(body: bytes, encoding: str) -> bytes:
    """grpc-go compresses a response like its request, regardless of `grpc-accept-encoding`."""
    message = body[MESSAGE_PREFIX.size :]
    return decompress_response(encoding, message) if body[:1] == b"\x01" else message
