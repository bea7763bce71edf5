"""Writes run records, and keeps errors and rollups consistent when a record is revised or withdrawn."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import json
from sqlalchemy import Connection, bindparam, delete, update

from collector.records import RunClosed, RunWithdrawn
from exporters.triage.store import timestamps
from exporters.triage.store.bulk import insert_rows_returning_ids
from exporters.triage.store.model_calls import CallCountDelta
from exporters.triage.store.run_counts import RunCountDelta
from exporters.triage.store.run_merge import merge_run
from exporters.triage.store.runs import StoredRun, load_stored_runs
from exporters.triage.store.schema import runs

_IS_ROW = runs.c.id == bindparam("row_id")


class RunChanges(NamedTuple):
    added: dict[int, StoredRun]
    """The new and the revised runs, by row id."""
    removed: list[RunClosed]
    current: list[RunClosed]
    """The new runs, and the other runs of a trace with a removed one: two runs can list the same error."""


def save_runs(connection: Connection, events: Sequence[RunClosed | RunWithdrawn], received: int) -> RunChanges:
    """Apply `events` in order."""
    traces: dict[str, dict[str, RunClosed]] = {_get_trace_id(event): {} for event in events}
    stored_runs = load_stored_runs(connection, list(traces))
    for stored in stored_runs:
        traces[stored.event.run.trace_id][stored.event.run.run_id] = stored.event
    for event in events:
        if isinstance(event, RunWithdrawn):
            traces[event.trace_id].pop(event.run_id, None)
        else:
            merge_run(traces[event.run.trace_id], event)

    merged = {id(event): event for trace_runs in traces.values() for event in trace_runs.values()}
    removed = [stored for stored in stored_runs if id(stored.event) not in merged]
    stored_ids = {id(stored.event) for stored in stored_runs}
    added = _inherit_assessments(
        [event for key, event in merged.items() if key not in stored_ids], stored_runs, received
    )
    _update_rollups(connection, removed, added)
    if removed:
        connection.execute(delete(runs).where(_IS_ROW), [{"row_id": stored.row_id} for stored in removed])
    row_ids = insert_rows_returning_ids(connection, runs, [build_row(stored) for stored in added])
    changed_trace_ids = {stored.event.run.trace_id for stored in removed}
    current = [
        event for key, event in merged.items() if key not in stored_ids or event.run.trace_id in changed_trace_ids
    ]
    return RunChanges(dict(zip(row_ids, added, strict=True)), [stored.event for stored in removed], current)


def update_runs(connection: Connection, stored_runs: Sequence[StoredRun]) -> None:
    """Rewrite the rows of `stored_runs`. The caller updates the rollups."""
    rows = [build_row(stored) | {"row_id": stored.row_id} for stored in stored_runs]
    connection.execute(update(runs).where(_IS_ROW), rows)


def build_row(stored: StoredRun) -> dict[str, object]:
    run = stored.build_record()
    encoded = json.encode(stored.event)
    return {
        "trace_id": run.trace_id,
        "run_id": run.run_id,
        "time": timestamps.clamp_timestamp(run.start, stored.received),
        "received": stored.received,
        "agent": run.agent,
        "verdict": run.verdict,
        "status": run.status,
        "root_status": run.root_status,
        "guess": run.guess,
        "has_errors": bool(run.errors),
        "retried": run.retry_count > 0,
        "slow": run.slow,
        # A labelled run is test data, so it is retained like a failed one.
        "healthy": not (run.errors or run.findings or stored.label) and run.status in ("success", None),
        "duration_ms": run.duration_ms,
        "size": len(encoded),
        "event": encoded,
        "service": run.service,
        "version": run.service_version,
        "environment": run.environment,
        "conversation_id": run.conversation_id or None,
        "user_id": run.user_id or None,
        "cost_usd": run.cost_usd,
        "has_fallback": bool(run.fallbacks),
        "detectors": f",{','.join(finding.detector for finding in run.findings)}," if run.findings else None,
        "label": stored.label,
        "evaluator_findings": json.encode(stored.evaluator_findings) if stored.evaluator_findings else None,
    }


def _get_trace_id(event: RunClosed | RunWithdrawn) -> str:
    return event.trace_id if isinstance(event, RunWithdrawn) else event.run.trace_id


def _inherit_assessments(events: list[RunClosed], stored_runs: list[StoredRun], received: int) -> list[StoredRun]:
    """A new record keeps its trace's label, and the evaluators' findings on the records that it replaces."""
    labels = {stored.event.run.trace_id: stored.label for stored in stored_runs if stored.label}
    findings = {
        (stored.event.run.trace_id, stored.event.run.run_id): stored.evaluator_findings for stored in stored_runs
    }
    added = []
    for event in events:
        trace_id = event.run.trace_id
        inherited = [*findings.get((trace_id, run_id), ()) for run_id in (event.run.run_id, *event.replaces)]
        added.append(StoredRun(event, received, labels.get(trace_id), inherited))
    return added


def _update_rollups(connection: Connection, removed: list[StoredRun], added: list[StoredRun]) -> None:
    call_counts, run_counts = CallCountDelta(), RunCountDelta()
    for sign, stored_runs in ((-1, removed), (1, added)):
        for stored in stored_runs:
            call_counts.add_run(stored.event, stored.received, sign)
            run_counts.add_run(stored, sign)
    call_counts.save_counts(connection)
    run_counts.save_counts(connection)
