import asyncio
import gzip
import io
import json
import zlib
from compression import zstd

import cramjam
import pytest
from google.rpc.status_pb2 import Status

from collector.otlp.consumer import ExportResult, MalformedRequestError, NoPipelineError, UnavailableError
from tests.support.wire import (
    build_request_bytes,
    build_request_json,
    build_span_bytes,
    build_span_json,
    parse_span_names,
)

PROTOBUF, JSON = "application/x-protobuf", "application/json"
PAYLOAD = build_request_bytes(build_span_bytes())
BODIES = {PROTOBUF: PAYLOAD, JSON: json.dumps(build_request_json(build_span_json())).encode()}
COMPRESSORS = {
    "identity": bytes,
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "zstd": lambda body: zstd.compress(body, options={zstd.CompressionParameter.content_size_flag: 0}),
    "zlib": zlib.compress,
    "snappy": lambda body: bytes(cramjam.snappy.compress_raw(body)),
    "x-snappy-framed": lambda body: bytes(cramjam.snappy.compress(body)),
    "lz4": lambda body: bytes(cramjam.lz4.compress(body)),
}
MIB = 1024 * 1024


async def iter_chunks(body):
    middle = len(body) // 2
    yield body[:middle]
    yield body[middle:]


def get_error_message(response):
    return (
        json.loads(response.body)["message"]
        if response.content_type == JSON
        else Status.FromString(response.body).message
    )


async def send_request_head(harness, headers):
    reader, writer = await asyncio.open_connection("127.0.0.1", harness.get_port("http"))
    writer.write(f"POST /v1/traces HTTP/1.1\r\nHost: a\r\nContent-Type: {PROTOBUF}\r\n{headers}\r\n\r\n".encode())
    return reader, writer


async def read_status(reader):
    return int((await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), 30)).split()[1])


@pytest.mark.parametrize("encoding", COMPRESSORS)
@pytest.mark.parametrize(("media_type", "empty_response"), [(PROTOBUF, b""), (JSON, b"{}")])
async def test_a_chunked_request_is_answered_in_its_own_encoding(start_receiver, encoding, media_type, empty_response):
    harness = await start_receiver()
    body = iter_chunks(COMPRESSORS[encoding](BODIES[media_type]))

    response = await harness.send_http(body, content_type=f"{media_type}; charset=utf-8", content_encoding=encoding)
    assert (response.status, response.content_type, response.body) == (200, media_type, empty_response)
    assert harness.requests == [("traces", PAYLOAD)]


@pytest.mark.parametrize("size", [200_000, 12_000_000])
@pytest.mark.parametrize("encoding", ["identity", "gzip"])
async def test_large_json(start_receiver, size, encoding):
    harness = await start_receiver()
    body = COMPRESSORS[encoding](json.dumps(build_request_json(build_span_json("a," * (size // 2)))).encode())

    assert (await harness.send_http(io.BytesIO(body), content_type=JSON, content_encoding=encoding)).status == 200
    assert parse_span_names(harness.requests[0][1]) == ["a," * (size // 2)]


@pytest.mark.parametrize(("media_type", "body"), [(PROTOBUF, b""), (JSON, b"{}"), (JSON, b"")])
async def test_an_empty_request_is_a_success(start_receiver, media_type, body):
    assert (await (await start_receiver()).send_http(body, content_type=media_type)).status == 200


@pytest.mark.parametrize(
    ("signal", "key"), [("traces", "rejectedSpans"), ("logs", "rejectedLogRecords"), ("metrics", "rejectedDataPoints")]
)
async def test_partial_success(start_receiver, signal, key):
    harness = await start_receiver()
    harness.result = ExportResult(2, "why")

    response = await harness.send_http(b"{}", path=f"/v1/{signal}", content_type=JSON)
    assert (response.status, json.loads(response.body)) == (200, {"partialSuccess": {key: "2", "errorMessage": "why"}})
    assert harness.requests == [(signal, b"")]


CONSUMER_ERRORS = {
    "malformed": (MalformedRequestError("why"), 400, "why"),
    "no pipeline": (NoPipelineError("why"), 404, "why"),
    "unavailable": (UnavailableError("why"), 503, "why"),
    "an internal error is retryable": (
        KeyError("private"),
        503,
        "internal error; see the spantriage log",
    ),
}


@pytest.mark.parametrize("media_type", BODIES)
@pytest.mark.parametrize(("result", "status", "message"), CONSUMER_ERRORS.values(), ids=CONSUMER_ERRORS.keys())
async def test_consumer_errors_map_to_http_statuses(start_receiver, media_type, result, status, message):
    harness = await start_receiver()
    harness.result = result

    response = await harness.send_http(BODIES[media_type], content_type=media_type)
    assert (response.status, response.content_type, get_error_message(response)) == (status, media_type, message)
    assert response.headers.get("Retry-After") == ("1" if status == 503 else None)


BAD_REQUESTS = {
    "unsupported path": (PAYLOAD, {"path": "/"}, 404, "not_found"),
    "unsupported method": (PAYLOAD, {"method": "PUT"}, 405, "wrong_method"),
    "unsupported media type": (PAYLOAD, {"content_type": "text/plain"}, 415, "wrong_media_type"),
    "unsupported compression": (PAYLOAD, {"content_encoding": "br"}, 415, "wrong_media_type"),
    "truncated JSON": (BODIES[JSON][:-5], {"content_type": JSON}, 400, "malformed"),
    "deep JSON": (b'{"a":' * 100_000, {"content_type": JSON}, 400, "malformed"),
    "too many JSON values": (
        gzip.compress(b'{"resourceSpans":[' + b"{}," * 2_100_000 + b"{}]}"),
        {"content_type": JSON, "content_encoding": "gzip"},
        413,
        "too_large",
    ),
    **{
        f"{defect} {encoding}": (body, {"content_encoding": encoding}, 400, "malformed")
        for encoding in list(COMPRESSORS)[1:]
        for defect, body in {
            "invalid": PAYLOAD,
            "truncated": COMPRESSORS[encoding](PAYLOAD)[:-3],
            "trailing bytes after": COMPRESSORS[encoding](PAYLOAD) + b"more",
        }.items()
    },
}


@pytest.mark.parametrize(("body", "arguments", "status", "reason"), BAD_REQUESTS.values(), ids=BAD_REQUESTS.keys())
async def test_invalid_requests_get_a_message_and_are_counted(start_receiver, caplog, body, arguments, status, reason):
    harness = await start_receiver()

    response = await harness.send_http(body, **arguments)
    assert (response.status, harness.get_refusal_count("http", reason), harness.requests, caplog.text) == (
        status,
        1,
        [],
        "",
    )
    assert get_error_message(response)


@pytest.mark.parametrize("encoding", COMPRESSORS)
@pytest.mark.parametrize("limit", [1000, 5 * MIB])
async def test_the_limit_counts_decompressed_bytes(start_receiver, encoding, limit):
    harness = await start_receiver(http={"max_request_body_size": limit})

    for size, status in [(limit + 1, 413), (limit, 200)]:
        response = await harness.send_http(iter_chunks(COMPRESSORS[encoding](bytes(size))), content_encoding=encoding)
        assert response.status == status
    assert [len(payload) for _, payload in harness.requests] == [limit]


async def test_decompression_bombs_do_not_affect_other_requests(start_receiver):
    harness = await start_receiver()
    compressed_gigabyte = gzip.compress(bytes(8 * MIB)) * 128

    posts = [harness.send_http(io.BytesIO(compressed_gigabyte), content_encoding="gzip") for _ in range(4)]
    replies = await asyncio.gather(*posts, harness.send_http(PAYLOAD))
    assert [response.status for response in replies] == [413, 413, 413, 413, 200]


async def test_a_declared_size_is_refused_before_the_body(start_receiver):
    reader, writer = await send_request_head(
        await start_receiver(), f"Content-Length: {65 * MIB}\r\nExpect: 100-continue"
    )

    assert await read_status(reader) == 413
    writer.close()


async def test_a_stalled_client_times_out_without_blocking_others(start_receiver):
    harness = await start_receiver(read_timeout="1s")
    reader, writer = await send_request_head(harness, "Content-Length: 100")

    assert (await harness.send_http(PAYLOAD)).status == 200
    assert await read_status(reader) == 408
    writer.close()


async def test_invalid_http_is_rejected_without_logging_the_token(start_receiver, caplog):
    harness = await start_receiver()
    for headers in ["Authorization: Bearer \0secret", "Transfer-Encoding: chunked\r\n\r\nzz"]:
        reader, writer = await send_request_head(harness, headers)
        assert await read_status(reader) == 400
        writer.close()

    assert (harness.requests, caplog.text) == ([], "")


async def test_a_partly_received_body_is_accepted_during_shutdown(start_receiver):
    harness = await start_receiver()
    reader, writer = await send_request_head(harness, f"Content-Length: {len(PAYLOAD)}\r\nExpect: 100-continue")
    assert await read_status(reader) == 100

    shutdown_task = asyncio.create_task(harness.receiver.shutdown())
    _, unfinished = await asyncio.wait([shutdown_task], timeout=0.2)
    writer.write(PAYLOAD)

    assert (await read_status(reader), harness.requests, unfinished) == (200, [("traces", PAYLOAD)], {shutdown_task})
    await shutdown_task
    writer.close()


@pytest.mark.parametrize(
    ("encoding", "compressor"), [("gzip", "gzip"), ("zstd", "zstd"), ("lz4", "lz4"), ("snappy", "x-snappy-framed")]
)
async def test_concatenated_frames_are_one_body(start_receiver, encoding, compressor):
    harness = await start_receiver()
    body = COMPRESSORS[compressor](PAYLOAD[:9]) + COMPRESSORS[compressor](PAYLOAD[9:])

    response = await harness.send_http(body, content_encoding=encoding)
    assert (response.status, harness.requests) == (200, [("traces", PAYLOAD)])


async def test_a_snappy_block_that_declares_four_gigabytes_is_too_large(start_receiver):
    response = await (await start_receiver()).send_http(b"\xff\xff\xff\xff\x0f\x00a", content_encoding="snappy")

    assert response.status == 413


async def test_custom_url_path(start_receiver):
    harness = await start_receiver(http={"traces_url_path": "otel/spans"})

    assert (await harness.send_http(PAYLOAD, path="/otel/spans")).status == 200
    assert (await harness.send_http(PAYLOAD)).status == 404
