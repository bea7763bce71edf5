"""Appended attributes decode to the values and types that were given."""

from opentelemetry.proto.trace.v1.trace_pb2 import Span

from collector.otlp.enrich import encode_span_attributes


def encode_and_decode(value):
    (attribute,) = Span.FromString(encode_span_attributes({"key": value})).attributes
    kind = attribute.value.WhichOneof("value")
    return kind, getattr(attribute.value, kind)


def test_equal_values_of_different_types_keep_their_types():
    assert [encode_and_decode(value) for value in (1, 1.0, True, -7, 0.25, "", "é\ud800")] == [
        ("int_value", 1),
        ("double_value", 1.0),
        ("bool_value", True),
        ("int_value", -7),
        ("double_value", 0.25),
        ("string_value", ""),
        ("string_value", "é?"),
    ]


def test_a_tuple_is_an_array():
    kind, array = encode_and_decode(("first", "x" * 200))

    assert (kind, [item.string_value for item in array.values]) == ("array_value", ["first", "x" * 200])
    assert encode_and_decode(())[0] == "array_value"
