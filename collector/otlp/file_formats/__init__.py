"""Detects the format of a JSON document from a file, and converts the document to OTLP requests."""

import codecs
import json
import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

from collector.exporter import Signal
from collector.otlp.file_formats import console, jaeger, tempo
from collector.otlp.json_codec import (
    InvalidJsonError,
    decode_json_document,
    decode_json_request,
    replace_lone_surrogates,
)

SUPPORTED_FORMATS = (
    "OTLP/JSON, OTLP protobuf, Jaeger JSON, Grafana Tempo JSON and the output of the Python SDK's console exporter"
)

_OTLP_START = re.compile(rb'\s*(?:\[\s*)?\{\s*"resource_?(?:spans|logs|metrics)"', re.IGNORECASE)
_KNOWN_START = re.compile(
    _OTLP_START.pattern + rb'|\s*\{\s*"(?:batches"|data":\s*\[\s*\{\s*"traceID"|name":\s*"[^\n]*?",\s*"context")',
    re.IGNORECASE,
)


class Format(Enum):
    OTLP = auto()
    JAEGER = auto()
    TEMPO = auto()
    CONSOLE = auto()


class DecodedRequest(NamedTuple):
    signal: Signal
    payload: bytes
    source_format: Format


class DocumentError(NamedTuple):
    message: str
    is_known_format: bool = True
    """False if the text does not start like any supported format."""


def decode_document(text: bytes) -> list[DecodedRequest | DocumentError]:
    """Return the requests in `text`, and an error per invalid item. Raise `InvalidJsonError` if none is readable."""
    text = text.removeprefix(codecs.BOM_UTF8)
    if console.METRICS_START.match(text):
        return [] if _parse_json(text) else _decode_otlp(text)
    if _OTLP_START.match(text) and not tempo.has_legacy_scope_field(text):
        return _decode_otlp(text)
    document = _parse_json(text)
    entries = document if isinstance(document, list) else [document]
    formats = [_detect_format(entry) for entry in entries]
    if not any(formats):
        return _decode_otlp(text)
    try:
        return [*_convert_entry(entry, source_format) for entry, source_format in zip(entries, formats, strict=True)]
    except RecursionError:
        return [DocumentError("a value is nested too deeply")]


def describe_error(error: InvalidJsonError, text: bytes) -> DocumentError:
    return DocumentError(str(error), bool(_KNOWN_START.match(text.removeprefix(codecs.BOM_UTF8))))


def _decode_otlp(text: bytes) -> list[DecodedRequest | DocumentError]:
    return [DecodedRequest(signal, payload, Format.OTLP) for signal, payload in decode_json_document(text)]


def _parse_json(text: bytes) -> Any:
    """Return None for invalid JSON. Unlike msgspec, `json` accepts the NaN that Python writes."""
    try:
        return json.loads(replace_lone_surrogates(text))
    except ValueError, RecursionError:
        return None


def _detect_format(entry: object) -> Format | None:
    if not isinstance(entry, dict):
        return None
    if console.is_span(entry) or console.is_log_record(entry):
        return Format.CONSOLE
    if jaeger.get_traces(entry) is not None:
        return Format.JAEGER
    return None if tempo.get_batches(entry) is None else Format.TEMPO


def _convert_entry(entry: Any, source_format: Format | None) -> Iterator[DecodedRequest | DocumentError]:
    """The converters produce OTLP/JSON, so that every format passes through the same validation."""
    signal: Signal = "traces"
    errors: list[str] = []
    match source_format:
        case Format.JAEGER:
            requests = [jaeger.convert_trace(trace, errors) for trace in jaeger.get_traces(entry) or ()]
        case Format.TEMPO:
            requests = [tempo.convert_batches(tempo.get_batches(entry) or [])]
        case Format.CONSOLE if console.is_span(entry):
            requests = [console.convert_span(entry, errors)]
        case Format.CONSOLE:
            signal, requests = "logs", [console.convert_log_record(entry, errors)]
        case _:
            yield DocumentError("an array element is not in a supported format")
            return
    for request in requests:
        try:
            if payload := decode_json_request(signal, json.dumps(request).encode()):
                yield DecodedRequest(signal, payload, source_format)
        except InvalidJsonError as error:
            errors.append(str(error))
    yield from map(DocumentError, errors)
