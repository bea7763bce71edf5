"""Converts requests of any signal between OTLP/JSON and protobuf."""

import codecs
import re
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import msgspec

from collector.exporter import SIGNALS, Signal
from collector.otlp import wire
from collector.otlp.consumer import MalformedRequestError
from collector.otlp.json_limits import MAX_JSON_DEPTH, exceeds_delimiter_count, exceeds_max_depth
from collector.otlp.json_message import create_typed_dict, get_message_converter
from collector.otlp.json_writer import message_to_json
from collector.otlp.schema import UNREADABLE_MARKER, get_schema

MAX_ITEM_VALUES = 250_000
"""JSON values per span, log record, metric, resource or scope. Each takes a few hundred bytes during conversion."""

_DEPTH_MESSAGE = f"the JSON is nested too deeply (limit: {MAX_JSON_DEPTH} levels)"
_MAX_REPAIRS = 100_000
_SURROGATE = re.compile(rb"\\u[dD]")
_LONE_SURROGATE = re.compile(
    rb"\\u[dD](?:[89abAB]\w\w(?!\\u[dD][c-fC-F])|(?<!\\u[dD][89abAB]\w\w\\u[dD])[c-fC-F]\w\w)",
)
_TEXT_DECODER = msgspec.json.Decoder(str)
_NULL = msgspec.Raw(b"null")
_BARE_NON_FINITE = re.compile(rb'("(?:doubleValue|asDouble|sum|min|max)":\s*)(NaN|-?Infinity)')


class InvalidJsonError(MalformedRequestError):
    def __init__(self, message: str, offset: int | None = None) -> None:
        super().__init__(message)
        self.offset = offset
        """The byte offset of the error, if known."""


def decode_json_request(signal: Signal, body: bytes) -> bytes:
    """Return the request in protobuf, or raise `MalformedRequestError`.

    An unreadable item becomes a placeholder, which `repair_request` rejects.
    """
    return _get_request_codec(signal).encode(_decode_json(_get_request_decoder(signal), body))


def decode_json_document(text: bytes) -> list[tuple[Signal, bytes]]:
    """Decode a request or an array of requests from a file. The top-level keys determine the signal."""
    decoded = _decode_json(_get_document_decoder(), text)
    requests = []
    for entry in decoded if isinstance(decoded, list) else [decoded]:
        if not entry and text.translate(None, b"[]{}, \t\r\n"):
            raise InvalidJsonError("not an OTLP request, which has resourceSpans, resourceLogs or resourceMetrics")
        requests += [(signal, payload) for signal in SIGNALS if (payload := _get_request_codec(signal).encode(entry))]
    return requests


def encode_json_request(signal: Signal, payload: bytes) -> bytes:
    """A valid protobuf request as one line of OTLP/JSON, without a line end."""
    return message_to_json(get_schema(signal).request.FromString(payload))


def replace_lone_surrogates(body: bytes, max_count: int = 0) -> bytes:
    """Replace the JSON escapes that UTF-8 cannot encode with that of U+FFFD. A `max_count` of 0 means no limit."""
    if b"\0" in body or not _SURROGATE.search(body):
        return body
    # Escaped backslashes are temporarily replaced with NUL, so that every remaining `\u` starts an escape.
    return _LONE_SURROGATE.sub(rb"\\ufffd", body.replace(b"\\\\", b"\0"), max_count).replace(b"\0", b"\\\\")


def _decode_json(decoder: Any, body: bytes) -> Any:
    body = body.removeprefix(codecs.BOM_UTF8)
    try:
        try:
            return decoder.decode(body)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError, UnicodeDecodeError:
            return decoder.decode(_repair_json(body))
    except msgspec.ValidationError as error:
        raise InvalidJsonError(f"not an OTLP request: {error}") from None
    except msgspec.DecodeError as error:
        raise (
            InvalidJsonError(_DEPTH_MESSAGE) if exceeds_max_depth(body) else _create_syntax_error(error, body)
        ) from None
    except UnicodeDecodeError:
        raise InvalidJsonError("not valid JSON: a key is not UTF-8") from None
    except RecursionError:
        # msgspec's stack guard. Below it, a deep item in valid JSON is rejected individually by the converter.
        raise InvalidJsonError(_DEPTH_MESSAGE) from None


def _create_syntax_error(error: msgspec.DecodeError, body: bytes) -> InvalidJsonError:
    match = re.fullmatch(r"JSON is malformed: (.*) \(byte (\d+)\)", str(error))
    if not match:
        return InvalidJsonError("not valid JSON: unexpected end of input", len(body))
    offset = int(match[2])
    character = ascii(body[offset : offset + 1].decode("latin-1"))
    return InvalidJsonError(f"not valid JSON: {match[1]}, at {character} (byte {offset})", offset)


def _repair_json(body: bytes) -> bytes:
    """Fix invalid JSON that real clients produce: lone surrogate escapes, and unquoted NaN or Infinity."""
    return _BARE_NON_FINITE.sub(rb'\1"\2"', replace_lone_surrogates(body, _MAX_REPAIRS), _MAX_REPAIRS)


class _EnvelopeCodec(NamedTuple):
    """The key types and the encoder of one envelope level: a request, a resource entry or a scope entry."""

    hints: dict[str, Any]
    encode: Callable[[Any], bytes]


@cache
def _get_request_decoder(signal: Signal) -> Any:
    return msgspec.json.Decoder(create_typed_dict(_get_request_codec(signal).hints))


@cache
def _get_document_decoder() -> Any:
    request = create_typed_dict(
        {key: hint for signal in SIGNALS for key, hint in _get_request_codec(signal).hints.items()}
    )
    return msgspec.json.Decoder(request | list[request])  # type: ignore[valid-type]


@cache
def _get_request_codec(signal: Signal) -> _EnvelopeCodec:
    """Items stay raw JSON until encoded, so that each fails independently and only one is materialised at a time."""
    schema = get_schema(signal)
    return _build_envelope_codec(schema.request.DESCRIPTOR, schema.nesting[:2])


def _build_envelope_codec(descriptor: Any, nesting: tuple[Any, ...]) -> _EnvelopeCodec:
    hints: dict[str, Any] = {}
    field_encoders: list[tuple[str, int, bool, Callable[[Any], bytes]]] = []
    for field in descriptor.fields:
        hint: Any
        encode_field: Callable[[Any], bytes]
        if field in nesting:
            child_codec = _build_envelope_codec(field.message_type, nesting)
            hint, encode_field = create_typed_dict(child_codec.hints), child_codec.encode
        elif field.message_type:
            hint, encode_field = msgspec.Raw, _limit_value_count(get_message_converter(field.message_type))
        else:
            hint, encode_field = msgspec.Raw, _encode_string
        for key in dict.fromkeys((field.json_name, field.name)):
            hints[key] = list[hint] | None if field.is_repeated else hint
            field_encoders.append((key, field.number, field.is_repeated, encode_field))

    def encode_entry(entry: dict[str, Any]) -> bytes:
        encoded = bytearray()
        for key, number, is_repeated, encode_field in field_encoders:
            if field_value := entry.get(key):
                for value in field_value if is_repeated else (field_value,):
                    if value != _NULL:
                        encoded += wire.encode_field(number, encode_field(value))
        return bytes(encoded)

    return _EnvelopeCodec(hints, encode_entry)


def _encode_string(text: msgspec.Raw) -> bytes:
    """Encode a schema URL. Invalid UTF-8 is replaced, as in every other string."""
    decoded: str = _decode_json(_TEXT_DECODER, str(text, "utf-8", "replace").encode())
    return decoded.encode()


def _limit_value_count(convert: Callable[[msgspec.Raw], bytes]) -> Callable[[msgspec.Raw], bytes]:
    def convert_within_limit(text: msgspec.Raw) -> bytes:
        if exceeds_delimiter_count(MAX_ITEM_VALUES, b",[{", text):
            return UNREADABLE_MARKER + b"it has more than %d values" % MAX_ITEM_VALUES
        return convert(text)

    return convert_within_limit
