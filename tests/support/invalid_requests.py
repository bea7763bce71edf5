"""Requests that a sidecar must reject or repair, each with its expected response."""

import gzip
import json
from functools import cache

from tests.support.wire import build_request_bytes, build_request_json, build_span_bytes, build_span_json

PROTOBUF, JSON = {"Content-Type": "application/x-protobuf"}, {"Content-Type": "application/json"}
GZIP = {"Content-Encoding": "gzip"}


@cache
def build_gzipped_gigabyte():
    return gzip.compress(bytes(1 << 24)) * 64


def build_linked_span(trace_id):
    return build_span_bytes("linked", trace_id=b"l" * 16, links=[{"trace_id": trace_id, "span_id": b"s" * 8}])


def build_invalid_requests():
    """Map each case to its body, headers, expected HTTP status, and the names of the spans that are forwarded."""
    json_body = json.dumps(build_request_json(build_span_json())).encode()
    valid_span = build_span_bytes("valid")
    return {
        "truncated protobuf": (build_request_bytes(valid_span)[:-9], PROTOBUF, 400, []),
        "truncated JSON": (json_body[:-9], JSON, 400, []),
        "deeply nested JSON": (b'{"resourceSpans":' + b"[" * 200_000 + b"]" * 200_000 + b"}", JSON, 400, []),
        "invalid gzip": (build_request_bytes(valid_span), PROTOBUF | GZIP, 400, []),
        "a gigabyte in gzip": (build_gzipped_gigabyte(), PROTOBUF | GZIP, 413, []),
        "a wrong media type": (json_body, {"Content-Type": "text/plain"}, 415, []),
        "invalid ids": (
            build_request_bytes(build_span_bytes(trace_id=b"short"), valid_span),
            PROTOBUF,
            200,
            ["valid"],
        ),
        "an invalid id in a link": (
            build_request_bytes(build_linked_span(bytes(25)), build_linked_span(b"t" * 16)),
            PROTOBUF,
            200,
            ["linked"],
        ),
        "invalid UTF-8": (
            build_request_bytes(build_span_bytes("caf?").replace(b"caf?", b"caf\xe9")),
            PROTOBUF,
            200,
            ["caf\ufffd"],
        ),
    }
