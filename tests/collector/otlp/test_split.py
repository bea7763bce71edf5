import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from collector.otlp.split import bisect_request, split_request
from tests.support.backends import REQUESTS
from tests.support.wire import build_request_bytes

FIELDS = {
    "traces": ("resource_spans", "scope_spans", "spans", "name"),
    "logs": ("resource_logs", "scope_logs", "log_records", "severity_text"),
    "metrics": ("resource_metrics", "scope_metrics", "metrics", "name"),
}
UNKNOWN_FIELD = b"\xf8\x01\x07"
item_sizes = st.lists(st.lists(st.lists(st.integers(0, 400), max_size=6), max_size=3), max_size=3)


def build_request(signal, sizes):
    resources, scopes, items, text = FIELDS[signal]
    request = REQUESTS[signal]()
    for resource_index, scope_sizes in enumerate(sizes):
        resource = getattr(request, resources).add(schema_url=f"resource {resource_index}")
        resource.resource.attributes.add(key="service.name").value.int_value = resource_index
        resource.MergeFromString(UNKNOWN_FIELD)
        for scope_index, sizes_in_scope in enumerate(scope_sizes):
            scope = getattr(resource, scopes).add(
                schema_url=f"scope {scope_index}", scope={"name": f"library {scope_index}"}
            )
            for item_index, size in enumerate(sizes_in_scope):
                getattr(scope, items).add(**{text: f"{item_index}" + "x" * size})
    return request.SerializeToString()


def list_items_with_envelopes(signal, payload):
    resources, scopes, items, _ = FIELDS[signal]
    return [
        (resource.resource, resource.schema_url, scope.scope, scope.schema_url, item)
        for resource in getattr(REQUESTS[signal].FromString(payload), resources)
        for scope in getattr(resource, scopes)
        for item in getattr(scope, items)
    ]


@pytest.mark.parametrize("signal", FIELDS)
@settings(derandomize=True, max_examples=60, deadline=None)
@given(sizes=item_sizes, limit=st.integers(1, 1500))
def test_split_preserves_order_and_envelopes_within_the_limit(signal, sizes, limit):
    payload = build_request(signal, sizes)

    chunks = split_request(payload, limit)

    assert [
        item for chunk in chunks for item in list_items_with_envelopes(signal, chunk.payload)
    ] == list_items_with_envelopes(signal, payload)
    for chunk in chunks:
        assert chunk.items == len(list_items_with_envelopes(signal, chunk.payload)) > 0
        assert len(chunk.payload) <= limit or chunk.items == 1
        assert UNKNOWN_FIELD in chunk.payload


def test_split_fills_each_chunk():
    assert [chunk.items for chunk in split_request(build_request("traces", [[[1000] * 10]]), 4500)] == [4, 4, 2]


@pytest.mark.parametrize(("count", "halves"), [(0, []), (1, [1]), (2, [1, 1]), (5, [2, 3])])
def test_bisect_request(count, halves):
    assert [chunk.items for chunk in bisect_request(build_request("logs", [[[5] * count]]))] == halves


def test_a_huge_resource_is_not_copied_for_each_item():
    payload = build_request_bytes(*[b"\x2a\x01a"] * 1000, resource=bytes(200_000))

    assert [chunk.items for chunk in split_request(payload, 100_000)] == [1000]
