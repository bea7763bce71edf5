"""Labels and evaluators' findings. Both override the engine's record, and survive its revisions."""

from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, Struct, structs
from sqlalchemy import Connection

from collector.records import FindingChanged, FindingRecord
from exporters.triage.store import audit, timestamps
from exporters.triage.store.exceptions import NotFoundError
from exporters.triage.store.finding_writer import save_findings
from exporters.triage.store.queries import Input, TraceId
from exporters.triage.store.run_counts import RunCountDelta
from exporters.triage.store.run_writer import update_runs
from exporters.triage.store.runs import Label, RunRecord, StoredRun, list_trace_runs, load_stored_runs


class NewLabel(Input, kw_only=True):
    label: Annotated[Label | None, Meta(description="Null removes the label.")]


class LabelledTrace(Struct):
    trace_id: str
    label: Label | None
    runs: list[RunRecord]


def set_label(connection: Connection, trace_id: TraceId, body: NewLabel, actor: str) -> LabelledTrace:
    trace_id = trace_id.lower()
    stored_runs = load_stored_runs(connection, [trace_id])
    if not stored_runs:
        raise NotFoundError("run")
    if stored_runs[0].label != body.label:
        _replace_runs(connection, stored_runs, [structs.replace(stored, label=body.label) for stored in stored_runs])
        audit.add_entry(connection, actor, "run.label", trace_id, before=stored_runs[0].label, after=body.label)
    return LabelledTrace(trace_id, body.label, list_trace_runs(connection, trace_id))


def save_evaluator_finding(connection: Connection, finding: FindingRecord, reason: str | None) -> None:
    """Store `finding` and make its run suspect. Do nothing if the run is gone or has this evaluator's finding."""
    for stored in load_stored_runs(connection, [finding.trace_id]):
        is_new = all(other.detector != finding.detector for other in stored.evaluator_findings)
        if stored.event.run.run_id == finding.run_id and is_new:
            evaluated = structs.replace(stored, evaluator_findings=[*stored.evaluator_findings, finding])
            _replace_runs(connection, [stored], [evaluated])
            save_findings(connection, [FindingChanged(finding, "opened")], timestamps.get_current_time(), reason)


def _replace_runs(connection: Connection, old_runs: Sequence[StoredRun], new_runs: Sequence[StoredRun]) -> None:
    delta = RunCountDelta()
    for old, new in zip(old_runs, new_runs, strict=True):
        delta.add_run(old, -1)
        delta.add_run(new)
    delta.save_counts(connection)
    update_runs(connection, new_runs)
