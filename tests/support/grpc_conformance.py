"""The conformance suite of the gRPC client. A subclass provides the `server` fixture.

The server limits messages to 4 MiB. The request header `x-script` holds JSON with the optional keys `code`, `message`,
`delay_ms` and `retry_after`. A successful call returns a partial success with the SHA-256 digest of the request.
"""

import asyncio
import hashlib
import json
import time

import grpc
import pytest

from collector.exporter import BadData, PartialSuccess, Refused, RetryLater, TooLarge
from exporters.otlp import OtlpGrpcExporter
from tests.support.backends import Reply
from tests.support.exporting import build_span_batch, start_exporter

MAX_MESSAGE_BYTES = 4 << 20
STATUS_MESSAGES = [" leading space", "trailing space ", "100% naïve\nline"]


def reply_from_script(request):
    """The server's behaviour, as a `GrpcBackend` rule."""
    script = json.loads(request.headers["x-script"])
    time.sleep(script.get("delay_ms", 0) / 1000)
    if "code" not in script:
        return Reply(message=hashlib.sha256(request.body).hexdigest())
    code = next(code for code in grpc.StatusCode if code.value[0] == script["code"])
    return Reply(code, script.get("message", ""), script.get("retry_after"))


async def assert_delivered(exporter, batch):
    assert await exporter.export(batch) == PartialSuccess(0, hashlib.sha256(batch.payload).hexdigest())


class GrpcConformanceSuite:
    @pytest.fixture
    def connect(self, server, tmp_path):
        return lambda script=None, **options: start_exporter(
            OtlpGrpcExporter, tmp_path, endpoint=server, headers={"x-script": json.dumps(script or {})}, **options
        )

    @pytest.mark.parametrize("compression", ["gzip", "none"])
    async def test_messages_of_any_size_arrive_unchanged(self, connect, compression):
        async with connect(compression=compression) as exporter:
            for size in (0, 16_300, 65_500, 3_500_000, 1):
                await assert_delivered(exporter, build_span_batch(("a", size)))

    async def test_concurrent_and_repeated_calls_succeed(self, connect):
        async with connect() as exporter:
            for _ in range(12):
                await asyncio.gather(*(assert_delivered(exporter, build_span_batch(name)) for name in "abc"))

    @pytest.mark.parametrize("compression", ["gzip", "none"])
    async def test_the_size_limit_is_recognized_and_the_next_call_succeeds(self, connect, compression):
        async with connect(compression=compression) as exporter:
            with pytest.raises(TooLarge):
                await exporter.export(build_span_batch(("a", MAX_MESSAGE_BYTES + 1)))
            await assert_delivered(exporter, build_span_batch("b"))

    @pytest.mark.parametrize(
        ("code", "expected_error"), [(3, BadData), (8, RetryLater), (13, Refused), (14, RetryLater), (16, Refused)]
    )
    async def test_the_status_code_is_read(self, connect, code, expected_error):
        async with connect({"code": code}) as exporter:
            with pytest.raises(expected_error) as raised:
                await exporter.export(build_span_batch("a"))

        assert raised.type is expected_error

    @pytest.mark.parametrize("message", STATUS_MESSAGES)
    async def test_the_status_message_is_read(self, connect, message):
        async with connect({"code": 3, "message": message}) as exporter:
            with pytest.raises(BadData) as raised:
                await exporter.export(build_span_batch("a"))

        assert str(raised.value).split()[3:] == message.split()

    async def test_retry_info_is_read(self, connect):
        async with connect({"code": 8, "retry_after": 7}) as exporter:
            with pytest.raises(RetryLater) as raised:
                await exporter.export(build_span_batch("a"))

        assert raised.value.after == 7

    async def test_a_late_response_times_out(self, connect):
        async with connect({"delay_ms": 500}, timeout="50ms") as exporter:
            with pytest.raises(RetryLater):
                await exporter.export(build_span_batch("a"))

    async def test_keepalive_pings_do_not_end_slow_calls(self, connect):
        async with connect({"delay_ms": 150}, keepalive={"time": "10ms", "timeout": "20s"}) as exporter:
            for name in "abc":
                await assert_delivered(exporter, build_span_batch(name))

    @pytest.mark.parametrize("compression", ["zstd", "snappy"])
    async def test_an_unsupported_compression_is_not_taken_for_invalid_data(self, connect, compression):
        async with connect(compression=compression) as exporter:
            with pytest.raises(Refused) as raised:
                await exporter.export(build_span_batch("a"))

        assert raised.type is Refused
