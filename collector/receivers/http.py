"""OTLP over HTTP."""

import asyncio
import io
import logging
import socket
import ssl
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import hdrs, web
from aiohttp.http import HttpProcessingError, HttpVersion11

from collector.config.receiver import HttpOptions
from collector.exporter import Signal
from collector.otlp.consumer import Consumer, ExportResult, MalformedRequestError
from collector.otlp.json_codec import decode_json_request
from collector.otlp.json_limits import exceeds_delimiter_count
from collector.otlp.json_writer import message_to_json
from collector.receivers.compression import DECOMPRESSORS, decompress_body
from collector.receivers.in_flight_limiter import LARGE_REQUEST_BYTES, InFlightLimiter, Reservation
from collector.receivers.metrics import ReceiverMetrics
from collector.receivers.replies import (
    RETRY_AFTER_SECONDS,
    ErrorReason,
    RequestError,
    build_export_response,
    check_bearer_token,
    create_timeout_error,
    translate_error,
)
from collector.support.endpoint import Endpoint
from collector.support.sockets import bind_sockets
from collector.support.tls import create_server_context

_PROTOBUF = "application/x-protobuf"
_JSON = "application/json"
_INLINE_JSON_BYTES = 128 * 1024
"""A body up to this size converts in about a millisecond, so it is not offloaded to a thread."""
_INITIAL_CHUNKED_BYTES = 256 * 1024
"""Reserved for a body without Content-Length. The reservation doubles whenever the body exceeds it."""
_READ_BUFFER_BYTES = 32 * 1024
"""aiohttp stops reading a socket at twice this size, which limits the memory of a request that waits."""
_MAX_JSON_VALUES = 2_000_000
"""Real spans reach the size limit first; a body of only `{},` would need a gigabyte of memory."""
_ERROR_HEADERS = {
    ErrorReason.UNAUTHENTICATED: {"WWW-Authenticate": "Bearer"},
    ErrorReason.METHOD_NOT_ALLOWED: {"Allow": "POST"},
    ErrorReason.UNAVAILABLE: {"Retry-After": str(RETRY_AFTER_SECONDS)},
}

# aiohttp logs invalid HTTP with a traceback and the offending header, which may contain a token.
_null_logger = logging.Logger(__name__, logging.CRITICAL)


class HttpListener:
    def __init__(
        self, options: HttpOptions, consumer: Consumer, limiter: InFlightLimiter, metrics: ReceiverMetrics
    ) -> None:
        self._options = options
        self._signals = options.get_signals_by_path()
        self._consumer = consumer
        self._limiter = limiter
        self._metrics = metrics
        self._runner: web.ServerRunner | None = None
        self._sockets: list[socket.socket] = []
        self._request_tasks: set[asyncio.Task[Any]] = set()
        self._json_conversion_lock = asyncio.Lock()

    async def start(self) -> Endpoint:
        tls = create_server_context(self._options.tls) if self._options.tls else None
        self._sockets = bind_sockets(self._options.endpoint, "receivers.otlp.protocols.http.endpoint")
        server = web.Server(
            self._handle_request,
            auto_decompress=False,
            read_bufsize=_READ_BUFFER_BYTES,
            access_log=None,
            logger=_null_logger,
        )
        self._runner = web.ServerRunner(server, shutdown_timeout=0.05)
        await self._runner.setup()
        await self._replace_sites(tls)
        return Endpoint(self._options.endpoint.host, self._sockets[0].getsockname()[1])

    def prepare_reload(self, options: HttpOptions) -> Callable[[], Awaitable[None]]:
        tls = create_server_context(options.tls) if options.tls else None

        async def apply_options() -> None:
            self._options, self._signals = options, options.get_signals_by_path()
            if tls:
                await self._replace_sites(tls)

        return apply_options

    async def shutdown(self, grace: float) -> None:
        runner, self._runner = self._runner, None
        if runner is None:
            return
        for site in runner.sites:
            await site.stop()
        for bound_socket in self._sockets:
            bound_socket.close()
        # aiohttp's own shutdown stops reading before it waits, so a partly received body would never complete.
        if self._request_tasks:
            await asyncio.wait(self._request_tasks, timeout=grace)
        await runner.cleanup()

    async def _replace_sites(self, tls: ssl.SSLContext | None) -> None:
        """Accept new connections with `tls`. Each site has a duplicate of a socket, so the port stays open."""
        assert self._runner
        previous_sites = self._runner.sites
        for bound_socket in self._sockets:
            await web.SockSite(self._runner, bound_socket.dup(), ssl_context=tls, backlog=socket.SOMAXCONN).start()
        for site in previous_sites:
            await site.stop()

    async def _handle_request(self, request: web.BaseRequest) -> web.Response:
        task = asyncio.current_task()
        assert task
        self._request_tasks.add(task)
        try:
            signal = self._validate_headers(request)
            return _build_response(request, build_export_response(signal, await self._consume_body(signal, request)))
        except Exception as cause:
            error = translate_error(cause, self._metrics, "http")
            response = _build_response(request, error.to_status(), error.reason.http_status)
            response.headers.update(_ERROR_HEADERS.get(error.reason, {}))
            if not request.content.is_eof():
                response.force_close()
            return response
        finally:
            self._request_tasks.discard(task)

    def _validate_headers(self, request: web.BaseRequest) -> Signal:
        """Run the checks that do not need the body, and return the signal of the path."""
        if self._options.auth:
            check_bearer_token(self._options.auth, request.headers.get(hdrs.AUTHORIZATION, ""))
        if request.path not in self._signals:
            raise RequestError(ErrorReason.NOT_FOUND, f"unknown path; the OTLP paths are {', '.join(self._signals)}")
        if request.method != hdrs.METH_POST:
            raise RequestError(ErrorReason.METHOD_NOT_ALLOWED, f"method must be POST, got {request.method}")
        if request.content_type not in (_PROTOBUF, _JSON):
            raise RequestError(ErrorReason.UNSUPPORTED_MEDIA_TYPE, f"Content-Type must be {_PROTOBUF} or {_JSON}")
        if _get_content_encoding(request) not in DECOMPRESSORS:
            raise RequestError(
                ErrorReason.UNSUPPORTED_MEDIA_TYPE, f"Content-Encoding must be one of {', '.join(DECOMPRESSORS)}"
            )
        if (request.content_length or 0) > self._options.max_request_body_size:
            raise self._create_size_error()
        return self._signals[request.path]

    async def _consume_body(self, signal: Signal, request: web.BaseRequest) -> ExportResult:
        with self._limiter.track_request(signal) as reservation:
            content = await self._read_body(request, reservation)
            if (encoding := _get_content_encoding(request)) != "identity":
                content = await self._decompress_body(encoding, content, reservation)
            self._limiter.complete_request(reservation, len(content))
            if request.content_type == _JSON and len(content) > _INLINE_JSON_BYTES:
                async with self._json_conversion_lock:
                    content = await asyncio.to_thread(_convert_json, signal, content)
            elif request.content_type == _JSON:
                content = _convert_json(signal, content)
            return await self._consumer.consume_request(signal, content)

    async def _decompress_body(self, encoding: str, body: bytes, reservation: Reservation) -> bytes:
        max_bytes = self._options.max_request_body_size
        content = decompress_body(encoding, body, min(max_bytes, LARGE_REQUEST_BYTES))
        if content is not None:
            if self._limiter.try_reserve_bytes(reservation, len(content)):
                return content
            max_bytes = len(content)
            # Only the reserved, compressed body stays in memory during the wait.
            del content
        await self._limiter.reserve_bytes(reservation, max_bytes)
        content = await asyncio.to_thread(decompress_body, encoding, body, max_bytes)
        if content is None:
            raise self._create_size_error()
        return content

    async def _read_body(self, request: web.BaseRequest, reservation: Reservation) -> bytes:
        limiter, max_bytes = self._limiter, self._options.max_request_body_size
        await limiter.reserve_bytes(reservation, request.content_length or _INITIAL_CHUNKED_BYTES)
        if request.version >= HttpVersion11 and request.headers.get(hdrs.EXPECT, "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.writer.output_size = 0
        body = io.BytesIO()
        try:
            async with limiter.track_read(reservation, self._options.read_timeout):
                while chunk := await request.content.readany():
                    body.write(chunk)
                    if body.tell() > max_bytes:
                        raise self._create_size_error()
                    if body.tell() > reservation.reserved_bytes:
                        await limiter.reserve_bytes(reservation, min(2 * body.tell(), max_bytes))
            return body.getvalue()
        except TimeoutError:
            raise create_timeout_error(self._options.read_timeout) from None
        except OSError, HttpProcessingError, web.RequestPayloadError:
            raise MalformedRequestError("the body is truncated, or its chunked encoding is invalid") from None
        finally:
            # aiohttp keeps a lost connection's exception in a reference cycle with this frame.
            body.close()

    def _create_size_error(self) -> RequestError:
        max_bytes = self._options.max_request_body_size
        return RequestError(
            ErrorReason.TOO_LARGE,
            f"the decompressed body exceeds max_request_body_size ({max_bytes:,} bytes); send smaller batches",
        )


def _get_content_encoding(request: web.BaseRequest) -> str:
    return request.headers.get(hdrs.CONTENT_ENCODING, "").lower() or "identity"


def _convert_json(signal: Signal, body: bytes) -> bytes:
    if exceeds_delimiter_count(_MAX_JSON_VALUES, b",", body):
        raise RequestError(
            ErrorReason.TOO_LARGE, f"the request has more than {_MAX_JSON_VALUES:,} JSON values; send smaller batches"
        )
    return decode_json_request(signal, body) if body else b""


def _build_response(request: web.BaseRequest, message: Any, status: int = 200) -> web.Response:
    """Use the request's content type, or JSON if that type is unsupported."""
    if request.content_type == _PROTOBUF:
        return web.Response(body=message.SerializeToString(), status=status, content_type=_PROTOBUF)
    return web.Response(body=message_to_json(message), status=status, content_type=_JSON)
