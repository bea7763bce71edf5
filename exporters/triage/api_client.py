"""An API client that converts each failure to a `UserError`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import aiohttp
from msgspec import DecodeError, json

from collector.errors import UserError
from exporters.support.network import describe_failure
from exporters.triage.api.errors import ErrorBody

TIMEOUT = aiohttp.ClientTimeout(total=30)


class ResourceNotFoundError(UserError):
    """The API answered with status 404."""


@dataclass(frozen=True)
class ApiClient:
    url: str
    get_token: Callable[[], str]
    """Called for each request, because an editor may start the MCP server before the sidecar generates its token."""
    session: aiohttp.ClientSession | None = None
    """Keeps the connection open between requests. Without it, each request has its own."""

    async def get(self, path: str, **query: str | int | bool | None) -> dict[str, Any]:
        filters = {name: value for name, value in query.items() if value not in (None, "")}
        params = {
            name: value if isinstance(value, str) else json.encode(value).decode() for name, value in filters.items()
        }
        try:
            headers = {"Authorization": f"Bearer {self.get_token()}"}
            send_request = self.session.request if self.session else aiohttp.request
            async with send_request(
                "GET", f"{self.url}/{path}", params=params, headers=headers, timeout=TIMEOUT, allow_redirects=False
            ) as response:
                body = await response.read()
            if response.status == 200:
                return json.decode(body, type=dict[str, Any])
            error_body = json.decode(body, type=ErrorBody)
        except (aiohttp.ClientError, OSError) as error:
            cause = error.__cause__ if isinstance(error, aiohttp.ClientConnectorError) else None
            reason = describe_failure(cause or error)
            raise UserError(f"cannot reach {self.url}: {reason}. Is `spantriage run` running?") from None
        except DecodeError:
            raise UserError(
                f"{self.url} returned status {response.status} with a body that is not a triage API response"
            ) from None
        if response.status == 401:
            raise UserError(f"{self.url} rejected the token. Set SPANTRIAGE_TOKEN, or pass the sidecar's --config.")
        raise (ResourceNotFoundError if response.status == 404 else UserError)(error_body.message[:500])
