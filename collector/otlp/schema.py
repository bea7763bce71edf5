"""The structure that the three signals share, read from their protobuf descriptors."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

from collector.exporter import Signal

ID_SIZES = {"trace_id": 16, "span_id": 8, "parent_span_id": 8}
"""The size in bytes of each id field, in any message."""

UNREADABLE_MARKER = b"\x07"
"""Followed by a reason, the placeholder for a message that failed to convert. It is an invalid protobuf tag."""

_NAMES: dict[Signal, tuple[str, str]] = {
    "traces": ("trace", "span"),
    "logs": ("logs", "log record"),
    "metrics": ("metrics", "metric"),
}


@dataclass(frozen=True)
class Schema:
    request: Any
    response: Any
    nesting: tuple[Any, Any, Any]
    """The repeated fields that lead from a request to its resources, their scopes, and their items."""
    item_name: str


@cache
def get_schema(signal: Signal) -> Schema:
    stem, item_name = _NAMES[signal]
    module = import_module(f"opentelemetry.proto.collector.{stem}.v1.{stem}_service_pb2")
    request = getattr(module, f"Export{stem.title()}ServiceRequest")
    resources = request.DESCRIPTOR.fields_by_number[1]
    scopes = resources.message_type.fields_by_number[2]
    items = scopes.message_type.fields_by_number[2]
    response = getattr(module, f"Export{stem.title()}ServiceResponse")
    return Schema(request, response, (resources, scopes, items), item_name)


def iter_message_types(descriptor: Any) -> Iterator[Any]:
    """Yield `descriptor` and every message type reachable from it, once each."""
    reachable = [descriptor]
    for message in reachable:
        yield message
        for field in message.fields:
            if field.message_type and field.message_type not in reachable:
                reachable.append(field.message_type)
