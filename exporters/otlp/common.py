"""The base class and options of the OTLP/gRPC and OTLP/HTTP exporters."""

import asyncio
from dataclasses import dataclass
from typing import ClassVar

lazy from google.protobuf.message import DecodeError
lazy from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from collector.exporter import BadData, Exporter, ExporterContext, PartialSuccess, Refused, RetryLater, TooLarge
from collector.options import Duration, require_at_least, require_positive_durations
from collector.support.filter_options import FilterOptions
from exporters.otlp.compression import Compressor
from exporters.support.network import NetworkOptions, sanitize_server_message

MAX_INLINE_COMPRESSION_BYTES = 2_000_000
"""Up to this size compression blocks the event loop for a few milliseconds at most, which costs less than a thread."""
RETRYABLE_HTTP_STATUSES = frozenset({429, 502, 503, 504})
PERMANENT_HTTP_ERRORS: frozendict[int, type[Exception]] = frozendict({400: BadData, 413: TooLarge, 422: BadData})


def create_http_error(status: int, message: str, retry_after: float | None = None) -> Exception:
    if status in RETRYABLE_HTTP_STATUSES:
        return RetryLater(message, after=retry_after)
    return PERMANENT_HTTP_ERRORS.get(status, Refused)(message)


@dataclass(frozen=True, kw_only=True)
class KeepaliveOptions:
    time: Duration = Duration(10.0)
    """A call sends a PING once the connection has been silent for this duration. Zero disables keepalive."""
    timeout: Duration = Duration(5.0)
    """The connection is closed if it stays silent for this duration after a PING."""

    def __post_init__(self) -> None:
        require_positive_durations(self, "timeout")


@dataclass(frozen=True, kw_only=True)
class OtlpOptions(NetworkOptions, FilterOptions):
    compression: str = "gzip"
    max_request_bytes: int = Exporter.max_request_bytes
    """Larger batches are split. Measured as protobuf, before compression."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(self, max_request_bytes=1024)


class OtlpExporter(Exporter):
    options: OtlpOptions
    compressors: ClassVar[frozendict[str, Compressor]]
    compatible_types = frozenset({"otlp", "otlp_grpc", "otlp_http", "otlphttp"})

    def __init__(self, options: OtlpOptions, context: ExporterContext) -> None:
        super().__init__(options, context)
        self.max_request_bytes = options.max_request_bytes

    async def _compress_body(self, body: bytes) -> bytes:
        if self.options.compression == "none":
            return body
        compress = self.compressors[self.options.compression]
        return compress(body) if len(body) <= MAX_INLINE_COMPRESSION_BYTES else await asyncio.to_thread(compress, body)

    def _sanitize_message(self, text: str, *other_secrets: str) -> str:
        return sanitize_server_message(text, [*self.options.get_header_values().values(), *other_secrets])

    def _parse_protobuf_response(self, body: bytes) -> PartialSuccess | None:
        """All three signals share one response wire format. An undecodable `body` still counts as success."""
        if not body:
            return None
        try:
            partial = ExportTraceServiceResponse.FromString(body).partial_success
        except DecodeError:
            return None
        return self._create_partial_success(partial.rejected_spans, partial.error_message)

    def _create_partial_success(self, rejected_count: int, message: str) -> PartialSuccess | None:
        return PartialSuccess(rejected_count, self._sanitize_message(message)) if rejected_count or message else None
