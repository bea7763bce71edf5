"""Splits a request of any signal. Each item keeps its bytes, its resource, its scope and its order."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from collector.otlp.views import RequestView
from collector.otlp.wire import MAX_CACHED_ENVELOPE_BYTES

_FRAMING_BYTES = 6
"""The maximum size of a nested message's tag and length prefix."""


class RequestChunk(NamedTuple):
    payload: bytes
    items: int


class _Item(NamedTuple):
    resource: bytes
    scope: bytes
    body: bytes


def split_request(payload: bytes, max_bytes: int) -> list[RequestChunk]:
    """Return requests of at most `max_bytes`. An item that exceeds the limit gets a request of its own."""
    return list(iter_request_chunks(payload, max_bytes))


def iter_request_chunks(payload: bytes, max_bytes: int) -> Iterator[RequestChunk]:
    """The lazy form of `split_request`."""
    group: list[_Item] = []
    remaining_bytes = 0
    for item in _iter_items(payload):
        if group and (added_bytes := _get_added_bytes(item, group[-1])) <= remaining_bytes:
            remaining_bytes -= added_bytes
        else:
            if group:
                yield _build_chunk(group)
            # Allow an oversized envelope as many bytes of items, so that repeating it cannot multiply the output.
            envelope_bytes = len(item.resource) + len(item.scope)
            group, remaining_bytes = (
                [],
                max(max_bytes, 2 * envelope_bytes * (envelope_bytes > MAX_CACHED_ENVELOPE_BYTES))
                - _get_added_bytes(item, None),
            )
        group.append(item)
    if group:
        yield _build_chunk(group)


def bisect_request(payload: bytes) -> list[RequestChunk]:
    """Return two requests with half of the items each, or one if there is a single item."""
    items = list(_iter_items(payload))
    middle = len(items) // 2
    return [_build_chunk(half) for half in (items[:middle], items[middle:]) if half]


def _iter_items(payload: bytes) -> Iterator[_Item]:
    for resource in RequestView.FromString(payload).resources:
        # A repeated container stays valid after its field is cleared.
        scopes = [(scope.items, _serialize_without(scope, "items")) for scope in resource.scopes]
        envelope = _serialize_without(resource, "scopes")
        for bodies, scope in scopes:
            for body in bodies:
                yield _Item(envelope, scope, body)


def _serialize_without(message: Any, field_name: str) -> bytes:
    """Clear `field_name` and serialise the remaining fields, including unknown ones."""
    message.ClearField(field_name)
    return bytes(message.SerializeToString())


def _get_added_bytes(item: _Item, previous: _Item | None) -> int:
    added_bytes = len(item.body) + _FRAMING_BYTES
    if previous is None or item.resource != previous.resource:
        return added_bytes + len(item.resource) + len(item.scope) + 2 * _FRAMING_BYTES
    return added_bytes if item.scope == previous.scope else added_bytes + len(item.scope) + _FRAMING_BYTES


def _build_chunk(items: Iterable[_Item]) -> RequestChunk:
    request = RequestView()
    item_count = 0
    for envelope, resource_items in groupby(items, attrgetter("resource")):
        resource = request.resources.add()
        resource.MergeFromString(envelope)
        for scope_envelope, scope_items in groupby(resource_items, attrgetter("scope")):
            scope = resource.scopes.add()
            scope.MergeFromString(scope_envelope)
            scope.items.extend(item.body for item in scope_items)
            item_count += len(scope.items)
    return RequestChunk(request.SerializeToString(), item_count)
