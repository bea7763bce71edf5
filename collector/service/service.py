"""The service lifecycle: builds the configured components, starts them and stops them in order."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from urllib.parse import unquote

from collector.config import Config
from collector.config.reload import list_restart_settings
from collector.delivery.rejected import RejectedStore
from collector.errors import UserError
from collector.exporter import Exporter
from collector.receivers.in_flight_limiter import InFlightLimiter
from collector.receivers.metrics import ReceiverMetrics
from collector.receivers.otlp import OtlpReceiver
from collector.service.admission import AdmissionController
from collector.service.congestion import CongestionMonitor
from collector.service.export_queue import ExportQueue
from collector.service.exporter_set import ExporterSet
from collector.service.metrics_collector import register_service_metrics
from collector.service.pipeline import ForwardingPipeline, Pipeline
from collector.service.pipeline_metrics import PipelineMetrics
from collector.service.router import RequestRouter
from collector.service.storage import Storage
from collector.service.telemetry import TelemetryServer
from collector.service.traces_pipeline import TracesPipeline
from collector.support import runtime
from collector.support.endpoint import Endpoint
from collector.support.metrics import MetricsRegistry

log = logging.getLogger(__name__)


class Service:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.registry = MetricsRegistry()
        self.exporters: dict[str, Exporter] = {}
        self.pipelines: dict[str, Pipeline] = {}
        self.endpoints: dict[str, Endpoint] = {}
        """The bound `grpc` and `http` endpoints of the first receiver that has each protocol."""
        self._receivers: dict[str, OtlpReceiver] = {}
        self._limiter = InFlightLimiter()
        self._congestion = CongestionMonitor(self._limiter)
        self._metrics = PipelineMetrics()
        register_service_metrics(self.registry, self._metrics, self.pipelines)
        reloads = self.registry.get_counter("spantriage_config_reloads", "Reloads of the config.", ["result"])
        self._successful_reloads, self._failed_reloads = reloads.labels("success"), reloads.labels("failure")

    @asynccontextmanager
    async def run_lifecycle(self, stop_event: asyncio.Event) -> AsyncIterator[None]:
        """Raise `UserError` if startup fails. Set `stop_event` if a background task fails."""
        options = self.config.service
        self._stop_event = stop_event
        async with AsyncExitStack() as stack:
            self._storage = storage = Storage(options.storage, signals=())
            stack.callback(self._storage.close)
            self._admission = AdmissionController(self.pipelines, self._storage, options.memory_limit_mib)
            telemetry = TelemetryServer(self.registry, self._metrics.list_service_stats)
            await stack.enter_async_context(telemetry.serve_endpoint(options.telemetry.endpoint))
            self._exporter_set = ExporterSet(storage, self.registry, self.exporters)
            stack.push_async_callback(self._exporter_set.shutdown)
            stack.push_async_callback(self._close_pipelines)
            try:
                self._rejected_store = RejectedStore(
                    storage.directory / "rejected", storage.rejected_bytes, self.registry
                )
                await self._apply_config(self.config)
                self._warn_of_removed_pipelines()
            except OSError as error:
                raise storage.build_user_error(error) from None
            await self._start_receivers(stack)
            runtime.tune_garbage_collection()
            telemetry.is_ready = True
            log.info("spantriage is ready")
            yield
            telemetry.is_ready = False
            await self._drain_components()

    async def reload_config(self, read_config: Callable[[], Config]) -> None:
        """Apply all of a new config, or log why not and keep the old one. Meanwhile requests wait.

        Raise only if the old config cannot be restored. Not reentrant.
        """
        previous_config, is_modified = self.config, False
        async with AsyncExitStack() as stack:
            try:
                config = await asyncio.to_thread(read_config)
                if keys := list_restart_settings(previous_config, config):
                    raise UserError(f"a restart is needed to change {', '.join(keys)}")
                self._exporter_set.check_tls_files(config)
                listener_updates = [
                    *receiver.prepare_reload(config.receivers[receiver_id])
                    for receiver_id, receiver in self._receivers.items()
                ]
                await stack.enter_async_context(self._admission.pause_requests())
                is_modified = True
                await self._apply_config(config)
                for update_listener in listener_updates:
                    await update_listener()
            except Exception as error:
                is_expected = isinstance(error, UserError | OSError)
                log.error("reload failed, so the previous config stays: %s", error, exc_info=not is_expected)
                if is_modified:
                    await self._apply_config(previous_config)
                self._failed_reloads.inc()
                return
        for notice in config.notices:
            log.warning("%s", notice)
        log.info("reloaded the config")
        self._successful_reloads.inc()

    async def _apply_config(self, config: Config) -> None:
        """Build each pipeline from its stored state, which includes its open runs, held spans and backlog."""
        await self._close_pipelines(next_config=config)
        self.config = config
        self._storage.signals = [pipeline.signal for pipeline in config.pipelines.values()]
        self._admission.memory_limit_mib = config.service.memory_limit_mib
        await self._exporter_set.apply_config(config)
        for name in config.pipelines:
            self._start_pipeline(name)
        if self._admission.paused_request_count:
            self._congestion.record_resume()

    def _warn_of_removed_pipelines(self) -> None:
        for directory in self._storage.ensure_directory("pipelines").iterdir():
            if (name := unquote(directory.name)) not in self.config.pipelines and any(directory.glob("*.log")):
                log.warning("pipeline %s is not in the config; its undelivered items remain in %s", name, directory)

    def _start_pipeline(self, name: str) -> None:
        config, options = self.config, self.config.pipelines[name]

        def open_queue(checkpoint_position: int | None = None) -> ExportQueue:
            return ExportQueue(
                name,
                options.signal,
                [self.exporters[exporter_id] for exporter_id in options.exporters],
                storage=self._storage,
                rejected_store=self._rejected_store,
                registry=self.registry,
                faults=self._metrics.faults,
                checkpoint_position=checkpoint_position,
            )

        pipeline: Pipeline
        if options.signal == "traces":
            processors = [config.processors[processor_id] for processor_id in options.processors]
            pipeline = TracesPipeline(
                name, processors, config.service, self._storage, open_queue, self._metrics, self._congestion
            )
        else:
            pipeline = ForwardingPipeline(open_queue(), self._metrics)
        self.pipelines[name] = pipeline
        pipeline.start(on_failure=self._stop_event.set)

    async def _close_pipelines(self, *, next_config: Config | None = None) -> None:
        async with AsyncExitStack() as stack:
            for name in self.pipelines:
                stack.push_async_callback(self._close_pipeline, name, next_config)

    async def _close_pipeline(self, name: str, next_config: Config | None) -> None:
        """Raise the exception of a task that failed."""
        pipeline = self.pipelines[name]
        try:
            await pipeline.cancel_tasks()
            if next_config:
                await pipeline.flush_state()
        finally:
            del self.pipelines[name]
            if not next_config or name not in next_config.pipelines:
                pipeline.log_undelivered_items()
            pipeline.close()

    def _list_pipeline_names(self, receiver_id: str) -> list[str]:
        return [name for name, pipeline in self.config.pipelines.items() if receiver_id in pipeline.receivers]

    async def _start_receivers(self, stack: AsyncExitStack) -> None:
        metrics = ReceiverMetrics(self.registry)
        for receiver_id, options in self.config.receivers.items():
            router = RequestRouter(partial(self._list_pipeline_names, receiver_id), self.pipelines, self._admission)
            receiver = self._receivers[receiver_id] = OtlpReceiver(options, router, metrics, self._limiter)
            stack.push_async_callback(receiver.shutdown)
            await receiver.start()
            self.endpoints = receiver.endpoints | self.endpoints
            for protocol, endpoint in receiver.endpoints.items():
                log.info("receiver %s takes OTLP over %s at %s", receiver_id, protocol, endpoint)

    async def _drain_components(self) -> None:
        timeout = self.config.service.shutdown_timeout
        deadline = asyncio.get_running_loop().time() + timeout
        log.info("stopping: draining the exporters for up to %gs; Ctrl-C leaves the rest for the next start", timeout)
        await asyncio.gather(*(receiver.shutdown(min(timeout / 4, 3)) for receiver in self._receivers.values()))
        with suppress(TimeoutError):
            # Reserve 5% of `shutdown_timeout` for closing the components.
            async with asyncio.timeout_at(deadline - timeout / 20):
                await asyncio.gather(*(pipeline.prepare_shutdown() for pipeline in self.pipelines.values()))
                await asyncio.gather(*(self._drain_exporter(exporter) for exporter in self.exporters.values()))

    async def _drain_exporter(self, exporter: Exporter) -> None:
        for pipeline in self.pipelines.values():
            for consumer in pipeline.queue.consumers:
                if consumer.exporter_id == exporter.context.id:
                    await consumer.wait_until_drained()
        await exporter.drain()
