"""The output of the Python SDK's console exporters: one JSON object per span or log record."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

import msgspec

from collector.otlp.file_formats.attributes import (
    JsonObject,
    convert_attributes,
    convert_span_kind,
    convert_status,
    convert_value,
)

METRICS_START = re.compile(rb'\{\s*"resource_metrics":\s*\[\s*\{\s*"resource":\s*\{\s*"attributes":\s*\{')
"""The console metric exporter's output, which is skipped. In OTLP/JSON, `attributes` is an array."""

_EPOCH = datetime.fromtimestamp(0, UTC)

type _Timestamp = Annotated[datetime, msgspec.Meta(tz=True)]


class _Context(msgspec.Struct):
    trace_id: str
    span_id: str


class _Status(msgspec.Struct, frozen=True):
    status_code: str = "UNSET"
    description: str | None = None


class _Event(msgspec.Struct):
    name: str
    timestamp: _Timestamp
    attributes: JsonObject | None = None


class _Link(msgspec.Struct):
    context: _Context
    attributes: JsonObject | None = None


class _Span(msgspec.Struct):
    name: str
    context: _Context
    start_time: _Timestamp
    end_time: _Timestamp | None = None
    parent_id: str | None = None
    kind: str = ""
    status: _Status = _Status()
    attributes: JsonObject | None = None
    events: list[_Event] | None = None
    links: list[_Link] | None = None
    resource: JsonObject | None = None


class _LogRecord(msgspec.Struct):
    trace_id: str
    span_id: str
    body: Any = None
    event_name: str | None = None
    timestamp: _Timestamp | None = None
    observed_timestamp: _Timestamp | None = None
    severity_number: int | None = None
    severity_text: str | None = None
    attributes: JsonObject | None = None
    resource: JsonObject | None = None


def is_span(document: JsonObject) -> bool:
    return document.keys() >= {"name", "context", "start_time"}


def is_log_record(document: JsonObject) -> bool:
    return document.keys() >= {"body", "severity_number", "trace_id", "span_id"}


def convert_span(document: JsonObject, errors: list[str]) -> JsonObject:
    """Return an OTLP/JSON request. If `document` is invalid, append a message to `errors` and return an empty one."""
    if (span := _parse_item(document, _Span, "span", errors)) is None:
        return {}
    converted = {
        **_convert_ids(span.context),
        "parentSpanId": _convert_id(span.parent_id or ""),
        "name": span.name,
        "kind": convert_span_kind(span.kind.removeprefix("SpanKind.")),
        "startTimeUnixNano": _convert_timestamp(span.start_time),
        "endTimeUnixNano": _convert_timestamp(span.end_time),
        "status": convert_status(span.status.status_code, span.status.description),
        "attributes": convert_attributes(span.attributes),
        "events": [
            {
                "name": event.name,
                "timeUnixNano": _convert_timestamp(event.timestamp),
                "attributes": convert_attributes(event.attributes),
            }
            for event in span.events or ()
        ],
        "links": [
            {**_convert_ids(link.context), "attributes": convert_attributes(link.attributes)}
            for link in span.links or ()
        ],
    }
    return {"resourceSpans": [{"resource": _convert_resource(span.resource), "scopeSpans": [{"spans": [converted]}]}]}


def convert_log_record(document: JsonObject, errors: list[str]) -> JsonObject:
    """Like `convert_span`, for a log record."""
    if (record := _parse_item(document, _LogRecord, "log record", errors)) is None:
        return {}
    converted = {
        **_convert_ids(record),
        "timeUnixNano": _convert_timestamp(record.timestamp),
        "observedTimeUnixNano": _convert_timestamp(record.observed_timestamp),
        "severityNumber": record.severity_number,
        "severityText": record.severity_text,
        "eventName": record.event_name,
        "body": convert_value(record.body),
        "attributes": convert_attributes(record.attributes),
    }
    return {
        "resourceLogs": [{"resource": _convert_resource(record.resource), "scopeLogs": [{"logRecords": [converted]}]}]
    }


def _parse_item[Item](document: JsonObject, item_type: type[Item], label: str, errors: list[str]) -> Item | None:
    try:
        return msgspec.convert(document, item_type)
    except msgspec.ValidationError as error:
        errors.append(f"invalid console exporter {label}: {error}")
        return None


def _convert_resource(resource: JsonObject | None) -> JsonObject:
    """Early SDK versions write the attributes directly, without the `attributes` key."""
    attributes = (resource or {}).get("attributes")
    return {"attributes": convert_attributes(attributes if isinstance(attributes, dict) else resource)}


def _convert_ids(source: _Context | _LogRecord) -> JsonObject:
    return {"traceId": _convert_id(source.trace_id), "spanId": _convert_id(source.span_id)}


def _convert_id(text: str) -> str:
    """An id of zeros means that there is none."""
    digits = text.removeprefix("0x")
    return digits if digits.strip("0") else ""


def _convert_timestamp(timestamp: datetime | None) -> int:
    return (timestamp - _EPOCH) // timedelta(microseconds=1) * 1000 if timestamp else 0
