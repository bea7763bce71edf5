"""Converts a stored span to its API representation."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import UNSET, Meta, Struct, UnsetType, field
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, Span, Status

from collector.model import Failure, Kind
from collector.records import rfc3339
from collector.semconv import convert_attributes, read_encoded_span
from exporters.triage.store.terms import ERROR_CLASS_KEY

SpanStatus = Literal["ok", "error"]
Attributes = dict[str, Any]
MAX_SUMMARY_MESSAGE_LENGTH = 300


class StoredSpan(NamedTuple):
    resource: bytes
    encoded: bytes
    span: Span


class SpanError(Struct, kw_only=True):
    error_class: Annotated[str | None, Meta(description="Null for control flow.")] = field(name="class")
    cause: str | None
    code: str | None
    origin: Annotated[bool | None, Meta(description="False for a propagated error.")]
    recovered: bool | None
    exception_type: str | None
    message: str
    stacktrace: str | UnsetType | None = UNSET


class SpanAttempt(Struct):
    chain: str
    attempt: int
    outcome: str | None


class ModelUse(Struct):
    provider: str | None
    requested_model: str | None
    response_model: str | None
    input_tokens: int | None
    output_tokens: int | None
    cache_read_tokens: int | None
    fallback_from: str | None
    cost_usd: float | None = None


class SpanEvent(Struct):
    name: str
    time: str
    attributes: Attributes


class SpanRecord(Struct, kw_only=True):
    trace_id: str
    span_id: str
    parent_id: str | None
    name: str
    kind: Kind
    subject: Annotated[str | None, Meta(description="The agent's, tool's or model's name.")]
    service: str | None
    start: str
    start_unix_micro: int
    duration_ms: float
    status: SpanStatus
    error: SpanError | None
    retry: SpanAttempt | None
    model: ModelUse | None
    attributes: Attributes | UnsetType = UNSET
    events: list[SpanEvent] | UnsetType = UNSET
    resource: Attributes | UnsetType = UNSET


def get_span_status(stored: StoredSpan) -> SpanStatus:
    """A tool can fail with an OK span status, so `triage.error.class` also marks an error."""
    span = stored.span
    classified = ERROR_CLASS_KEY in stored.encoded and any(
        attribute.key == "triage.error.class" for attribute in span.attributes
    )
    return "error" if classified or span.status.code == Status.STATUS_CODE_ERROR else "ok"


def build_span_record(stored: StoredSpan, *, with_attributes: bool) -> SpanRecord:
    span = stored.span
    facts = read_encoded_span(stored.encoded)
    annotations = (
        _decode_attributes(attribute for attribute in span.attributes if attribute.key.startswith("triage."))
        if b"triage." in stored.encoded
        else {}
    )
    status = get_span_status(stored)
    resource = _decode_resource(stored.resource)
    record = SpanRecord(
        trace_id=span.trace_id.hex(),
        span_id=span.span_id.hex(),
        parent_id=span.parent_span_id.hex() or None,
        name=span.name,
        kind=facts.kind,
        subject=facts.subject,
        service=_get_string(resource, "service.name"),
        start=rfc3339(span.start_time_unix_nano),
        start_unix_micro=span.start_time_unix_nano // 1000,
        duration_ms=round(max(span.end_time_unix_nano - span.start_time_unix_nano, 0) / 1e6, 3),
        status=status,
        error=_build_error(span, facts.failure, annotations, with_details=with_attributes)
        if status == "error"
        else None,
        retry=_build_attempt(annotations),
        model=None,
    )
    if facts.kind == "model":
        # A call that raised has no response, so its only model name is the requested one.
        has_raised = facts.failure and facts.failure.raised
        record.model = ModelUse(
            facts.provider,
            facts.requested_model or (facts.subject if has_raised else None),
            None if has_raised else facts.subject,
            facts.input_tokens,
            facts.output_tokens,
            facts.cache_read_tokens,
            _get_string(annotations, "triage.fallback.from"),
        )
    if with_attributes:
        record.attributes = _decode_attributes(span.attributes)
        record.events = [
            SpanEvent(event.name, rfc3339(event.time_unix_nano), _decode_attributes(event.attributes))
            for event in span.events
        ]
        record.resource = resource
    return record


def _build_error(span: Span, failure: Failure | None, annotations: Attributes, *, with_details: bool) -> SpanError:
    exceptions = [event for event in span.events if event.name == "exception"]
    exception = _decode_attributes(exceptions[-1].attributes) if exceptions else {}
    failure = failure or Failure(raised=False)
    message = _get_string(exception, "exception.message") or failure.message or span.status.message
    return SpanError(
        error_class=_get_string(annotations, "triage.error.class"),
        cause=_get_string(annotations, "triage.error.cause"),
        code=_get_string(annotations, "triage.error.code"),
        origin=_get_bool(annotations, "triage.error.origin"),
        recovered=_get_bool(annotations, "triage.recovered"),
        exception_type=failure.exception_type or failure.error_type or None,
        message=message if with_details else message[:MAX_SUMMARY_MESSAGE_LENGTH],
        stacktrace=_get_string(exception, "exception.stacktrace") if with_details else UNSET,
    )


def _build_attempt(annotations: Attributes) -> SpanAttempt | None:
    chain, attempt = _get_string(annotations, "triage.retry.chain"), annotations.get("triage.retry.attempt")
    return (
        SpanAttempt(chain, attempt, _get_string(annotations, "triage.retry.outcome"))
        if chain and type(attempt) is int
        else None
    )


@lru_cache(maxsize=64)
def _decode_resource(encoded: bytes) -> Attributes:
    return _decode_attributes(ResourceSpans.FromString(encoded).resource.attributes)


def _get_string(attributes: Attributes, key: str) -> str | None:
    return value if isinstance(value := attributes.get(key), str) else None


def _get_bool(attributes: Attributes, key: str) -> bool | None:
    return value if isinstance(value := attributes.get(key), bool) else None


def _decode_attributes(attributes: Iterable[KeyValue]) -> Attributes:
    return convert_attributes(attributes, json_compatible=True)
