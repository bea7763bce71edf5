"""Runs the engine on files. The clock does not advance, so every run stays open until the input ends."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial

from collector.commands.input_errors import InputErrors
from collector.config import Processing
from collector.engine import Engine, StepResult
from collector.otlp.consumer import ExportResult
from collector.otlp.files import FileRequest
from collector.otlp.validation import validate_request
from collector.semconv.logs import read_log_attributes
from collector.state_store import SqliteStateStore

_MAX_ESTIMATED_BYTES = 64 * 1024 * 1024
"""Above this, the least recently active traces are spilled to a temporary file."""


class OfflineAnalyzer:
    def __init__(self, processing: Processing, *, release_spans: bool = False) -> None:
        """With `release_spans`, the results carry every span, enriched from the whole input."""
        self.input_errors = InputErrors()
        self._processing = processing
        self._release_spans = release_spans

    def analyze_requests(self, requests: Iterable[FileRequest]) -> Iterator[StepResult]:
        processing = self._processing
        with closing(SqliteStateStore()) as store:
            engine = Engine(
                processing.processors,
                processing.runs,
                store,
                holds="all" if self._release_spans else "none",
                max_bytes=_MAX_ESTIMATED_BYTES,
            )
            for _ in self.input_errors.process_requests(requests, partial(_consume_request, engine)):
                pass
            yield from engine.close_all_runs()


def _consume_request(engine: Engine, request: FileRequest) -> tuple[None, ExportResult]:
    if request.signal == "traces":
        return None, engine.accept_request(request.payload, 0).export_result
    payload, _, export_result = validate_request(request.signal, request.payload)
    if request.signal == "logs":
        engine.add_log_attributes(read_log_attributes(payload), 0)
    return None, export_result
