"""Converts an evaluator's conclusion to a finding, and applies findings to a run record."""

from datetime import datetime

from msgspec import structs
from xxhash import xxh3_128_hexdigest

from collector.evaluator import Evaluation
from collector.records import FindingRecord, RunRecord, rfc3339
from collector.transcript import Transcript


def build_finding(name: str, evaluation: Evaluation, run: RunRecord, transcript: Transcript) -> FindingRecord:
    candidates = [step for step in transcript.steps if step.span_id == evaluation.span_id] or transcript.steps
    step = candidates[-1] if candidates else None
    end_ms = round(datetime.fromisoformat(run.start).timestamp() * 1000 + run.duration_ms)
    return FindingRecord(
        id=xxh3_128_hexdigest(f"{run.trace_id}{name}{run.run_id}".encode()),
        revision=1,
        detector=name,
        signals=evaluation.signals,
        severity=evaluation.severity,
        title=evaluation.title,
        trace_id=run.trace_id,
        run_id=run.run_id,
        agent=run.agent,
        service=run.service,
        environment=run.environment,
        tool=step.tool if step and step.span_id == evaluation.span_id else None,
        live=False,
        time=rfc3339(end_ms * 1_000_000),
        evidence={"span_ids": [step.span_id if step else run.run_id]},
    )


def add_evaluator_findings(run: RunRecord, findings: list[FindingRecord]) -> RunRecord:
    """Return `run` with `findings`, which make it suspect if the detectors passed it."""
    if not findings:
        return run
    run = structs.replace(run, findings=run.findings + findings)
    if run.verdict in ("ok", "recovered"):
        reason = run.failure_reason or findings[0].detector
        run = structs.replace(run, verdict="suspect", status="failed", failure_reason=reason)
    return run
