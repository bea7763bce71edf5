import base64
import json
import math
from pathlib import Path

import pytest
from google.protobuf import json_format
from hypothesis import given, settings
from hypothesis import strategies as st

from collector.exporter import SIGNALS
from collector.otlp.consumer import MalformedRequestError
from collector.otlp.json_codec import MAX_ITEM_VALUES, decode_json_request, encode_json_request
from collector.otlp.json_limits import MAX_JSON_DEPTH, exceeds_delimiter_count, exceeds_max_depth
from collector.otlp.repair import repair_request
from collector.otlp.schema import ID_SIZES, get_schema
from tests.support.wire import SPAN_ID, TRACE_ID, build_request_json, build_span_json, parse_span_names, parse_spans

JS_BODIES = sorted(Path(__file__).with_name("js_bodies").glob("*.json"))


def convert_spans(*spans):
    return decode_json_request("traces", json.dumps(build_request_json(*spans)).encode())


def build_value_strategy(field, depth):
    if field.message_type:
        return generate_message(field.message_type, depth + 1)
    if size := ID_SIZES.get(field.name):
        return st.binary(min_size=size, max_size=size)
    return {
        field.CPPTYPE_STRING: st.binary(max_size=5) if field.type == field.TYPE_BYTES else st.text(max_size=5),
        field.CPPTYPE_BOOL: st.booleans(),
        field.CPPTYPE_DOUBLE: st.floats(allow_nan=False) | st.just(math.nan),
        field.CPPTYPE_ENUM: st.integers(0, 7),
        field.CPPTYPE_INT32: st.integers(-(2**31), 2**31 - 1),
        field.CPPTYPE_UINT32: st.integers(0, 2**32 - 1),
        field.CPPTYPE_INT64: st.integers(-(2**63), 2**63 - 1),
        field.CPPTYPE_UINT64: st.integers(0, 2**64 - 1),
    }[field.cpp_type]


@st.composite
def generate_message(draw, descriptor, depth=0):
    """Generate any message as a dict, with at least one item."""
    fields = {}
    for field in descriptor.fields:
        leads_to_items = depth < 3 and field.is_repeated and field.message_type
        if leads_to_items or (depth < 8 and draw(st.booleans())):
            values = build_value_strategy(field, depth)
            fields[field.name] = draw(st.lists(values, min_size=1, max_size=2) if field.is_repeated else values)
    if fields.get("key"):
        fields.pop("key_strindex", None)  # OTLP allows only one of the two in a KeyValue.
    return fields


def convert_ids_to_hex(value):
    if isinstance(value, list):
        return [convert_ids_to_hex(item) for item in value]
    if not isinstance(value, dict):
        return value
    ids = ("traceId", "spanId", "parentSpanId")
    return {
        key: base64.b64decode(item).hex() if key in ids else convert_ids_to_hex(item) for key, item in value.items()
    }


@pytest.mark.parametrize("signal", SIGNALS)
@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(data=st.data())
def test_agrees_with_the_protobuf_library(signal, data):
    request_type = get_schema(signal).request
    request = request_type(**data.draw(generate_message(request_type.DESCRIPTOR)))
    payload = request.SerializeToString()
    expected = convert_ids_to_hex(json_format.MessageToDict(request, use_integers_for_enums=True))

    assert json.loads(encode_json_request(signal, payload)) == expected
    for text in (
        json.dumps(expected),
        json_format.MessageToJson(request),
        json_format.MessageToJson(request, preserving_proto_field_name=True),
    ):
        assert request_type.FromString(decode_json_request(signal, text.encode())).SerializeToString() == payload


def test_ids_are_hex_in_either_case_and_nanoseconds_are_exact():
    link = {"traceId": TRACE_ID, "spanId": SPAN_ID.upper()}
    payload = convert_spans(
        build_span_json(traceId=TRACE_ID.upper(), links=[link], startTimeUnixNano=1700000000123456789)
    )

    (span,) = parse_spans(payload)
    assert (span.trace_id.hex(), span.links[0].span_id.hex()) == (TRACE_ID, SPAN_ID)
    assert span.start_time_unix_nano == 1700000000123456789
    assert json.loads(encode_json_request("traces", payload)) == build_request_json(
        build_span_json(links=[link | {"spanId": SPAN_ID}], startTimeUnixNano="1700000000123456789")
    )


EQUIVALENT_FIELDS = {
    "a base64 id": {"traceId": base64.b64encode(bytes.fromhex(TRACE_ID)).decode()},
    "an empty parent": {"parentSpanId": ""},
    "nulls": {"parentSpanId": None, "status": None, "attributes": None, "events": [None]},
    "an unknown field": {"future": {"traceId": [1]}},
    "an unknown enum name": {"kind": "SPAN_KIND_FUTURE"},
}


@pytest.mark.parametrize("fields", EQUIVALENT_FIELDS.values(), ids=EQUIVALENT_FIELDS.keys())
def test_equivalent_encodings_of_a_span(fields):
    assert convert_spans(build_span_json(**fields)) == convert_spans(build_span_json())


def test_a_hex_id_under_a_snake_case_key_is_still_hex():
    assert convert_spans({"trace_id": TRACE_ID, "span_id": SPAN_ID, "name": "a"}) == convert_spans(build_span_json())


VALUES = {
    "an int as a number": (b'{"intValue": 9007199254740993}', 9007199254740993),
    "an int with an exponent": (b'{"intValue": 1.700000000123456789e18}', 1700000000123456789),
    "an int that only a double holds": (b'{"intValue": 1e21}', 1e21),
    "a bare infinity": (b'{"doubleValue": -Infinity}', -math.inf),
    "standard base64": (b'{"bytesValue": "/+8="}', b"\xff\xef"),
    "URL-safe base64 with no padding": (b'{"bytesValue": "_-8"}', b"\xff\xef"),
    "a lone high surrogate": (rb'{"stringValue": "a\ud83d"}', "a\ufffd"),
    "a lone low surrogate": (rb'{"stringValue": "\uDE00a"}', "\ufffda"),
    "a lone high surrogate before a pair": (rb'{"stringValue": "\ud83d\ud83d\ude00"}', "\ufffd😀"),
    "an escaped backslash is no escape": (rb'{"stringValue": "\\ud83d\ude00"}', "\\ud83d\ufffd"),
    "invalid UTF-8": (b'{"stringValue": "a\xffb"}', "a\ufffdb"),
    "JSON in a string is left alone": (rb'{"stringValue": "\"sum\": NaN\ud83d"}', '"sum": NaN\ufffd'),
}


@pytest.mark.parametrize(("text", "expected"), VALUES.values(), ids=VALUES.keys())
def test_attribute_value_conversion(text, expected):
    body = json.dumps(build_request_json(build_span_json(attributes=[{"key": "k", "value": "VALUE"}]))).encode()

    (span,) = parse_spans(decode_json_request("traces", body.replace(b'"VALUE"', text)))
    ((_, value),) = span.attributes[0].value.ListFields()
    assert (value, type(value)) == (expected, type(expected))


def build_nested_attributes(depth):
    value = {"stringValue": "a"}
    for _ in range(depth):
        value = {"arrayValue": {"values": [value]}}
    return [{"key": "k", "value": value}]


INVALID_SPANS = {
    "an id that is not hex": (build_span_json(traceId="z" * 32), "traceId has a value"),
    "a short id": (build_span_json(traceId=SPAN_ID), "trace_id has 8 bytes"),
    "an id that lost a leading zero": (build_span_json(spanId=SPAN_ID[1:]), "spanId has a value"),
    "a negative time": (build_span_json(endTimeUnixNano=-1), "endTimeUnixNano has a value"),
    "a name that is a number": (build_span_json(name=5), "name has a value"),
    "attributes as an object": (build_span_json(attributes={"k": "v"}), "attributes has a value"),
    "no object": ("span", "not a JSON object"),
    "too deep to normalise": (
        build_span_json(kind="SPAN_KIND_SERVER", attributes=build_nested_attributes(400)),
        "limit: 256 JSON levels",
    ),
    "too deep": (build_span_json(attributes=build_nested_attributes(60)), "nested too deeply"),
    "too large to normalise": (build_span_json("a" * 17_000_000, kind="SPAN_KIND_SERVER"), "too large to normalise"),
    "too many values": (build_span_json(attributes=[{}] * MAX_ITEM_VALUES), "values"),
}


@pytest.mark.parametrize(("invalid_span", "reason"), INVALID_SPANS.values(), ids=INVALID_SPANS.keys())
def test_only_the_invalid_span_is_rejected(invalid_span, reason):
    repaired = repair_request(
        "traces", convert_spans(build_span_json("before"), invalid_span, build_span_json("after"))
    )

    assert (parse_span_names(repaired.payload), repaired.rejected) == (["before", "after"], 1)
    assert reason in repaired.message


MALFORMED = {
    "truncated": (b'{"resourceSpans": [{"scope', "unexpected end of input"),
    "text": (b"hello", "not valid JSON"),
    "two requests": (b"{}{}", "trailing characters"),
    "an array": (b"[]", "not an OTLP request"),
    "a wrong envelope": (b'{"resourceSpans": {}}', "resourceSpans"),
    "a NUL beside a lone high surrogate": (b'{"a": "\0\\ud83d"}', "not valid JSON"),
    "more lone surrogates than the repair limit": (b'{"a": "' + rb"\udc00" * 100_001 + b'"}', "surrogate"),
    "a schema URL that is not a string": (b'{"resourceSpans": [{"schemaUrl": 1}]}', "not an OTLP request"),
    "one level over the depth limit": (b'{"a":' + b"[" * MAX_JSON_DEPTH, "nested too deeply"),
    "truncated at the depth limit": (b'{"a":' + b"[" * (MAX_JSON_DEPTH - 1), "unexpected end of input"),
    "deeper than the stack": (b'{"a":' + b"[" * 2_000_000, "nested too deeply"),
    "deep": (b'{"a":' + b"[" * 100_000, "nested too deeply"),
}


@pytest.mark.parametrize(("body", "message"), MALFORMED.values(), ids=MALFORMED.keys())
def test_malformed_requests_are_rejected(body, message):
    with pytest.raises(MalformedRequestError, match=message):
        decode_json_request("traces", body)


@pytest.mark.parametrize("body", [b"{}", b'\xef\xbb\xbf{"resourceSpans": []}', b'{"resourceSpans": null}'])
def test_an_empty_request(body):
    assert decode_json_request("traces", body) == b""


@pytest.mark.parametrize("path", JS_BODIES, ids=lambda path: path.name)
def test_bodies_of_the_javascript_exporter(path):
    sent = [
        span
        for entry in json.loads(path.read_bytes())["resourceSpans"]
        for scope in entry["scopeSpans"]
        for span in scope["spans"]
    ]

    spans = parse_spans(decode_json_request("traces", path.read_bytes()))
    assert [(span.span_id.hex(), str(span.end_time_unix_nano), len(span.attributes)) for span in spans] == [
        (span["spanId"], span["endTimeUnixNano"], len(span["attributes"])) for span in sent
    ]


@pytest.mark.parametrize(("text", "expected"), [(b"[1,2,3]", False), (b"[1,2,3,4]", True), (rb'["a,\",,",2]', False)])
def test_only_delimiters_outside_strings_count(text, expected):
    assert exceeds_delimiter_count(2, b",", text) is expected


def test_brackets_in_strings_do_not_count_as_depth():
    assert not exceeds_max_depth(json.dumps(['"' + "[" * 1000]).encode())


@pytest.mark.parametrize("value", [{"bytesValue": "null"}, {"bytesValue": "NULL"}, {"stringValue": "null"}])
def test_text_that_spells_null_keeps_its_value(value):
    request = {"resourceSpans": [{"resource": {"attributes": [{"key": "a", "value": value}]}}]}

    payload = decode_json_request("traces", json.dumps(request).encode())

    assert json.loads(encode_json_request("traces", payload)) == request
