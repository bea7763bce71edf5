"""The OTLP/HTTP exporter, with protobuf or JSON encoding."""

import asyncio
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import SplitResult

import msgspec
lazy from google.protobuf.message import DecodeError
lazy from google.rpc.status_pb2 import Status

from collector.exporter import SIGNALS, Batch, ExporterContext, PartialSuccess, Refused, Signal
from collector.options import ConfigError
from exporters.otlp.common import OtlpExporter, OtlpOptions, create_http_error
from exporters.otlp.compression import HTTP_COMPRESSORS
from exporters.support.network import get_host_and_port, parse_url
lazy from collector.otlp.json_codec import encode_json_request
lazy from exporters.support.http import HttpClient, HttpResponse

JSON_CONTENT_TYPE = "application/json"
PROTOBUF_CONTENT_TYPE = "application/x-protobuf"


@dataclass(frozen=True, kw_only=True)
class OtlpHttpOptions(OtlpOptions):
    endpoint: str | None = field(default=None, repr=False)
    """The URL prefix to which `/v1/traces`, `/v1/logs` or `/v1/metrics` is appended."""
    traces_endpoint: str | None = field(default=None, repr=False)
    """A complete URL, used unchanged."""
    logs_endpoint: str | None = field(default=None, repr=False)
    metrics_endpoint: str | None = field(default=None, repr=False)
    encoding: Literal["proto", "json"] = "proto"
    compression: Literal["gzip", "zstd", "snappy", "x-snappy-framed", "lz4", "zlib", "deflate", "none"] = "gzip"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.get_urls():
            raise ConfigError("endpoint", "is required: the backend URL, such as https://backend:4318")

    def has_endpoint(self, signal: Signal) -> bool:
        return bool(self.get_otlp_endpoints(signal))

    def get_otlp_endpoints(self, signal: Signal) -> dict[str, str]:
        endpoints = {"endpoint": self.endpoint, f"{signal}_endpoint": self._get_signal_endpoint(signal)}
        return {option_name: endpoint for option_name, endpoint in endpoints.items() if endpoint}

    def get_urls(self) -> dict[Signal, SplitResult]:
        headers = self.get_header_values()
        base_url = None if self.endpoint is None else parse_url("endpoint", self.endpoint, headers=headers)
        urls = {}
        for signal in SIGNALS:
            if signal_url := self._get_signal_endpoint(signal):
                urls[signal] = parse_url(f"{signal}_endpoint", signal_url, headers=headers)
            elif base_url:
                # Backends document their traces URL, so `endpoint` often already ends in `/v1/traces`.
                urls[signal] = base_url._replace(
                    path=f"{base_url.path.rstrip('/').removesuffix('/v1/traces')}/v1/{signal}"
                )
        return urls

    def _get_signal_endpoint(self, signal: Signal) -> str | None:
        return {"traces": self.traces_endpoint, "logs": self.logs_endpoint, "metrics": self.metrics_endpoint}[signal]


class _JsonPartialSuccess(msgspec.Struct, rename="camel"):
    rejected_spans: int = 0
    rejected_log_records: int = 0
    rejected_data_points: int = 0
    error_message: str = ""


class _JsonResponse(msgspec.Struct, rename="camel"):
    partial_success: _JsonPartialSuccess = msgspec.field(default_factory=_JsonPartialSuccess)


class OtlpHttpExporter(OtlpExporter):
    Options = OtlpHttpOptions
    options: OtlpHttpOptions
    compressors = HTTP_COMPRESSORS

    def __init__(self, options: OtlpHttpOptions, context: ExporterContext) -> None:
        super().__init__(options, context)
        self._client: HttpClient | None = None
        self._urls = options.get_urls()
        self._headers = {"Content-Type": JSON_CONTENT_TYPE if options.encoding == "json" else PROTOBUF_CONTENT_TYPE}
        if options.compression != "none":
            self._headers["Content-Encoding"] = options.compression

    async def start(self) -> None:
        self._client = HttpClient(self.options)

    async def export(self, batch: Batch) -> PartialSuccess | None:
        assert self._client, "export() called before start()"
        url = self._urls.get(batch.signal)
        if url is None:
            raise Refused(f"neither endpoint nor {batch.signal}_endpoint is set")
        body = await self._compress_body(await self._encode_batch(batch))
        response = await self._client.post(url, body, self._headers)
        if 200 <= response.status < 300:
            if response.content_type == JSON_CONTENT_TYPE:
                return self._parse_json_response(response.body)
            return self._parse_protobuf_response(response.body)
        message = (
            f"{get_host_and_port(url)} returned {response.status} {self._extract_error_message(response, url)}".rstrip()
        )
        raise create_http_error(response.status, message, response.retry_after)

    async def shutdown(self) -> None:
        if self._client:
            await self._client.close()

    async def _encode_batch(self, batch: Batch) -> bytes:
        if self.options.encoding == "proto":
            return batch.payload
        return await asyncio.to_thread(encode_json_request, batch.signal, batch.payload)

    def _parse_json_response(self, body: bytes) -> PartialSuccess | None:
        try:
            partial = msgspec.json.decode(body, type=_JsonResponse, strict=False).partial_success
        except ValueError, msgspec.DecodeError, RecursionError:
            return None
        rejected_count = partial.rejected_spans + partial.rejected_log_records + partial.rejected_data_points
        return self._create_partial_success(rejected_count, partial.error_message)

    def _extract_error_message(self, response: HttpResponse, url: SplitResult) -> str:
        if response.content_type != PROTOBUF_CONTENT_TYPE:
            text = response.body.decode(errors="replace")
        else:
            try:
                text = Status.FromString(response.body).message
            except DecodeError:
                return ""
        return self._sanitize_message(
            text, url.password or "", *(pair.partition("=")[2] for pair in url.query.split("&"))
        )
