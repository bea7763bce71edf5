"""Applies `FindingChanged` events to the stored findings.

An event never changes a status that a user has set.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import json
from sqlalchemy import Connection, select

from collector.records import SEVERITY_RANK, FindingChanged, FindingRecord
from exporters.triage.store import timestamps
from exporters.triage.store.bulk import execute_for_rows
from exporters.triage.store.detectors import is_counted
from exporters.triage.store.findings import decode_record
from exporters.triage.store.incident_routing import IncidentRouter, has_provisional_agent
from exporters.triage.store.list_parameter import match_trace_ids
from exporters.triage.store.schema import findings
from exporters.triage.store.sql import OnConflict, build_upsert

_SELECT_BY_TRACES = select(findings).where(match_trace_ids(findings.c.trace_id))


@dataclass(slots=True)
class _StoredFinding:
    record: FindingRecord
    worst_severity: str
    status: str = "open"
    retracted: bool = False
    incident_id: int | None = None
    muted: bool = False
    reason: str | None = None
    is_new: bool = False

    @property
    def active_incident_id(self) -> int | None:
        return None if self.retracted else self.incident_id


def save_findings(
    connection: Connection, events: Sequence[FindingChanged], received: int, reason: str | None = None
) -> None:
    """`reason` is an evaluator's explanation of its finding."""
    if events:
        writer = _FindingWriter(connection, [event.finding for event in events])
        for event in events:
            writer.apply_event(event, reason)
        writer.save_changes(received)


class _FindingWriter:
    """Applies a batch in memory, then writes each changed finding once."""

    def __init__(self, connection: Connection, records: list[FindingRecord]) -> None:
        self._connection = connection
        self._by_trace: defaultdict[str, dict[str, _StoredFinding]] = defaultdict(dict)
        self._changed: dict[str, _StoredFinding] = {}
        self._router = IncidentRouter(connection, records)
        for row in connection.execute(_SELECT_BY_TRACES, {"trace_ids": {record.trace_id for record in records}}):
            stored = _StoredFinding(
                decode_record(row.record),
                row.worst_severity,
                row.status,
                row.retracted,
                row.incident_id,
                row.muted,
                row.reason,
            )
            self._by_trace[row.trace_id][stored.record.id] = stored

    def apply_event(self, event: FindingChanged, reason: str | None) -> None:
        record = event.finding
        trace_findings = self._by_trace[record.trace_id]
        stored = trace_findings.get(record.id)
        if stored is None:
            if any(_is_duplicate(other, record) for other in trace_findings.values()):
                return
            stored = trace_findings[record.id] = _StoredFinding(record, record.severity, retracted=True, is_new=True)
        elif not _is_newer(record, stored.record):
            return

        severity_increased = SEVERITY_RANK[record.severity] > SEVERITY_RANK[stored.worst_severity]
        agent_resolved = record.agent != stored.record.agent or (
            has_provisional_agent(stored.record) and not has_provisional_agent(record)
        )
        needs_routing = stored.retracted or severity_increased or agent_resolved
        previous_incident_id = stored.active_incident_id
        stored.record, stored.retracted, stored.reason = record, event.state == "retracted", reason
        if severity_increased:
            stored.worst_severity = record.severity
        # An event that an earlier release journalled has no `counted` field, so the declaration is checked too.
        counted = event.counted and is_counted(record.detector)
        if needs_routing and counted and not stored.retracted and stored.status == "open":
            stored.incident_id = self._router.route_finding(record, previous_incident_id)
            stored.muted = stored.incident_id is None
        self._router.record_move(previous_incident_id, stored.active_incident_id)
        self._changed[record.id] = stored

    def save_changes(self, received: int) -> None:
        # An upsert that can update needs SQLite's statement journal, which doubles the cost of a new row.
        rows: dict[OnConflict, list[dict[str, object]]] = {"ignore": [], "replace": []}
        for stored in self._changed.values():
            rows["ignore" if stored.is_new else "replace"].append(_build_row(stored, received))
        for on_conflict, group in rows.items():
            execute_for_rows(
                self._connection, build_upsert(self._connection, findings, on_conflict, "finding_id"), group
            )
        self._router.save_counts(received)


def _is_newer(new: FindingRecord, old: FindingRecord) -> bool:
    # A sidecar that lost its storage restarts revisions at 1, so a closed run's finding supersedes a live one.
    return new.revision > old.revision or (new.revision == old.revision and old.live and not new.live)


def _is_duplicate(stored: _StoredFinding, record: FindingRecord) -> bool:
    """A run that is resent in different batches can report an already final finding under another id."""
    is_final = not stored.retracted and not stored.record.live and stored.record.run_id is not None
    return is_final and (stored.record.run_id, stored.record.detector) == (record.run_id, record.detector)


def _build_row(stored: _StoredFinding, received: int) -> dict[str, object]:
    record = stored.record
    encoded = json.encode(record)
    return {
        "finding_id": record.id,
        "trace_id": record.trace_id,
        "time": timestamps.clamp_timestamp(record.time, received),
        "received": received,
        "status": stored.status,
        "retracted": stored.retracted,
        "detector": record.detector,
        "agent": record.agent,
        "tool": record.tool,
        "severity": record.severity,
        "worst_severity": stored.worst_severity,
        "incident_id": stored.incident_id,
        "muted": stored.muted,
        "reason": stored.reason,
        "size": len(encoded),
        "record": encoded,
    }
