"""OTLP over gRPC. Handlers have no deserializer, so a request stays bytes and a malformed one still gets a status."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any

import grpc
from google.rpc import error_details_pb2

from collector.config.receiver import MIB, GrpcOptions
from collector.exporter import SIGNALS, Signal
from collector.otlp.consumer import Consumer, ExportResult, MalformedRequestError
from collector.receivers.in_flight_limiter import LARGE_REQUEST_BYTES, InFlightLimiter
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
from collector.support import runtime
from collector.support.backoff import Clock
from collector.support.endpoint import Endpoint
from collector.support.rate_limited_logger import RateLimitedLogger
from collector.support.sockets import bind_sockets, create_listen_error
from collector.support.tls import create_grpc_certificate_config

log = logging.getLogger(__name__)

_SERVICES: dict[Signal, str] = {
    "traces": "opentelemetry.proto.collector.trace.v1.TraceService",
    "logs": "opentelemetry.proto.collector.logs.v1.LogsService",
    "metrics": "opentelemetry.proto.collector.metrics.v1.MetricsService",
}
_ENDPOINT_KEY = "receivers.otlp.protocols.grpc.endpoint"
_STATUS_CODES = {code.value[0]: code for code in grpc.StatusCode}
MAX_CONCURRENT_STREAMS = 16
_FULL_SUCCESS = ExportResult()
_READ_BYTES = 32 * MIB
"""Reserved for a read, since grpcio reveals a message's size only afterwards. It allows two concurrent reads."""
_SERVER_OPTIONS = [
    # A fixed flow-control window limits what grpcio buffers for a call that is not being read yet.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 256 * 1024),
    # Otherwise a second instance could bind the same port and receive part of each trace.
    ("grpc.so_reuseport", 0),
    # Otherwise a client that sends keepalive pings on an idle connection gets GOAWAY (too_many_pings).
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 1000),
    # Limits the messages that one connection can have in memory; the client queues further calls. The server-wide
    # `maximum_concurrent_rpcs` is unsuitable: it answers RESOURCE_EXHAUSTED, which OTLP clients do not retry.
    ("grpc.max_concurrent_streams", MAX_CONCURRENT_STREAMS),
    # Otherwise completed calls count against that limit until they are deallocated, and queued calls fail or hang.
    ("grpc.http.overload_protection", 0),
]


class GrpcListener:
    def __init__(
        self, options: GrpcOptions, consumer: Consumer, limiter: InFlightLimiter, metrics: ReceiverMetrics
    ) -> None:
        self._options = options
        self._consumer = consumer
        self._limiter = limiter
        self._metrics = metrics
        self._logger = RateLimitedLogger(log, "gRPC receiver", Clock())
        self._server: grpc.aio.Server | None = None
        self._certificates: grpc.ServerCertificateConfiguration | None = None

    async def start(self) -> Endpoint:
        logging.getLogger("grpc._cython.cygrpc").addFilter(_filter_terminated_call_errors)
        options = self._options
        self._certificates = create_grpc_certificate_config(options.tls) if options.tls else None
        addresses = _resolve_bindable_addresses(options.endpoint)
        size_limit = ("grpc.max_receive_message_length", options.max_recv_msg_size_mib * MIB)
        self._server = server = grpc.aio.server(options=[size_limit, *_SERVER_OPTIONS])
        server.add_generic_rpc_handlers([self._create_handler(signal) for signal in SIGNALS])
        try:
            for address in map(str, addresses):
                if options.tls:
                    server.add_secure_port(address, self._create_credentials(bool(options.tls.client_ca_file)))
                else:
                    server.add_insecure_port(address)
        except RuntimeError:
            raise create_listen_error(options.endpoint, _ENDPOINT_KEY, "grpcio failed to bind the address") from None
        await server.start()
        return Endpoint(options.endpoint.host, addresses[0].port)

    def prepare_reload(self, options: GrpcOptions) -> Callable[[], Awaitable[None]]:
        certificates = create_grpc_certificate_config(options.tls) if options.tls else None

        async def apply_options() -> None:
            self._options, self._certificates = options, certificates

        return apply_options

    async def shutdown(self, grace: float) -> None:
        server, self._server = self._server, None
        if server:
            await server.stop(grace)

    def _create_credentials(self, is_mutual: bool) -> grpc.ServerCredentials:
        """Credentials for one address, which use the latest certificates for each new connection."""
        active_certificates = self._certificates
        assert active_certificates

        def get_changed_certificates() -> Any:
            nonlocal active_certificates
            previous_certificates, active_certificates = active_certificates, self._certificates
            return None if active_certificates is previous_certificates else active_certificates

        return grpc.dynamic_ssl_server_credentials(active_certificates, get_changed_certificates, is_mutual)

    def _create_handler(self, signal: Signal) -> grpc.GenericRpcHandler:
        async def handle_export(_: object, context: grpc.aio.ServicerContext[bytes, bytes]) -> bytes:
            try:
                result = await self._consume_call(signal, context)
            except Exception as cause:
                error = translate_error(cause, self._metrics, "grpc")
                context.set_code(_STATUS_CODES[error.reason.grpc_code])
                context.set_details(str(error))
                context.set_trailing_metadata(_build_trailers(error))
                return b""
            return build_export_response(signal, result).SerializeToString() if result != _FULL_SUCCESS else b""

        # On the wire, a unary call is a stream of one message. A stream handler can check the token before reading.
        handler: Any = grpc.stream_unary_rpc_method_handler(handle_export)
        return grpc.method_handlers_generic_handler(_SERVICES[signal], {"Export": handler})

    async def _consume_call(self, signal: Signal, context: grpc.aio.ServicerContext[bytes, bytes]) -> ExportResult:
        if self._options.auth:
            metadata: dict[str, Any] = dict(context.invocation_metadata() or ())
            check_bearer_token(self._options.auth, metadata.get("authorization", ""))
        limiter, read_timeout = self._limiter, self._options.read_timeout
        with limiter.track_request(signal) as reservation:
            await limiter.reserve_bytes(reservation, min(_READ_BYTES, self._options.max_recv_msg_size_mib * MIB))
            try:
                async with limiter.track_read(reservation, read_timeout):
                    payload = await context.read()
            except TimeoutError:
                raise create_timeout_error(read_timeout) from None
            except asyncio.CancelledError:
                self._report_aborted_call()
                raise
            if not isinstance(payload, bytes):
                # This includes a message that grpcio has rejected itself, for its size or for invalid compression.
                raise MalformedRequestError("the call contains no readable message")
            if len(payload) > LARGE_REQUEST_BYTES:
                # grpcio has just freed two copies of the message, each made of small heap blocks.
                runtime.release_free_memory()
            limiter.complete_request(reservation, len(payload))
            return await self._consumer.consume_request(signal, payload)

    def _report_aborted_call(self) -> None:
        """grpcio answers an unknown `grpc-encoding` itself, and cancels the handler without giving it the header."""
        self._metrics.refused_requests.labels("grpc", "aborted").inc()
        self._logger.log_problem(
            "aborted",
            "a call ended before its message was read: the client cancelled it, or its compression is not supported. "
            "gRPC accepts gzip and deflate; for zstd or snappy, send OTLP/HTTP",
        )


def _filter_terminated_call_errors(record: logging.LogRecord) -> bool:
    """grpcio logs a traceback when a response fails because the client disconnected or grpcio rejected the call."""
    return not str(record.msg).startswith("ExecuteBatchError")


def _resolve_bindable_addresses(endpoint: Endpoint) -> list[Endpoint]:
    """Test-bind every address: grpcio succeeds if any one address of a host binds, and does not report the cause."""
    addresses = []
    for bound_socket in bind_sockets(endpoint, _ENDPOINT_KEY):
        with bound_socket:
            addresses.append(Endpoint(*bound_socket.getsockname()[:2]))
    # grpcio treats either wildcard address as both IPv4 and IPv6.
    return addresses if endpoint.host else addresses[:1]


def _build_trailers(error: RequestError) -> tuple[tuple[str, bytes], ...]:
    """The specification puts RetryInfo in the status details; the Python SDK reads only a separate trailer."""
    if error.reason is not ErrorReason.UNAVAILABLE:
        return ()
    retry_info = error_details_pb2.RetryInfo(retry_delay={"seconds": RETRY_AFTER_SECONDS})
    status = error.to_status()
    status.details.add().Pack(retry_info)
    return (
        ("grpc-status-details-bin", status.SerializeToString()),
        ("google.rpc.retryinfo-bin", retry_info.SerializeToString()),
    )
