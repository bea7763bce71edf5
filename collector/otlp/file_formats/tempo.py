"""Grafana Tempo JSON: OTLP/JSON under another top-level key, possibly with the scope fields of OTLP before 0.15."""

from typing import Any

from collector.otlp.file_formats.attributes import JsonObject


def has_legacy_scope_field(text: bytes) -> bool:
    return b'"instrumentationLibrarySpans"' in text or b'"instrumentation_library_spans"' in text


def get_batches(document: JsonObject) -> list[Any] | None:
    """Return the resource spans. Tempo's v2 API nests them under `trace`, and Jaeger's v3 API under `result`."""
    for container in (document, document.get("trace"), document.get("result")):
        if isinstance(container, dict):
            for key in ("batches", "resourceSpans", "resource_spans"):
                if isinstance(batches := container.get(key), list):
                    return batches
    return None


def convert_batches(batches: list[Any]) -> JsonObject:
    """Modifies `batches`. A value of the wrong type is left for the OTLP/JSON decoder to report."""
    for batch in _filter_objects(batches):
        _rename_keys(batch, "scopeSpans", "instrumentationLibrarySpans", "instrumentation_library_spans")
        for scope_spans in _filter_objects(batch.get("scopeSpans")):
            _rename_keys(scope_spans, "scope", "instrumentationLibrary", "instrumentation_library")
            for span in _filter_objects(scope_spans.get("spans")):
                _restore_exception_events(span)
    return {"resourceSpans": batches}


def _restore_exception_events(span: JsonObject) -> None:
    """Some Grafana versions write every event with an empty name."""
    for event in _filter_objects(span.get("events")):
        keys = [attribute.get("key") for attribute in _filter_objects(event.get("attributes"))]
        if not event.get("name") and ("exception.type" in keys or "exception.message" in keys):
            event["name"] = "exception"


def _rename_keys(container: JsonObject, key: str, *legacy_keys: str) -> None:
    for legacy_key in legacy_keys:
        if not container.get(key) and legacy_key in container:
            container[key] = container.pop(legacy_key)


def _filter_objects(values: object) -> list[JsonObject]:
    return [value for value in values if isinstance(value, dict)] if isinstance(values, list) else []
