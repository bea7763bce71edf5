"""Runs with known verdicts, for end-to-end tests."""

import time

from collector.testing import agent, attributes_of, chat, spans_of, tool

_TIMED_OUT = tool("fetch_article", {"id": 7}, error="timed out", exception="TimeoutError")

RUNS = {
    "ok": agent(tool("fetch_article", {"id": 7}, "text"), chat("Here it is.")),
    "recovered": agent(_TIMED_OUT, _TIMED_OUT, tool("fetch_article", {"id": 7}, "text"), chat("Here it is.")),
    "unrecovered": agent(tool("refund", {"id": 7}, error="card declined"), chat("The card was declined.")),
}


def build_run_spans(verdict, trace=1):
    """The root is last and ends now. Span ids are unique across traces, as some backends require."""
    spans = shift_to_present(spans_of(RUNS[verdict], trace=trace))
    for span in spans:
        span.span_id = trace.to_bytes(4) + span.span_id[4:]
        span.parent_span_id = span.parent_span_id and trace.to_bytes(4) + span.parent_span_id[4:]
    return spans


def shift_to_present(spans):
    """Shift every timestamp, in place, so that the last span ends now."""
    offset_ns = time.time_ns() - spans[-1].end_time_unix_nano
    for span in spans:
        span.start_time_unix_nano += offset_ns
        span.end_time_unix_nano += offset_ns
        for event in span.events:
            event.time_unix_nano += offset_ns
    return spans


def list_verdicts(spans):
    return [verdict for span in spans if (verdict := attributes_of(span).get("run.verdict"))]
