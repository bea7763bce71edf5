"""Validates a request, so that one invalid item cannot make a backend reject the valid ones."""

from typing import NamedTuple

from google.protobuf.message import DecodeError

from collector.exporter import Signal
from collector.otlp.consumer import ExportResult
from collector.otlp.schema import get_schema
from collector.otlp.views import check_reference_ids, count_items
lazy from collector.otlp.repair import repair_request


class ValidatedRequest(NamedTuple):
    payload: bytes
    items: int
    export_result: ExportResult


def validate_request(signal: Signal, payload: bytes) -> ValidatedRequest:
    """Return the request, repaired if necessary. Raise `MalformedRequestError` if no part is readable."""
    try:
        get_schema(signal).request.FromString(payload)
        check_reference_ids(signal, payload)
    except DecodeError:
        return repair_and_count(signal, payload)
    return ValidatedRequest(payload, count_items(payload), ExportResult())


def repair_and_count(signal: Signal, payload: bytes) -> ValidatedRequest:
    result = repair_request(signal, payload)
    return ValidatedRequest(result.payload, count_items(result.payload), ExportResult(result.rejected, result.message))
