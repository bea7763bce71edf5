"""Signs and posts a message once, and maps the response status to an exception."""

import re
from datetime import UTC, datetime
from http import HTTPStatus

import msgspec
from standardwebhooks import Webhook

from collector.exporter import Refused, RetryLater
from exporters.notifications.formats import MESSAGE_FORMATS
from exporters.notifications.message import Message
from exporters.notifications.options import WebhookOptions
from exporters.support.http import HttpClient
from exporters.support.network import get_host_and_port

ERROR_CODE_PATTERN = re.compile(rb"[a-z]+(_[a-z]+){1,4}")
"""Matches codes such as Slack's `invalid_blocks`. Other bodies are not logged: error pages can echo the secret URL."""
RETRYABLE_CLIENT_ERRORS = (HTTPStatus.UNAUTHORIZED, HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
"""These do not depend on the message. A 401 ends when the key or the signing secret is replaced."""
ROUTING_ERRORS = (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED)
"""A proxy answers these during a deployment. They are retried, unless Slack's error code says that they are final."""


class EndpointGoneError(Exception):
    """The endpoint returned 410 Gone: no further request may be sent."""


class WebhookSender:
    def __init__(self, options: WebhookOptions) -> None:
        self._options = options
        self._url = options.get_url()
        self._signer = Webhook(key) if (key := options.decode_signing_key()) else None
        self._client = HttpClient(options)

    async def send_message(self, message: Message, now: float) -> None:
        """Raise `RetryLater`, `Refused` or `EndpointGoneError` unless the endpoint returns 2xx."""
        body = msgspec.json.encode(MESSAGE_FORMATS[self._options.format].build_body(message, self._options, now))
        headers = {"Content-Type": "application/json", "webhook-id": message.id, "webhook-timestamp": str(int(now))}
        if self._signer:
            headers["webhook-signature"] = self._signer.sign(message.id, datetime.fromtimestamp(int(now), UTC), body)
        response = await self._client.post(self._url, body, headers)
        if 200 <= response.status < 300:
            return
        code = f" {response.body.decode()}" if ERROR_CODE_PATTERN.fullmatch(response.body) else ""
        description = f"{get_host_and_port(self._url)} returned {response.status}{code}"
        if response.status == HTTPStatus.GONE:
            raise EndpointGoneError(description)
        if 300 <= response.status < 400:
            raise RetryLater(f"{description}; redirects are not followed")
        is_routing_error = response.status in ROUTING_ERRORS and not (code and self._options.format == "slack")
        if response.status >= 500 or response.status in RETRYABLE_CLIENT_ERRORS or is_routing_error:
            raise RetryLater(description, after=response.retry_after)
        raise Refused(description)

    async def close(self) -> None:
        await self._client.close()
