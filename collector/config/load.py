"""Loads a config file, or the defaults, and reports all of its problems at once."""

from functools import partial
from pathlib import Path
from typing import Any

from collector.config import shortcuts
from collector.config.collector_keys import IGNORED_EXTENSIONS, USE_COLLECTOR_HINT, WRAPPER_KEYS
from collector.config.components import PluginKind, SectionReader, get_component_type
from collector.config.document import Document, read_document
from collector.config.model import Component, Config, PipelineOptions, Processing, RunOptions, ServiceOptions
from collector.config.pipelines import (
    PIPELINES_PATH,
    check_export_loops,
    check_exporter_endpoints,
    check_exporters,
    check_option_dependencies,
    check_processors,
    filter_ignored_processors,
    read_pipeline,
    resolve_component_ids,
)
from collector.errors import UserError
from collector.exporter import SIGNALS, Signal
from collector.support.option_parser import collect_errors, parse_options, suggest_name
from collector.support.option_values import create_type_error, parse_string

type ConfigSource = Path | dict[str, Any] | None
"""A file path, the parsed content of a file, or None for the defaults."""

_SECTIONS = ("receivers", "processors", "exporters", "evaluators", "service", "extensions", "connectors")
_SERVICE_REFERENCE_KEYS = ("pipelines", "extensions")
_UNUSED_OFFLINE = (("receivers",), ("exporters",))


def load_config(
    source: ConfigSource,
    *,
    forward: str | None = None,
    forward_options: dict[str, Any] | None = None,
    webhook: str | None = None,
) -> Config:
    """Raise `UserError` with every problem. `forward` and `webhook` are URLs that each add an exporter."""
    reader = _open_source(source)
    reader.errors += reader.document.errors
    if reader.get_mapping() and not reader.get_mapping(*PIPELINES_PATH):
        reader.document.root = shortcuts.apply_defaults(reader.get_mapping())
    service = _read_service(reader)
    _check_extensions(reader)
    pipelines = _read_pipelines(reader, needs_exporters=not (forward or webhook))
    receivers = {
        receiver_id: options
        for receiver_id, raw in _get_listed_definitions(reader, "receivers", pipelines).items()
        if (options := reader.parse_receiver(receiver_id, raw))
    }
    processors = _parse_components(reader, "processors", _get_listed_definitions(reader, "processors", pipelines))
    for name, pipeline in pipelines.items():
        check_option_dependencies(reader, name, pipeline, processors)
    exporters = _parse_components(reader, "exporters", _get_listed_definitions(reader, "exporters", pipelines))
    evaluators = _parse_components(reader, "evaluators", reader.get_mapping("evaluators"))
    reader.raise_errors()
    assert service
    if evaluators and not any(get_component_type(exporter_id) == "triage" for exporter_id in exporters):
        reader.add_notice(
            ("evaluators",), "run only in analyze and evaluate, since no pipeline lists a triage exporter"
        )

    if forward:
        exporter_id, raw = shortcuts.build_forward_exporter("--forward", forward)
        _add_exporter("--forward", exporter_id, raw | (forward_options or {}), SIGNALS, exporters, pipelines)
    if webhook:
        _add_exporter("--webhook", *shortcuts.build_webhook_exporter(webhook), ("traces",), exporters, pipelines)
    for name, pipeline in pipelines.items():
        _require_exporter(reader, name, pipeline)
        check_exporter_endpoints(reader, name, pipeline, exporters)
        check_export_loops(reader, pipeline, receivers, exporters)
    reader.raise_errors()
    return Config(
        receivers=receivers,
        processors=processors,
        exporters=exporters,
        evaluators=evaluators,
        pipelines=pipelines,
        service=service,
        notices=reader.notices,
    )


def load_processing(source: ConfigSource) -> Processing:
    """Load the processors of the first traces pipeline, `service.runs` and the evaluators, and no other section.

    A file with no pipeline sets options for the standard processors, and may add others after them.
    """
    reader = _open_source(source)
    reader.errors += [error for error in reader.document.errors if error.path[:1] not in _UNUSED_OFFLINE]
    service = reader.get_mapping("service")
    valid_keys = [*_SERVICE_REFERENCE_KEYS, *ServiceOptions.__dataclass_fields__]
    for key in service.keys() - valid_keys:
        reader.add_error(("service", key), f"unknown option; {suggest_name(key, valid_keys)}")
    runs = reader.parse_section(partial(parse_options, RunOptions), service.get("runs"), ("service", "runs"))
    definitions = reader.get_mapping("processors")
    listed: tuple[str, ...] = ()
    name, pipeline = None, None
    if names := reader.get_mapping(*PIPELINES_PATH):
        name = next((name for name in names if get_component_type(name) == "traces"), None)
        if name is None:
            reader.add_error(PIPELINES_PATH, "has no traces pipeline")
        elif pipeline := read_pipeline(reader, name):
            check_processors(reader, name, pipeline)
            listed = tuple(processor for processor in pipeline.processors if processor in definitions)
    else:
        listed = filter_ignored_processors(
            reader, tuple(shortcuts.merge_default_components(shortcuts.STANDARD_PROCESSORS, definitions))
        )
    processors = _parse_components(
        reader, "processors", {processor: definitions.get(processor) for processor in listed}
    )
    if name and pipeline:
        check_option_dependencies(reader, name, pipeline, processors)
    evaluators = _parse_components(reader, "evaluators", reader.get_mapping("evaluators"))
    reader.raise_errors()
    assert runs
    return Processing(
        processors=tuple(processors.values()), runs=runs, notices=reader.notices, evaluators=tuple(evaluators.values())
    )


def load_forwarder(flag: str, url: str, options: dict[str, Any]) -> Component:
    """Return the OTLP exporter that sends to `url`."""
    exporter_id, raw = shortcuts.build_forward_exporter(flag, url)
    return _create_flag_exporter(flag, exporter_id, raw | options)


def _open_source(source: ConfigSource) -> SectionReader:
    if isinstance(source, Path):
        reader = SectionReader(read_document(source))
    else:
        reader = SectionReader(Document("the config", source or shortcuts.apply_defaults({})))
    root = reader.get_mapping()
    if "service" not in root and (wrapper := next((key for key in WRAPPER_KEYS if key in root), None)):
        reader.add_error((wrapper,), WRAPPER_KEYS[wrapper])
    reader.raise_errors()
    for key in root:
        if key not in _SECTIONS:
            reader.add_error((key,), f"unknown section; {suggest_name(key, _SECTIONS, 'sections')}")
    return reader


def _read_service(reader: SectionReader) -> ServiceOptions | None:
    raw = {key: value for key, value in reader.get_mapping("service").items() if key not in _SERVICE_REFERENCE_KEYS}
    return reader.parse_section(partial(parse_options, ServiceOptions), raw, ("service",))


def _check_extensions(reader: SectionReader) -> None:
    with collect_errors(reader.errors, "service", "extensions"):
        listed = reader.get_mapping("service").get("extensions") or []
        if not isinstance(listed, list):
            raise create_type_error("a list, such as [a, b]", listed)
        for extension in map(parse_string, listed):
            if reason := IGNORED_EXTENSIONS.get(get_component_type(extension)):
                reader.add_notice(("extensions", extension), f"ignored; {reason}")
            else:
                reader.add_error(("extensions", extension), f"is not supported; {USE_COLLECTOR_HINT}")


def _read_pipelines(reader: SectionReader, *, needs_exporters: bool) -> dict[str, PipelineOptions]:
    names = reader.get_mapping(*PIPELINES_PATH)
    if not names:
        reader.add_error(PIPELINES_PATH, "needs a pipeline, such as traces: {receivers: [otlp], exporters: [debug]}")
    pipelines = {name: pipeline for name in names if (pipeline := read_pipeline(reader, name))}
    for name, pipeline in pipelines.items():
        if not pipeline.receivers:
            reader.add_error((*PIPELINES_PATH, name, "receivers"), "needs a receiver, such as [otlp]")
        if needs_exporters:
            _require_exporter(reader, name, pipeline)
        resolve_component_ids(reader, name, "receivers", pipeline.receivers)
        check_processors(reader, name, pipeline)
        check_exporters(reader, name, pipeline)
    return pipelines


def _require_exporter(reader: SectionReader, name: str, pipeline: PipelineOptions) -> None:
    if not pipeline.exporters:
        reader.add_error((*PIPELINES_PATH, name, "exporters"), "needs an exporter")


def _get_listed_definitions(reader: SectionReader, kind: str, pipelines: dict[str, PipelineOptions]) -> dict[str, Any]:
    """Return the definitions in section `kind` that at least one pipeline lists."""
    used = {component_id for pipeline in pipelines.values() for component_id in getattr(pipeline, kind)}
    definitions = reader.get_mapping(kind)
    for unused in filter_ignored_processors(reader, tuple(key for key in definitions if key not in used)):
        reader.add_notice((kind, unused), "is in no pipeline, so it does not run")
    return {component_id: raw for component_id, raw in definitions.items() if component_id in used}


def _parse_components(reader: SectionReader, kind: PluginKind, definitions: dict[str, Any]) -> dict[str, Component]:
    parsed = (reader.parse_component(kind, component_id, raw) for component_id, raw in definitions.items())
    return {component.id: component for component in parsed if component}


def _add_exporter(
    flag: str,
    exporter_id: str,
    raw: dict[str, Any],
    signals: tuple[Signal, ...],
    exporters: dict[str, Component],
    pipelines: dict[str, PipelineOptions],
) -> None:
    if exporter_id in exporters:
        raise UserError(f'{flag} adds the exporter "{exporter_id}", which the config file has too; rename that one')
    exporters[exporter_id] = _create_flag_exporter(flag, exporter_id, raw)
    for signal in signals:
        shortcuts.attach_exporter(pipelines, exporter_id, signal)


def _create_flag_exporter(flag: str, exporter_id: str, raw: dict[str, Any]) -> Component:
    reader = SectionReader(Document(flag))
    component = reader.parse_component("exporters", exporter_id, raw)
    if component is None:
        keys = (".".join(map(str, error.path[2:] or error.path[1:])) for error in reader.errors)
        raise UserError(
            "\n".join(f"{flag}: {key}: {error.message}" for key, error in zip(keys, reader.errors, strict=True))
        )
    return component
