"""Views of OTLP requests: OTLP's field numbers under other types, so that protobuf does the work in C.

`RequestView` leaves spans, log records and metrics as bytes. `SpansView` reads spans, and relies on the rule that
protobuf merges the repeats of a singular message: declared singular, a list of attributes becomes two columns, `keys`
and `values`, and all the spans of a request become one list. It declares every text field, so parsing it validates
their encoding. Only span attribute keys stay bytes; the reader decodes each distinct key list once. A merged view must
never be serialised.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1 import common_pb2

from collector.exporter import Signal
from collector.otlp.schema import ID_SIZES

_ANY_VALUE = common_pb2.AnyValue.DESCRIPTOR.full_name

_MESSAGES = {
    "Request": {1: "repeated Resource resources"},
    "Resource": {1: "bytes header", 2: "repeated Scope scopes", 3: "string schema_url"},
    "Scope": {1: "bytes header", 2: "repeated bytes items", 3: "string schema_url"},
    "Spans": {1: "MergedResources resources"},
    "MergedResources": {2: "MergedScopes scopes"},
    "MergedScopes": {2: "repeated Span spans"},
    "Span": {
        1: "bytes trace_id",
        2: "bytes span_id",
        3: "string trace_state",
        4: "bytes parent_span_id",
        5: "string name",
        6: "int32 kind",
        7: "fixed64 start",
        8: "fixed64 end",
        9: "RawColumns attributes",
        11: "repeated Event events",
        13: "Link links",
        15: "Status status",
        16: "fixed32 flags",
    },
    "Columns": {1: "repeated string keys", 2: f"repeated {_ANY_VALUE} values"},
    "RawColumns": {1: "repeated bytes keys", 2: f"repeated {_ANY_VALUE} values"},
    "Event": {1: "fixed64 time", 2: "string name", 3: "Columns attributes"},
    "Link": {3: "string trace_state", 4: "Columns attributes"},
    "Status": {2: "string message", 3: "int32 code"},
    "LinkIds": {1: "repeated bytes trace_id", 2: "repeated bytes span_id"},
    "LogIds": {9: "repeated bytes trace_id", 10: "repeated bytes span_id"},
    "ExemplarIds": {5: "repeated bytes trace_id", 4: "repeated bytes span_id"},
}
_ID_PATHS: dict[Signal, tuple[str, list[tuple[int, ...]]]] = {
    "traces": ("LinkIds", [(1, 2, 2, 13)]),
    "logs": ("LogIds", [(1, 2, 2)]),
    "metrics": ("ExemplarIds", [(1, 2, 2, 5, 1, 5), (1, 2, 2, 7, 1, 5), (1, 2, 2, 9, 1, 8), (1, 2, 2, 10, 1, 11)]),
}
"""The field numbers that lead from a request to the messages that refer to a span."""


def _declare_id_views() -> None:
    """Declare each path as singular fields, so that parsing merges all of a request's ids into two lists."""
    for signal, (leaf_name, paths) in _ID_PATHS.items():
        for path in paths:
            names = ["_".join(map(str, (signal, "Ids", *path[:depth]))) for depth in range(len(path))]
            for name, child_name, number in zip(names, [*names[1:], leaf_name], path, strict=True):
                _MESSAGES.setdefault(name, {})[number] = f"{child_name} field_{number}"


def build_view_classes(package: str, messages: dict[str, dict[int, str]]) -> dict[str, Any]:
    """Return a class for each of `messages`, which has the field declarations by field number."""
    field_type = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(
        name=f"{package}.proto", package=package, syntax="proto3", dependency=[common_pb2.DESCRIPTOR.name]
    )
    for message_name, fields in messages.items():
        message = file.message_type.add(name=message_name)
        for number, declaration in fields.items():
            *repeated, type_name, name = declaration.split()
            label = field_type.LABEL_REPEATED if repeated else field_type.LABEL_OPTIONAL
            field = message.field.add(name=name, number=number, label=label)
            if type_name.islower():
                field.type = getattr(field_type, f"TYPE_{type_name.upper()}")
            else:
                field.type = field_type.TYPE_MESSAGE
                field.type_name = f".{package}.{type_name}" if type_name in messages else f".{type_name}"
    pool = descriptor_pool.Default()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{package}.{name}")) for name in messages}


_declare_id_views()
_VIEWS = build_view_classes("spantriage.views", _MESSAGES)
RequestView = _VIEWS["Request"]
SpansView = _VIEWS["Spans"]
SpanView = _VIEWS["Span"]
_ID_VIEWS = {signal: _VIEWS[f"{signal}_Ids"] for signal in _ID_PATHS}

# A method call on a message first searches its fields for the method's name, which doubles the cost of these.
has_field, get_oneof_field = SpanView.HasField, SpanView.WhichOneof
clear_field, serialize_message = SpanView.ClearField, SpanView.SerializeToString


def check_reference_ids(signal: Signal, payload: bytes) -> None:
    """Raise `DecodeError` if an id in a link, log record or exemplar is neither empty nor of the right size."""
    view = _ID_VIEWS[signal].FromString(payload)
    for path in _ID_PATHS[signal][1]:
        ids = view
        for number in path:
            ids = getattr(ids, f"field_{number}")
        for name in ("trace_id", "span_id"):
            if not {0, ID_SIZES[name]}.issuperset(map(len, getattr(ids, name))):
                raise DecodeError(f"invalid {name}")


def count_items(payload: bytes) -> int:
    """Count the spans, log records or metrics in a request."""
    resources = RequestView.FromString(payload).resources
    return sum(len(scope.items) for resource in resources for scope in resource.scopes)
