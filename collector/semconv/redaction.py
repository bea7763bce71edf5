"""Applies `RedactOptions` to OTLP requests and to records."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, Literal

from google.protobuf.message import DecodeError
from msgspec import Struct
from msgspec.structs import replace
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, InstrumentationScope
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.metrics.v1.metrics_pb2 import Metric
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from collector.exporter import Signal
from collector.otlp.views import RequestView
from collector.records import ErrorRecord, Event, FindingChanged, FindingRecord, RunClosed, RunRecord, StrayError
from collector.semconv.content_removal import is_error_code, is_metadata, remove_text_fields
from collector.semconv.registry import FACT_KEYS
from collector.support.masking import Masker
from collector.support.redact_options import RedactOptions

_GENERATED_ID_KEYS = frozenset({"triage.finding.id", "triage.retry.chain"})
"""A hexadecimal id can consist of digits only, like a card number."""

type MessageKind = Signal | Literal["resource", "scope"]

_MESSAGE_TYPES: dict[MessageKind, Any] = {
    "resource": Resource,
    "scope": InstrumentationScope,
    "traces": Span,
    "logs": LogRecord,
    "metrics": Metric,
}


class RedactionError(Exception):
    """The request cannot be redacted, so it must not be sent."""


class Redactor:
    """With `mask_credentials`, credentials are masked under `content: keep` too."""

    def __init__(self, options: RedactOptions, *, mask_credentials: bool = False) -> None:
        self._removes_content = options.content == "remove"
        self._keeps_content = options.content == "keep"
        self._removed_keys = frozenset(options.keys)
        self._masker = Masker(
            credentials=mask_credentials or not self._keeps_content,
            personal_data=not self._keeps_content,
            patterns=options.patterns,
            removed_keys=options.keys,
        )

    def find_candidates(self, encoded: Sequence[bytes]) -> Collection[int]:
        """Return the indexes of the protobuf requests or JSON events in `encoded` that redaction may change."""
        if self._keeps_content and not self._removed_keys:
            return self._masker.scanner.select_finders(encoded)
        return range(len(encoded))

    def redact_request(self, signal: Signal, payload: bytes) -> bytes:
        """Return `payload` redacted, with the same number of items."""
        try:
            request = RequestView.FromString(payload)
        except DecodeError as error:
            raise RedactionError(f"cannot redact a {signal} request of {len(payload)} bytes: {error}") from error
        resources = request.resources[:]
        scopes = [*resource.scopes for resource in resources]
        owners_by_kind: dict[MessageKind, list[Any]] = {"resource": resources, "scope": scopes}
        for kind, owners in owners_by_kind.items():
            headers = list({owner.header for owner in owners})
            redacted_headers = dict(zip(headers, self._redact_messages(kind, headers), strict=True))
            for owner in owners:
                owner.header = redacted_headers[owner.header]
                owner.schema_url = self._masker.mask_text(owner.schema_url)
        items = iter(self._redact_messages(signal, [*scope.items for scope in scopes]))
        for scope in scopes:
            scope.items[:] = list(islice(items, len(scope.items)))
        request.DiscardUnknownFields()
        return bytes(request.SerializeToString())

    def _redact_messages(self, kind: MessageKind, messages: Sequence[bytes]) -> list[bytes]:
        """Return the encoded resources, scopes, or items of a signal, redacted."""
        message_type, select_matches = _MESSAGE_TYPES[kind], self._masker.scanner.select_finders
        redacted = list(messages)
        # Removal comes first, so that only the remaining bytes are scanned.
        if not self._keeps_content:
            _rewrite_messages(message_type, redacted, range(len(redacted)), self._remove_fields)
        elif self._removed_keys:
            _rewrite_messages(message_type, redacted, select_matches(redacted), self._remove_fields)
        _rewrite_messages(message_type, redacted, select_matches(redacted), self._mask_message)
        return redacted

    def redact_event(self, event: Event) -> Event:
        match event:
            case RunClosed():
                model_calls = [
                    self._mask_fields(call, "agent", "model", "requested_model") for call in event.model_calls
                ]
                return replace(event, run=self._redact_run(event.run), model_calls=model_calls)
            case StrayError():
                return replace(event, error=self._redact_error(event.error))
            case FindingChanged():
                return replace(event, finding=self._redact_finding(event.finding))
        return event

    def redact_text(self, text: str) -> str:
        """Redact a prompt, a reply, arguments, a result or error text."""
        return "" if self._removes_content else self._masker.mask_text(text)

    def _redact_run(self, run: RunRecord) -> RunRecord:
        return replace(
            self._mask_fields(run, "name", "agent"),
            user_id=self._redact_fact("user", run.user_id),
            conversation_id=self._redact_fact("conversation", run.conversation_id),
            failure_reason=self.redact_text(run.failure_reason or "") or None,
            retries=[self._mask_fields(retry, "name") for retry in run.retries],
            fallbacks=[self._mask_fields(fallback, "failed_model", "to") for fallback in run.fallbacks],
            errors=[self._redact_error(error) for error in run.errors],
            findings=[self._redact_finding(finding) for finding in run.findings],
        )

    def _redact_fact(self, fact: str, value: str | None) -> str | None:
        if value is None or not self._removed_keys.isdisjoint(FACT_KEYS.get(fact, ())):
            return None
        # A masked id would merge different users or conversations into one.
        return value if self._masker.mask_text(value) == value else None

    def _redact_error(self, error: ErrorRecord) -> ErrorRecord:
        code = "unknown" if self._removes_content and not is_error_code(error.code) else error.code
        error = replace(error, code=code, message=self.redact_text(error.message))
        return self._mask_fields(error, "code", "agent", "tool", "model")

    def _redact_finding(self, finding: FindingRecord) -> FindingRecord:
        return self._mask_fields(finding, "title", "agent", "tool")

    def _mask_fields[T: Struct](self, record: T, *field_names: str) -> T:
        for name in field_names:
            if (value := getattr(record, name)) and (masked := self._masker.mask_text(value)) != value:
                record = replace(record, **{name: masked})
        return record

    def _remove_fields(self, message: Any) -> None:
        if not self._keeps_content:
            message.DiscardUnknownFields()
        if self._removes_content:
            remove_text_fields(message)
        elif not self._removed_keys:
            return
        for attributes, has_labels in _iter_attribute_lists(message):
            for index, attribute in reversed(list(enumerate(attributes))):
                key = attribute.key
                if key in self._removed_keys or (self._removes_content and not is_metadata(key, attribute, has_labels)):
                    del attributes[index]

    def _mask_message(self, message: Any) -> None:
        for owner, field_name in _list_text_fields(message):
            if text := getattr(owner, field_name):
                setattr(owner, field_name, self._masker.mask_text(text))
        if isinstance(message, LogRecord) and message.HasField("body"):
            self._mask_any_value("", message.body)
        attributes = [*attributes for attributes, _ in _iter_attribute_lists(message)]
        for index in self._masker.scanner.select_finders([attribute.SerializeToString() for attribute in attributes]):
            attribute = attributes[index]
            if (key := attribute.key) not in _GENERATED_ID_KEYS:
                self._mask_any_value(key, attribute.value)
                attribute.key = self._masker.mask_text(key)

    def _mask_any_value(self, key: str, value: AnyValue) -> None:
        decoded = _decode_value(value)
        masked = self._masker.mask_field(key, decoded)
        if masked is not decoded and masked != decoded:
            _write_value(value, masked)


def _rewrite_messages(
    message_type: Any, messages: list[bytes], indexes: Iterable[int], modify_message: Callable[[Any], None]
) -> None:
    try:
        for index in indexes:
            modify_message(message := message_type.FromString(messages[index]))
            messages[index] = message.SerializeToString()
    except (DecodeError, RecursionError) as error:
        raise RedactionError(f"cannot redact a {message_type.__name__} message: {error}") from error


def _iter_attribute_lists(message: Any) -> Iterator[tuple[Any, bool]]:
    """Yield each list with whether it has labels, which identify a resource or a series."""
    match message:
        case Span():
            owners: list[Any] = [message, *message.events, *message.links]
            for owner in owners:
                yield owner.attributes, False
        case Metric():
            yield message.metadata, True
            kind = message.WhichOneof("data")
            for point in getattr(message, kind).data_points if kind else ():
                yield point.attributes, True
                for exemplar in getattr(point, "exemplars", ()):
                    yield exemplar.filtered_attributes, False
        case LogRecord():
            yield message.attributes, False
        case Resource() | InstrumentationScope():
            yield message.attributes, True


def _list_text_fields(message: Any) -> list[tuple[Any, str]]:
    """Return the owner and the name of each string field outside attributes."""
    match message:
        case Span():
            names = [(owner, "name") for owner in (message, *message.events)]
            return [
                *names,
                *((owner, "trace_state") for owner in (message, *message.links)),
                (message.status, "message"),
            ]
        case LogRecord():
            return [(message, "event_name")]
        case InstrumentationScope():
            return [(message, "name")]
    return []


def _decode_value(value: AnyValue) -> Any:
    match value.WhichOneof("value"):
        case None:
            return None
        case "array_value":
            return [_decode_value(item) for item in value.array_value.values]
        case "kvlist_value":
            return {item.key: _decode_value(item.value) for item in value.kvlist_value.values}
        case kind:
            return getattr(value, kind)


def _write_value(target: AnyValue, value: Any) -> None:
    target.Clear()
    match value:
        case list():
            target.array_value.SetInParent()
            for item in value:
                _write_value(target.array_value.values.add(), item)
        case dict():
            target.kvlist_value.SetInParent()
            for key, item in value.items():
                _write_value(target.kvlist_value.values.add(key=key).value, item)
        case str() | bytes() | bool() | int() | float():
            field = {str: "string", bytes: "bytes", bool: "bool", int: "int", float: "double"}[type(value)]
            setattr(target, f"{field}_value", value)
