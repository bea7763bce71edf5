"""Encodes the attributes, events and spans that a processed run adds."""

from collections.abc import Container

from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1 import trace_pb2
from xxhash import xxh3_64_digest

from collector.model import Span
from collector.otlp.enrich import encode_parent_id, encode_span_attributes, encode_span_event
from collector.otlp.wire import Envelope, encode_field
from collector.records import FindingRecord
from collector.run import Chain, Run

REVISION_SPAN_NAME = "triage.revision"
_LOCAL_PARENT_FLAGS = 0x100
_VERDICT_RANK = {
    None: 0,
    "ok": 0,
    "paused": 1,
    "cancelled": 2,
    "recovered": 3,
    "suspect": 4,
    "unrecovered": 5,
    "failed": 6,
}
_STATUS_RANK = {None: 0, "success": 0, "warning": 1, "failed": 2}


def encode_enrichments(run: Run, findings: list[FindingRecord]) -> dict[bytes, bytes]:
    """The bytes to append, by span id."""
    enrichments = {span_id: encode_span_attributes(attributes) for span_id, attributes in run.annotations.items()}
    if root := run.root:
        encoded = enrichments.get(root.id, b"") + encode_span_attributes(run.attributes)
        for finding in findings:
            encoded += _encode_finding_event(finding, root.end)
        enrichments[root.id] = encoded
    return enrichments


def get_severity_rank(run: Run) -> tuple[int, int, int]:
    return _STATUS_RANK[run.status], _VERDICT_RANK[run.verdict], len(run.findings)


def build_group_span(run: Run, chain: Chain, held: Container[bytes], enrichments: dict[bytes, bytes]) -> bytes | None:
    """Return a parent span for `chain`, and reparent its attempts. None unless all are held siblings."""
    first, last = chain.attempts[0], chain.attempts[-1]
    parent = run.by_id.get(first.parent_id)
    can_reparent = all(attempt.parent_id == first.parent_id and attempt.id in held for attempt in chain.attempts)
    if not can_reparent or not first.parent_id or (parent and parent.role == "note"):
        return None
    outcome = "recovered" if chain.recovered else "exhausted"
    span = trace_pb2.Span(
        trace_id=run.trace_id,
        span_id=xxh3_64_digest(b"group" + run.trace_id + first.id),
        parent_span_id=first.parent_id,
        name=f"{chain.name or first.name} · {len(chain.attempts)} attempts · {outcome}",
        kind=trace_pb2.Span.SPAN_KIND_INTERNAL,
        start_time_unix_nano=first.start,
        end_time_unix_nano=last.end,
    )
    for attempt in chain.attempts:
        enrichments[attempt.id] = enrichments.get(attempt.id, b"") + encode_parent_id(span.span_id)
    return span.SerializeToString() + encode_span_attributes(
        {
            "triage.retry.group": True,
            "triage.retry.chain": first.id.hex(),
            "triage.retry.attempts": len(chain.attempts),
            "triage.retry.outcome": outcome,
        }
    )


def build_revision_span(run: Run, root: Span, revision: int) -> tuple[Envelope, bytes]:
    """A zero-length child of `root` with the run's current attributes, since a backend never updates a span."""
    span = trace_pb2.Span(
        trace_id=run.trace_id,
        span_id=xxh3_64_digest(b"revision%d" % revision + run.trace_id + root.id),
        parent_span_id=root.id,
        flags=_LOCAL_PARENT_FLAGS,
        name=REVISION_SPAN_NAME,
        kind=trace_pb2.Span.SPAN_KIND_INTERNAL,
        start_time_unix_nano=root.end,
        end_time_unix_nano=root.end,
    )
    resource, source = Resource(), root.source
    for key, value in [
        ("service.name", source.service),
        ("service.version", source.version),
        ("deployment.environment.name", source.environment),
    ]:
        if value is not None:
            resource.attributes.add(key=key).value.string_value = value
    scope = InstrumentationScope(name="spantriage")
    envelope = Envelope(encode_field(1, resource.SerializeToString()), encode_field(1, scope.SerializeToString()))
    return envelope, span.SerializeToString() + encode_span_attributes(
        run.attributes | {"triage.run.revision": revision}
    )


def _encode_finding_event(finding: FindingRecord, time: int) -> bytes:
    return encode_span_event(
        "triage.finding",
        time,
        {
            "triage.finding.id": finding.id,
            "triage.finding.detector": finding.detector,
            "triage.finding.signals": tuple(finding.signals),
            "triage.finding.severity": finding.severity,
            "triage.finding.title": finding.title,
        },
    )
