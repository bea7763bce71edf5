"""The facts of each trace in a set of OTLP requests, with the content that the facts omit."""

from collections.abc import Iterable
from typing import Any

import msgspec
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from collector.engine.facts import resolve_facts
from collector.engine.request import TraceRequest
from collector.model import Span
from collector.semconv.content import ContentByFact, record_content
from collector.semconv.logs import read_log_attributes
from collector.semconv.prompts import read_log_prompt
from collector.semconv.values import is_placeholder
from collector.support.faults import FaultCounter
from collector.transcripts import span_text


class TraceContent:
    def __init__(self, content_by_fact: ContentByFact) -> None:
        self._content_by_fact = content_by_fact
        self._facts: list[Span] = []
        self._encoded_spans: dict[bytes, bytes] = {}
        self._log_records: dict[bytes, list[Any]] = {}

    def add_span(self, span: Span, encoded: bytes) -> None:
        self.add_facts(span)
        self._encoded_spans[span.id] = max(self._encoded_spans.get(span.id, b""), encoded, key=len)

    def add_facts(self, span: Span) -> None:
        if type(excerpt := span.result) is str and (digest := span.result_digest()) is not None:
            self._content_by_fact[digest] = self._content_by_fact.get(excerpt, excerpt)
        self._facts.append(span)

    def add_log_record(self, record: Any) -> None:
        self._log_records.setdefault(record.span_id, []).append(record)

    def resolve_spans(self) -> dict[bytes, Span]:
        return resolve_facts(self._facts, [0.0] * len(self._facts)).spans

    def get_text(self, excerpt: str | None) -> str | None:
        return excerpt and self._content_by_fact.get(excerpt, excerpt)

    def get_arguments(self, call: Span) -> str | None:
        arguments = self._content_by_fact.get(call.id if call.arguments is None else call.arguments)
        if type(arguments) is str:
            return None if is_placeholder(arguments) else arguments
        return None if arguments is None else msgspec.json.encode(arguments).decode()

    def get_result(self, call: Span) -> str | None:
        return None if call.result is None else self._content_by_fact.get(call.result)

    def read_prompt(self, span: Span) -> str | None:
        return span_text.read_prompt(self._encoded_spans[span.id]) or self.read_logged_prompt(span)

    def read_logged_prompt(self, span: Span) -> str | None:
        # A history is logged one message a record, oldest first.
        records = sorted(self._log_records.get(span.id, ()), key=lambda record: record.time_unix_nano)
        return next(filter(None, map(read_log_prompt, reversed(records))), None)


def read_traces(trace_payloads: Iterable[bytes], log_payloads: Iterable[bytes]) -> dict[bytes, TraceContent]:
    traces: dict[bytes, TraceContent] = {}
    with record_content() as content_by_fact:
        for payload in trace_payloads:
            request = TraceRequest(payload, FaultCounter())
            for trace_id, indexes in request.by_trace.items():
                trace = traces.setdefault(trace_id, TraceContent(content_by_fact))
                for index in indexes:
                    trace.add_span(request.spans[index], request.extract_span(index)[1])
        for payload in log_payloads:
            _add_logs(traces, payload)
    return traces


def _add_logs(traces: dict[bytes, TraceContent], payload: bytes) -> None:
    for trace_id, partial_spans in read_log_attributes(payload).items():
        for key, partial_span in partial_spans.items() if trace_id in traces else ():
            traces[trace_id].add_facts(msgspec.structs.replace(partial_span, id=b"", parent_id=key))
    for resource in ExportLogsServiceRequest.FromString(payload).resource_logs:
        for scope in resource.scope_logs:
            for record in scope.log_records:
                if record.trace_id in traces:
                    traces[record.trace_id].add_log_record(record)
