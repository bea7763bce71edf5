"""The OTLP/gRPC exporter."""

import re
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import SplitResult

lazy from google.protobuf.message import DecodeError
lazy from google.rpc.code_pb2 import Code
lazy from google.rpc.error_details_pb2 import RetryInfo
lazy from google.rpc.status_pb2 import Status

from collector.exporter import BadData, Batch, ExporterContext, PartialSuccess, Refused, RetryLater, Signal, TooLarge
from collector.options import ConfigError
from exporters.otlp.common import KeepaliveOptions, OtlpExporter, OtlpOptions, create_http_error
from exporters.otlp.compression import GRPC_COMPRESSORS
from exporters.support.network import describe_failure, parse_url
lazy from exporters.otlp.channel import CallResult, Channel

EXPORT_METHODS: dict[Signal, str] = {
    "traces": "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
    "logs": "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
    "metrics": "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
}
RETRYABLE_CODES = frozenset(
    {"CANCELLED", "DEADLINE_EXCEEDED", "ABORTED", "OUT_OF_RANGE", "UNAVAILABLE", "DATA_LOSS", "RESOURCE_EXHAUSTED"}
)
"""OTLP retries RESOURCE_EXHAUSTED only with RetryInfo, but Tempo and the Collector's memory limiter omit that."""
SIZE_LIMIT_CODES = frozenset({"RESOURCE_EXHAUSTED", "OUT_OF_RANGE"})
SIZE_LIMIT_MESSAGE = re.compile(r"larger than|too (large|big)|exceeds (the )?max[\w ]* size", re.IGNORECASE)
"""The wording of grpc-go, grpcio, grpc-js, grpc-java, grpc-dotnet, tonic and Envoy."""
SCHEME_REQUIRES_TLS = {"": False, "http": False, "grpc": False, "https": True, "grpcs": True}


@dataclass(frozen=True, kw_only=True)
class OtlpGrpcOptions(OtlpOptions):
    endpoint: str = field(repr=False)
    """`host:port`, optionally with a scheme."""
    compression: Literal["gzip", "zstd", "snappy", "none"] = "gzip"
    keepalive: KeepaliveOptions = field(default_factory=KeepaliveOptions)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.get_url()
        for name in self.get_header_values():
            if name.lower() in ("host", "te") or name.lower().startswith("grpc-"):
                raise ConfigError(("headers", name), "is set by gRPC and cannot be overridden")

    def get_otlp_endpoints(self, signal: Signal) -> dict[str, str]:
        return {"endpoint": self.endpoint}

    def get_url(self) -> SplitResult:
        scheme, _, address = self.endpoint.strip().removeprefix("dns:///").rpartition("://")
        error = ConfigError("endpoint", "must be host:port, such as backend:4317; for a URL with a path, use otlp_http")
        plaintext = not self.tls.requests_tls and (self.tls.insecure or scheme != "")
        try:
            use_tls = SCHEME_REQUIRES_TLS[scheme] or not plaintext
            url = parse_url("endpoint", f"{'https' if use_tls else 'http'}://{address.rstrip('/')}")
        except KeyError, ConfigError:
            raise error from None
        if url.path or url.query or "@" in url.netloc or (url.port is None and not scheme.startswith("http")):
            raise error
        return url


class OtlpGrpcExporter(OtlpExporter):
    Options = OtlpGrpcOptions
    options: OtlpGrpcOptions
    compressors = GRPC_COMPRESSORS

    def __init__(self, options: OtlpGrpcOptions, context: ExporterContext) -> None:
        super().__init__(options, context)
        self._url = options.get_url()
        self._channel: Channel | None = None

    async def start(self) -> None:
        self._channel = Channel(self._url, self.options, self.options.keepalive)

    async def export(self, batch: Batch) -> PartialSuccess | None:
        assert self._channel, "export() called before start()"
        try:
            request = await self._compress_body(batch.payload)
            result = await self._channel.call_method(EXPORT_METHODS[batch.signal], request)
        except OSError as error:
            raise RetryLater(f"{self._url.netloc}: {describe_failure(error)}") from None
        if result.code != 0:
            raise self._create_error(result)
        return self._parse_protobuf_response(result.response_message)

    async def shutdown(self) -> None:
        if self._channel:
            self._channel.close()

    def _create_error(self, result: CallResult) -> Exception:
        address = self._url.netloc
        if result.code is None:
            message = f"{address} returned HTTP {result.http_status} with no gRPC status"
            return RetryLater(message) if result.http_status == 200 else create_http_error(result.http_status, message)
        code_name = Code.Name(result.code) if result.code in Code.values() else "UNKNOWN"
        message = f"{address} returned {code_name} {self._sanitize_message(result.status_message)}".rstrip()
        delay = _parse_retry_delay(result.status_details)
        if code_name in SIZE_LIMIT_CODES and delay is None and SIZE_LIMIT_MESSAGE.search(result.status_message):
            return TooLarge(message)
        if code_name in RETRYABLE_CODES:
            return RetryLater(message, after=delay)
        return BadData(message) if code_name == "INVALID_ARGUMENT" else Refused(message)


def _parse_retry_delay(status: bytes) -> float | None:
    """Return the `RetryInfo` delay in seconds from a serialized `google.rpc.Status`."""
    retry_info = RetryInfo()
    try:
        found = any(detail.Unpack(retry_info) for detail in Status.FromString(status).details)
    except DecodeError:
        return None
    return float(retry_info.retry_delay.seconds + retry_info.retry_delay.nanos / 1e9) if found else None
