"""Reads `service.pipelines`, and validates the components that each pipeline lists."""

import re
from dataclasses import dataclass
from functools import partial
from typing import cast

from collector.config.collector_keys import IGNORED_PROCESSORS, USE_COLLECTOR_HINT
from collector.config.components import SectionReader, get_component_type
from collector.config.model import Component, PipelineOptions
from collector.config.receiver import OtlpReceiverOptions
from collector.config.shortcuts import STANDARD_PROCESSORS
from collector.exporter import SIGNALS, Signal
from collector.support.endpoint import WILDCARD_HOSTS
from collector.support.option_parser import parse_options, suggest_name

PIPELINES_PATH = ("service", "pipelines")

_LOCAL_HOSTS = ("localhost", "127.0.0.1", "::1", *WILDCARD_HOSTS)
_ADDRESS = re.compile(r"(?:\w+:/+)?\[?(?P<host>[\w.:-]*?)\]?:(?P<port>[0-9]{1,5})(?:/.*)?")


@dataclass(frozen=True, kw_only=True)
class _ComponentLists:
    receivers: tuple[str, ...] = ()
    processors: tuple[str, ...] = ()
    exporters: tuple[str, ...] = ()


def read_pipeline(reader: SectionReader, name: str) -> PipelineOptions | None:
    """Parse one pipeline, omitting the processors that only a Collector needs."""
    path = (*PIPELINES_PATH, name)
    if get_component_type(name) not in SIGNALS:
        reader.add_error(
            path, f"a pipeline is named after its signal; {suggest_name(get_component_type(name), SIGNALS, 'signals')}"
        )
        return None
    lists = reader.parse_section(
        partial(parse_options, _ComponentLists), reader.get_mapping(*PIPELINES_PATH)[name], path
    )
    if lists is None:
        return None
    return PipelineOptions(
        signal=cast(Signal, get_component_type(name)),
        receivers=tuple(dict.fromkeys(lists.receivers)),
        processors=filter_ignored_processors(reader, lists.processors),
        exporters=tuple(dict.fromkeys(lists.exporters)),
    )


def filter_ignored_processors(reader: SectionReader, processors: tuple[str, ...]) -> tuple[str, ...]:
    for processor in processors:
        if reason := IGNORED_PROCESSORS.get(get_component_type(processor)):
            reader.add_notice(("processors", processor), f"ignored; {reason}")
    return tuple(processor for processor in processors if get_component_type(processor) not in IGNORED_PROCESSORS)


def resolve_component_ids(reader: SectionReader, name: str, kind: str, listed: tuple[str, ...]) -> list[str]:
    """Return the `listed` ids that section `kind` defines, and report an error for each of the others."""
    definitions = reader.get_mapping(kind)
    for missing in (component_id for component_id in listed if component_id not in definitions):
        if missing in reader.get_mapping("connectors"):
            problem = f"is a connector, which is not supported; {USE_COLLECTOR_HINT}"
        else:
            problem = f"is not defined under {kind}; {suggest_name(missing, definitions, f'defined {kind}')}"
        reader.add_error((*PIPELINES_PATH, name, kind), f'"{missing}" {problem}')
    return [component_id for component_id in listed if component_id in definitions]


def check_processors(reader: SectionReader, name: str, pipeline: PipelineOptions) -> None:
    path = (*PIPELINES_PATH, name, "processors")
    if pipeline.signal == "traces" and not pipeline.processors:
        reader.add_notice(path, f"no run is evaluated; to enable evaluation, list {', '.join(STANDARD_PROCESSORS)}")
    for processor in resolve_component_ids(reader, name, "processors", pipeline.processors):
        if not (factory := reader.load_factory("processors", processor)):
            continue
        if pipeline.signal != "traces":
            reader.add_error(path, f'"{processor}" works on traces only; {pipeline.signal} pass through unchanged')
            continue
        if pipeline.processors.count(processor) > 1:
            reader.add_error(path, f'"{processor}" is listed twice')
        _check_dependency_order(reader, name, pipeline, processor, factory.needs)


def check_option_dependencies(
    reader: SectionReader, name: str, pipeline: PipelineOptions, processors: dict[str, Component]
) -> None:
    """Check the processor dependencies that result from options."""
    for processor_id in pipeline.processors:
        if processor := processors.get(processor_id):
            _check_dependency_order(
                reader, name, pipeline, processor_id, processor.factory.also_needs(processor.options)
            )


def _check_dependency_order(
    reader: SectionReader, name: str, pipeline: PipelineOptions, processor: str, needs: tuple[str, ...]
) -> None:
    types = [get_component_type(processor_id) for processor_id in pipeline.processors]
    for dependency in needs:
        if dependency not in types[: pipeline.processors.index(processor)]:
            fix = "move" if dependency in types else "add"
            reader.add_error(
                (*PIPELINES_PATH, name, "processors"),
                f'"{processor}" needs "{dependency}"; {fix} "{dependency}" before it',
            )


def check_exporters(reader: SectionReader, name: str, pipeline: PipelineOptions) -> None:
    for exporter in resolve_component_ids(reader, name, "exporters", pipeline.exporters):
        factory = reader.load_factory("exporters", exporter)
        if factory and pipeline.signal not in factory.signals:
            supported = " and ".join(sorted(factory.signals))
            reader.add_error(
                (*PIPELINES_PATH, name, "exporters"), f'"{exporter}" supports {supported}, not {pipeline.signal}'
            )


def check_exporter_endpoints(
    reader: SectionReader, name: str, pipeline: PipelineOptions, exporters: dict[str, Component]
) -> None:
    """Without an endpoint for the pipeline's signal, an exporter would reject every item."""
    for exporter_id in pipeline.exporters:
        if not exporters[exporter_id].options.has_endpoint(pipeline.signal):
            reader.add_error(
                ("exporters", exporter_id),
                f"needs endpoint or {pipeline.signal}_endpoint, since the pipeline {name} lists it",
            )


def check_export_loops(
    reader: SectionReader,
    pipeline: PipelineOptions,
    receivers: dict[str, OtlpReceiverOptions],
    exporters: dict[str, Component],
) -> None:
    """Reject an exporter that targets its own receiver, which is likely because local backends use the same ports."""
    receiver_endpoints = [
        listener.endpoint
        for receiver in pipeline.receivers
        for listener in receivers[receiver].protocols.get_listeners().values()
    ]
    ports = {endpoint.port for endpoint in receiver_endpoints if endpoint.host in _LOCAL_HOSTS}
    for exporter_id in pipeline.exporters:
        for key, endpoint in exporters[exporter_id].options.get_otlp_endpoints(pipeline.signal).items():
            address = _ADDRESS.fullmatch(endpoint)
            if address and address["host"] in _LOCAL_HOSTS and int(address["port"]) in ports:
                reader.add_error(
                    ("exporters", exporter_id, key),
                    f"port {address['port']} is spantriage's own receiver, so exports would loop; "
                    "move the backend or the receiver to another port",
                )
