"""Redacts a batch before its delivery, failing closed."""

from collector.exporter import Batch
from collector.otlp.split import bisect_request
from collector.semconv.redaction import RedactionError, Redactor


def redact_batch(redactor: Redactor, batch: Batch) -> Batch:
    """Return the batch without the items that cannot be redacted. CPU-bound."""
    try:
        return Batch(batch.signal, redactor.redact_request(batch.signal, batch.payload), batch.count)
    except RedactionError:
        chunks = bisect_request(batch.payload)
    halves = [redact_batch(redactor, Batch(batch.signal, *chunk)) for chunk in chunks] if len(chunks) > 1 else []
    return Batch(batch.signal, b"".join(half.payload for half in halves), sum(half.count for half in halves))
