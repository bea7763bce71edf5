"""Converts the traces of format 1 to states. That format kept no facts of closed runs."""

from math import inf
from typing import Any

from msgspec import Struct, msgpack

from collector.engine.findings import ReportedFinding
from collector.engine.run_reports import RunReport, RunTotals
from collector.engine.run_state import HeldSpan, RunState
from collector.model import Span
from collector.otlp.wire import Envelope


class _HeldSpan(Struct, array_like=True):
    span_id: bytes
    envelope: Envelope
    encoded: bytes
    arrival_time: float
    enriched: bool


class _Trace(Struct, array_like=True):
    id: bytes
    last_arrival: float
    evaluation_time: float
    deadline: float
    estimated_bytes: int
    spans: dict[bytes, Span]
    held: list[_HeldSpan]
    root_arrivals: dict[bytes, float]
    evaluated_count: int
    fully_evaluated_count: int
    closed: dict[bytes, bool]
    closed_intervals: Any
    enrichments: Any
    findings: list[ReportedFinding]
    provisional_runs: dict[bytes, int]
    log_attributes: dict[bytes, Span]


_decode_trace = msgpack.Decoder(_Trace).decode


def convert_trace(encoded: bytes, state_id: int, *, is_open: bool) -> RunState:
    trace = _decode_trace(encoded)
    state = RunState(state_id, trace.id, lost_facts=bool(trace.closed), findings=trace.findings)
    spans = list(trace.spans.values())
    state.append_facts(spans, [trace.root_arrivals.get(span.id, trace.last_arrival) for span in spans])
    state.hold_policy.select_held_spans(spans)
    for key, attributes in trace.log_attributes.items():
        state.add_log_attributes(key, attributes)
    for held in trace.held:
        state.hold_span(HeldSpan(held.span_id, held.arrival_time, held.enriched, 0, held.envelope, held.encoded))
    for run_id, span_count in trace.provisional_runs.items():
        state.add_report(RunReport(run_id, 1, (span_count, trace.last_arrival, 0), False, None, RunTotals()), [])
    state.record_arrival(trace.last_arrival, min(trace.evaluation_time, trace.last_arrival + 1) if is_open else inf)
    state.update_deadline(inf)
    return state
