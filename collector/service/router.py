"""Routes the requests of one receiver to the pipelines that list it."""

from collections.abc import Callable, Mapping, Sequence

from collector.exporter import Signal
from collector.otlp.consumer import ExportResult, NoPipelineError, UnavailableError
from collector.otlp.validation import validate_request
from collector.semconv.logs import read_log_attributes
from collector.service.admission import AdmissionController
from collector.service.pipeline import ForwardingPipeline, Pipeline
from collector.service.traces_pipeline import TracesPipeline


class RequestRouter:
    def __init__(
        self,
        list_pipeline_names: Callable[[], Sequence[str]],
        pipelines: Mapping[str, Pipeline],
        admission: AdmissionController,
    ) -> None:
        """The names and `pipelines` are read on each request, since a reload changes them."""
        self._list_pipeline_names = list_pipeline_names
        self._pipelines = pipelines
        self._admission = admission

    async def consume_request(self, signal: Signal, payload: bytes) -> ExportResult:
        """Return once the request is on disk in each of the receiver's pipelines for `signal`."""
        await self._admission.begin_request()
        try:
            if signal == "traces":
                return await self._consume_traces(payload)
            return await self._forward_request(signal, payload)
        finally:
            self._admission.end_request()

    async def _consume_traces(self, payload: bytes) -> ExportResult:
        if not (pipelines := self._list_pipelines(TracesPipeline)):
            raise _create_no_pipeline_error("traces")
        await self._admit_request(pipelines, len(payload))
        for pipeline in pipelines:
            result = await pipeline.consume_traces(payload)
        return result

    async def _forward_request(self, signal: Signal, payload: bytes) -> ExportResult:
        pipelines = [
            pipeline for pipeline in self._list_pipelines(ForwardingPipeline) if pipeline.queue.signal == signal
        ]
        # Log records can carry the messages of spans, so logs are read even if no pipeline forwards them.
        traces_pipelines = self._list_pipelines(TracesPipeline) if signal == "logs" else []
        if not pipelines and not traces_pipelines:
            raise _create_no_pipeline_error(signal)
        await self._admit_request(pipelines, len(payload))
        request = validate_request(signal, payload)
        if traces_pipelines and (log_attributes := read_log_attributes(request.payload)):
            await self._admit_request(traces_pipelines, len(payload))
            for traces_pipeline in traces_pipelines:
                await traces_pipeline.consume_log_attributes(log_attributes)
        for pipeline in pipelines:
            await pipeline.forward_request(request.payload, request.items, request.export_result)
        return request.export_result

    async def _admit_request(self, pipelines: Sequence[Pipeline], request_bytes: int) -> None:
        for pipeline in pipelines:
            await self._admission.admit_request(pipeline.queue, request_bytes)

    def _list_pipelines[T: Pipeline](self, pipeline_class: type[T]) -> list[T]:
        try:
            names = self._list_pipeline_names()
            return [pipeline for name in names if isinstance(pipeline := self._pipelines[name], pipeline_class)]
        except KeyError as error:
            raise UnavailableError(f"pipeline {error.args[0]} failed to restart; retry later") from None


def _create_no_pipeline_error(signal: Signal) -> NoPipelineError:
    return NoPipelineError(f"no pipeline takes {signal}; add one under service.pipelines")
