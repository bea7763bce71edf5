"""The running exporters. A reload restarts only those whose options or TLS files have changed."""

import asyncio
from collections.abc import Iterator
from contextlib import AsyncExitStack, suppress
from dataclasses import fields, is_dataclass
from pathlib import Path

from collector.config import Component, Config
from collector.exporter import Exporter, ExporterContext
from collector.service.exporter_state import prepare_exporter_state
from collector.service.storage import Storage
from collector.support.metrics import MetricsRegistry
from collector.support.tls import ClientTls, create_client_context

type _Fingerprint = tuple[Component, list[Component], dict[Path, bytes]]


class ExporterSet:
    def __init__(self, storage: Storage, registry: MetricsRegistry, exporters: dict[str, Exporter]) -> None:
        """`exporters` is kept up to date with the running exporters, by id."""
        self._storage = storage
        self._registry = registry
        self._exporters = exporters
        self._fingerprints: dict[str, _Fingerprint] = {}

    def check_tls_files(self, config: Config) -> None:
        """Raise `UserError` for an invalid file before its exporter is stopped, since it could not start again."""
        for component in config.exporters.values():
            if not self._is_running(component, config):
                for tls in _iter_tls_options(component.options):
                    create_client_context(tls)

    async def apply_config(self, config: Config) -> None:
        """Stop the removed and changed exporters, and start those not running. Every pipeline must be closed."""
        storage, components = self._storage, config.exporters.values()
        unchanged_ids = {component.id for component in components if self._is_running(component, config)}
        await self._stop_exporters([exporter_id for exporter_id in self._exporters if exporter_id not in unchanged_ids])
        await asyncio.to_thread(prepare_exporter_state, storage, config)
        max_bytes = storage.exporter_bytes // max(1, sum(component.factory.takes_events for component in components))
        for component in components:
            if component.id not in unchanged_ids:
                await self._start_exporter(component, config, max_bytes)

    async def shutdown(self) -> None:
        await self._stop_exporters(list(self._exporters))

    def _is_running(self, component: Component, config: Config) -> bool:
        return self._fingerprints.get(component.id) == _read_fingerprint(component, config)

    async def _start_exporter(self, component: Component, config: Config, max_bytes: int) -> None:
        storage, fingerprint = self._storage, _read_fingerprint(component, config)
        directory = storage.ensure_directory("exporters", component.id)
        context = ExporterContext(
            component.id,
            storage.directory,
            directory,
            max_bytes,
            storage.fsync,
            self._registry,
            min_free_bytes=storage.min_free_bytes,
            evaluators={item.id: item.factory(item.options) for item in _list_evaluators(component, config)},
        )
        exporter = self._exporters[component.id] = component.factory(component.options, context)
        await exporter.start()
        self._fingerprints[component.id] = fingerprint

    async def _stop_exporters(self, exporter_ids: list[str]) -> None:
        async with AsyncExitStack() as stack:
            for exporter_id in exporter_ids:
                self._fingerprints.pop(exporter_id, None)
                stack.push_async_callback(self._exporters.pop(exporter_id).shutdown)


def _list_evaluators(component: Component, config: Config) -> list[Component]:
    return list(config.evaluators.values()) if component.factory.takes_evaluators else []


def _read_fingerprint(component: Component, config: Config) -> _Fingerprint:
    contents = {}
    for tls in _iter_tls_options(component.options):
        for path in filter(None, (tls.ca_file, tls.cert_file, tls.key_file)):
            with suppress(OSError):
                contents[path] = path.read_bytes()
    return component, _list_evaluators(component, config), contents


def _iter_tls_options(options: object) -> Iterator[ClientTls]:
    if isinstance(options, ClientTls):
        yield options
    elif is_dataclass(options):
        for field in fields(options):
            yield from _iter_tls_options(getattr(options, field.name))
