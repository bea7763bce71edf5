import pytest
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.metrics.v1.metrics_pb2 import Metric

from collector.otlp.consumer import MalformedRequestError
from collector.otlp.repair import RepairedRequest, repair_request
from collector.otlp.wire import encode_field
from tests.support.wire import build_request_bytes, build_span_bytes, parse_span_names, parse_spans

UNKNOWN_FIELD = encode_field(99, b"\xff")
BEFORE, AFTER = build_span_bytes("before") + UNKNOWN_FIELD, build_span_bytes("after", parent_span_id=bytes(8))


def encode_attribute(value):
    return encode_field(1, b"k") + encode_field(2, value)


def encode_nested_attribute(depth):
    value = encode_field(1, b"a")
    for _ in range(depth):
        value = encode_field(5, encode_field(1, value))
    return encode_attribute(value)


INVALID_SPANS = {
    "a short trace id": (build_span_bytes(trace_id=b"12345678"), "trace_id has 8 bytes, not 16"),
    "a trace id of zeros": (build_span_bytes(trace_id=bytes(16)), "trace_id is missing or all zeros"),
    "no span id": (build_span_bytes(span_id=b""), "span_id is missing or all zeros"),
    "a long parent id": (build_span_bytes(parent_span_id=b"123456789"), "parent_span_id has 9 bytes"),
    "a short id in a link": (build_span_bytes(links=[{"span_id": b"1"}]), "span_id has 1 bytes"),
    "truncated": (build_span_bytes()[:-1], "truncated"),
    "not protobuf": (b"\x0f\x0f", "corrupt"),
    "too deep only within its request": (
        build_span_bytes() + encode_field(9, encode_nested_attribute(48)),
        "nested too deeply",
    ),
    "far too deep": (build_span_bytes() + encode_field(9, encode_nested_attribute(3000)), "nested too deeply"),
}


@pytest.mark.parametrize(("invalid_item", "reason"), INVALID_SPANS.values(), ids=INVALID_SPANS.keys())
def test_only_the_invalid_span_is_dropped_and_the_others_are_unchanged(invalid_item, reason):
    repaired = repair_request("traces", build_request_bytes(BEFORE, invalid_item, AFTER))

    assert (repaired.payload, repaired.rejected) == (build_request_bytes(BEFORE, AFTER), 1)
    assert repaired.message.startswith("1 span was rejected")
    assert reason in repaired.message


def test_a_valid_request_is_unchanged():
    deep = build_span_bytes() + encode_field(9, encode_nested_attribute(47))
    payload = (
        build_request_bytes(BEFORE, deep, resource=encode_field(1, encode_attribute(b"")), scope=encode_field(1, b"s"))
        + UNKNOWN_FIELD
    )

    assert repair_request("traces", payload) == RepairedRequest(payload, 0, "")


def test_invalid_text_is_replaced_wherever_it_is_and_bytes_are_not():
    def build_request(text):
        span = (
            build_span_bytes()
            + encode_field(9, encode_attribute(encode_field(1, text)))
            + encode_field(9, encode_attribute(encode_field(7, b"\xff")))
        )
        return build_request_bytes(
            span, resource=encode_field(1, encode_attribute(encode_field(1, text))), scope=encode_field(1, text)
        )

    assert repair_request("traces", build_request(b"a\xf0\x9f")) == RepairedRequest(
        build_request("a\ufffd".encode()), 0, "invalid UTF-8 was replaced with U+FFFD"
    )


def test_spans_are_never_forwarded_without_their_resource():
    repaired = repair_request(
        "traces", build_request_bytes(BEFORE, BEFORE, resource=b"\x0f") + build_request_bytes(AFTER)
    )

    assert (repaired.payload, repaired.rejected) == (build_request_bytes(AFTER), 2)
    assert "its resource cannot be read" in repaired.message


def test_a_request_with_only_bad_spans_is_left_empty():
    repaired = repair_request("traces", build_request_bytes(build_span_bytes(span_id=b"")))

    assert (repaired.payload, repaired.rejected) == (b"", 1)


def test_a_request_truncated_at_any_byte_keeps_its_complete_spans():
    spans = [build_span_bytes(name) for name in "abc"]
    first = build_request_bytes(*spans[:2], resource=encode_field(1, encode_attribute(b"")))
    payload = first + build_request_bytes(spans[2])

    for size in set(range(1, len(payload))) - {len(first)}:
        complete_names = [name for name, span in zip("abc", spans, strict=True) if span in payload[:size]]
        if complete_names:
            repaired = repair_request("traces", payload[:size])
            assert (parse_span_names(repaired.payload), repaired.rejected) == (complete_names, 1)
        else:
            with pytest.raises(MalformedRequestError):
                repair_request("traces", payload[:size])


@pytest.mark.parametrize("payload", [b'{"resourceSpans": []}', b"\x1f\x8b\x08", bytes(9), b"\xff" * 20])
def test_non_protobuf_input_is_malformed(payload):
    with pytest.raises(MalformedRequestError, match="not an OTLP traces request"):
        repair_request("traces", payload)


def test_the_field_count_is_limited():
    with pytest.raises(MalformedRequestError, match="too many fields"):
        repair_request(
            "traces", build_request_bytes(build_span_bytes() + b"\x30\x01" * 600_000 + encode_field(5, b"\xff"))
        )


def test_many_reasons_make_a_short_message():
    repaired = repair_request(
        "traces", build_request_bytes(BEFORE, *(build_span_bytes(span_id=b"1" * size) for size in range(9, 200)))
    )

    assert (len(parse_spans(repaired.payload)), repaired.rejected) == (1, 191)
    assert len(repaired.message) < 200


OTHER_SIGNALS = {
    "logs": (LogRecord(severity_text="no ids"), LogRecord(trace_id=b"1")),
    "metrics": (Metric(name="a"), Metric(sum={"data_points": [{"exemplars": [{"span_id": b"1"}]}]})),
}


@pytest.mark.parametrize("signal", OTHER_SIGNALS)
def test_other_signals_need_no_ids_but_have_none_of_a_wrong_size(signal):
    valid_item, invalid_item = (item.SerializeToString() for item in OTHER_SIGNALS[signal])

    repaired = repair_request(signal, build_request_bytes(invalid_item, valid_item))
    assert (repaired.payload, repaired.rejected) == (build_request_bytes(valid_item), 1)
