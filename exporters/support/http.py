"""The HTTP client of all exporters. It loads aiohttp, so import it with `lazy from`."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC
from email.utils import parsedate_to_datetime
from io import BytesIO
from urllib.parse import SplitResult

import aiohttp

from collector.exporter import RetryLater
from collector.support.tls import create_client_context
from exporters.support.network import (
    MAX_RESPONSE_BYTES,
    USER_AGENT,
    NetworkOptions,
    describe_failure,
    get_host_and_port,
)
from exporters.support.proxy import get_proxy_url


@dataclass(frozen=True, slots=True)
class HttpResponse:
    status: int
    content_type: str
    body: bytes
    retry_after: float | None


class HttpClient:
    def __init__(self, options: NetworkOptions) -> None:
        self._tls_context = create_client_context(options.tls)
        self._requires_tls = options.tls.requests_tls
        self._server_name = options.tls.server_name_override
        self._proxy_urls: dict[SplitResult, str | None] = {}
        # Not session defaults: aiohttp copies those into the unencrypted CONNECT request to a proxy.
        self._configured_headers = options.get_header_values()
        self._session = aiohttp.ClientSession(
            headers={"User-Agent": USER_AGENT},
            timeout=aiohttp.ClientTimeout(total=options.timeout or None),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def post(self, url: SplitResult, body: bytes, headers: Mapping[str, str]) -> HttpResponse:
        """Raise `RetryLater` if no response arrives. Redirects are not followed: they would leak credentials."""
        if self._requires_tls:
            url = url._replace(scheme="https")
        if url not in self._proxy_urls:
            self._proxy_urls[url] = get_proxy_url(url)
        try:
            async with self._session.post(
                url.geturl(),
                data=BytesIO(body),
                headers=self._merge_headers(headers),
                allow_redirects=False,
                proxy=self._proxy_urls[url],
                ssl=self._tls_context,
                server_hostname=self._server_name if url.scheme == "https" else None,
            ) as response:
                retry_after = parse_retry_after(
                    response.headers.get("Retry-After", ""), response.headers.get("Date", "")
                )
                return HttpResponse(
                    response.status, response.content_type, await _read_limited_body(response), retry_after
                )
        except (aiohttp.ClientError, OSError) as error:
            cause = error.__cause__ if isinstance(error, aiohttp.ClientConnectorError) else None
            raise RetryLater(f"{get_host_and_port(url)}: {describe_failure(cause or error)}") from None

    async def close(self) -> None:
        await self._session.close()

    def _merge_headers(self, request_headers: Mapping[str, str]) -> dict[str, str]:
        """Return the configured headers plus `request_headers`, which take precedence regardless of case."""
        overridden = {name.lower() for name in request_headers}
        configured = {name: value for name, value in self._configured_headers.items() if name.lower() not in overridden}
        return {**configured, **request_headers}


async def _read_limited_body(response: aiohttp.ClientResponse) -> bytes:
    """Read up to `MAX_RESPONSE_BYTES`. The status determines the result, so a truncated body causes no retry."""
    body = b""
    try:
        while chunk := await response.content.read(MAX_RESPONSE_BYTES - len(body)):
            body += chunk
    except aiohttp.ClientError, OSError:
        return b""
    return body


def parse_retry_after(retry_after: str, server_date: str = "") -> float | None:
    """Return the delay in seconds. A date in `retry_after` is relative to `server_date` if that is valid."""
    if retry_after.replace(".", "", 1).isdecimal():
        return float(retry_after)
    retry_time = _parse_http_date(retry_after)
    return None if retry_time is None else max(0.0, retry_time - (_parse_http_date(server_date) or time.time()))


def _parse_http_date(http_date: str) -> float | None:
    try:
        date = parsedate_to_datetime(http_date)
    except ValueError, OverflowError:
        return None
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
