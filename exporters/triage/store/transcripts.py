"""A trace as readable text. It is built from the stored spans and log records, which are already redacted."""

from typing import Annotated

from msgspec import Meta, Struct
from sqlalchemy import Connection

from collector.transcript import Transcript
from exporters.triage.store import findings, runs, trace_data
from exporters.triage.store.exceptions import NotFoundError
from exporters.triage.store.findings import Finding
from exporters.triage.store.queries import Input, TraceId
lazy from collector.transcripts import build_transcripts


class TranscriptQuery(Input, kw_only=True):
    steps: Annotated[bool, Meta(description="False gives only each run's request and answer.")] = True


class TraceTranscripts(Struct):
    trace_id: str
    transcripts: Annotated[list[Transcript], Meta(description="One for each run whose spans are retained.")]
    findings: list[Finding]


def get_transcripts(connection: Connection, trace_id: TraceId, query: TranscriptQuery) -> TraceTranscripts:
    trace_id = trace_id.lower()
    spans, logs = trace_data.load_payloads(connection, trace_id)
    trace_findings = findings.list_trace_findings(connection, trace_id)
    if not (spans or trace_findings or runs.load_stored_runs(connection, [trace_id])):
        raise NotFoundError("trace")
    return TraceTranscripts(trace_id, build_transcripts([spans], [logs], with_steps=query.steps), trace_findings)


def load_transcripts(connection: Connection, trace_id: str) -> list[Transcript]:
    spans, logs = trace_data.load_payloads(connection, trace_id)
    return build_transcripts([spans], [logs])
