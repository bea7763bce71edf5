"""A batch is divided into blocks without losing, reordering or exposing a span."""

import pytest

from collector.testing import agent, chat, request_of, spans_of
from exporters.triage.store import block_builder, blocks
from tests.exporters.triage.harness import dump_store

BLOCK_BYTES = 4000


@pytest.fixture(autouse=True)
def use_small_blocks(monkeypatch):
    monkeypatch.setattr(block_builder, "BLOCK_BYTES", BLOCK_BYTES)


def build_request(trace, call_count, reply="Done."):
    return request_of(spans_of(agent(*(chat(reply) for _ in range(call_count))), trace=trace))


def list_spans(payload):
    return [(envelope, span) for envelope, spans in blocks.parse_groups(payload) for span in spans]


@pytest.mark.parametrize("call_counts", [[], [1] * 30, [60], [1, 60, 60, 1, 1]], ids=str)
@pytest.mark.parametrize("unknown_field", [b"", b"\x10\x01"], ids=["", "unknown field"])
def test_blocks_have_every_span_in_order_and_are_bounded(call_counts, unknown_field):
    payload = unknown_field.join(build_request(trace, count) for trace, count in enumerate(call_counts, 1))

    requests = [b"".join(parts) for parts in block_builder.split_request(payload)]

    assert [*list_spans(request) for request in requests] == list_spans(payload)
    assert all(len(request) < 1.5 * BLOCK_BYTES for request in requests)
    assert len(requests) <= 2 * len(payload) / BLOCK_BYTES


@pytest.mark.parametrize("call_count", [1, 60], ids=["small resource", "resource larger than a block"])
def test_credential_is_masked_among_clean_resources(sqlite_triage, call_count):
    leaking_request = build_request(2, call_count, "password=Hunter3r2xK9")

    sqlite_triage.ingest_batch(build_request(1, 1) + leaking_request + build_request(3, 1))

    spans = sqlite_triage.list_items("/spans", **{"from": "1970-01-01T00:00:00Z"})
    assert [repr(spans).count(text) for text in ("password=[REDACTED]", "Done.")] == [call_count, 2]
    assert "Hunter3r2xK9" not in dump_store(sqlite_triage)
