"""Converts plain JSON values to OTLP/JSON attributes."""

from collections.abc import Mapping
from typing import Any

type JsonObject = dict[str, Any]

_INT64_RANGE = range(-(2**63), 2**63)


def convert_attributes(attributes: Mapping[str, object] | None) -> list[JsonObject]:
    return [{"key": key, "value": convert_value(value)} for key, value in (attributes or {}).items()]


def convert_value(value: object) -> JsonObject:
    match value:
        case None:
            return {}
        case bool():
            return {"boolValue": value}
        case int() if value in _INT64_RANGE:
            return {"intValue": value}
        case float():
            return {"doubleValue": value}
        case list():
            return {"arrayValue": {"values": [convert_value(item) for item in value]}}
        case dict():
            return {"kvlistValue": {"values": convert_attributes(value)}}
        case _:
            return {"stringValue": str(value)}


def convert_span_kind(name: str) -> int:
    """Return the OTLP number of a kind such as `client`, or 0 for an unknown name."""
    return {"internal": 1, "server": 2, "client": 3, "producer": 4, "consumer": 5}.get(name.lower(), 0)


def convert_status(code_name: str, message: str | None) -> JsonObject:
    return {"code": {"ok": 1, "error": 2}.get(code_name.lower(), 0), "message": message}
