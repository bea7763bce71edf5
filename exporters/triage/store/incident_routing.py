"""Assigns findings to incidents, and updates an incident when a finding is added or removed.

A run's root span arrives last, so a live finding often has the service name as its agent until the run closes.
"""

from collections import Counter
from collections.abc import Iterable

from sqlalchemy import BigInteger, Connection, bindparam, func, select, update

from collector.records import SEVERITY_RANK, FindingRecord
from exporters.triage.options import SYSTEM_USER
from exporters.triage.store import agent_names, incident_actions, mutes, notifications
from exporters.triage.store.column_types import sanitize_text
from exporters.triage.store.findings import decode_record
from exporters.triage.store.incident_actions import NewIncident, OptionalNote
from exporters.triage.store.incidents import UNRESOLVED, Incident, build_incident, load_incident
from exporters.triage.store.queries import split_parameters
from exporters.triage.store.schema import findings, incidents

MAX_COMPARED_FINDINGS = 20
"""How many of an incident's findings are compared with a finding whose agent is not yet known."""

IncidentKey = tuple[str | None, str | None]

_SELECT_UNRESOLVED = select(incidents).where(UNRESOLVED, incidents.c.agent.in_(bindparam("agents", expanding=True)))
_UPDATE_FINDING_COUNT = (
    update(incidents)
    .where(incidents.c.id == bindparam("incident"))
    .values(
        finding_count=incidents.c.finding_count + bindparam("delta"),
        updated_at=bindparam("now"),
        last_finding_at=func.coalesce(bindparam("finding_time", type_=BigInteger), incidents.c.last_finding_at),
    )
)


def has_provisional_agent(record: FindingRecord) -> bool:
    return record.run_id is None and record.agent == record.service


class IncidentRouter:
    """Serves one batch. Counts are kept in memory, so an outage with a finding in every run needs few statements."""

    def __init__(self, connection: Connection, records: Iterable[FindingRecord]) -> None:
        self._connection = connection
        self._unresolved: dict[IncidentKey, Incident] = {}
        self._incident_ids_by_signature: dict[tuple[str, str, str | None], int | None] = {}
        self._mutes = mutes.load_active_mutes(connection)
        self._count_deltas: Counter[int] = Counter()
        for chunk in split_parameters(list({name for record in records for name in (record.agent, record.service)})):
            for row in connection.execute(_SELECT_UNRESOLVED, {"agents": chunk}):
                self._cache_incident(build_incident(row))

    def route_finding(self, record: FindingRecord, previous_incident_id: int | None) -> int | None:
        """Return the id of the finding's incident, which is opened, renamed or escalated as needed. None if muted."""
        if self._is_muted(record):
            return None
        incident = (
            self._unresolved.get(_get_incident_key(record))
            or self._find_similar_incident(record)
            or self._rename_incident(record, previous_incident_id)
            or self._open_incident(record)
        )
        if SEVERITY_RANK[record.severity] > SEVERITY_RANK[incident.severity]:
            incident = self._update_with_audit(incident, "severity", incident.severity, severity=record.severity)
            notifications.add_notification(self._connection, incident, "worsened", record.trace_id)
        self._cache_incident(incident)
        self._incident_ids_by_signature[_get_signature(record)] = incident.id
        return incident.id

    def record_move(self, source_id: int | None, target_id: int | None) -> None:
        for incident_id, delta in ((source_id, -1), (target_id, 1)):
            if incident_id is not None and source_id != target_id:
                self._count_deltas[incident_id] += delta

    def save_counts(self, received: int) -> None:
        rows = [
            {"incident": incident_id, "delta": delta, "now": received, "finding_time": received if delta > 0 else None}
            for incident_id, delta in self._count_deltas.items()
        ]
        if rows:
            self._connection.execute(_UPDATE_FINDING_COUNT, rows)
        for incident_id, delta in self._count_deltas.items():
            if delta <= 0:
                self._resolve_if_empty(load_incident(self._connection, incident_id))

    def _is_muted(self, record: FindingRecord) -> bool:
        """Until its agent is known, a finding is muted with any agent of its service. It is then routed again."""
        if not self._mutes:
            return False
        agents = {record.agent}
        if has_provisional_agent(record):
            agents |= agent_names.list_service_agents(self._connection, record.service)
        return any(mute.matches_source(agent, record.detector, record.tool) for mute in self._mutes for agent in agents)

    def _find_similar_incident(self, record: FindingRecord) -> Incident | None:
        """Find an incident with the same signature. Otherwise each run of an outage would open a temporary one."""
        if not has_provisional_agent(record):
            return None
        incident_id = self._incident_ids_by_signature.get(_get_signature(record)) or self._query_by_signature(record)
        return load_incident(self._connection, incident_id) if incident_id else None

    def _query_by_signature(self, record: FindingRecord) -> int | None:
        candidates = select(incidents.c.id).where(UNRESOLVED, incidents.c.detector == record.detector)
        select_newest = select(findings.c.record).order_by(findings.c.time.desc()).limit(MAX_COMPARED_FINDINGS)
        for incident_id in self._connection.scalars(candidates.order_by(incidents.c.updated_at.desc())).all():
            recent_records = self._connection.scalars(select_newest.where(findings.c.incident_id == incident_id)).all()
            if any(_get_signature(decode_record(encoded)) == _get_signature(record) for encoded in recent_records):
                return int(incident_id)
        return None

    def _rename_incident(self, record: FindingRecord, previous_incident_id: int | None) -> Incident | None:
        """Move an incident whose only finding is `record` to its new agent, keeping the owner and the notes."""
        key = (sanitize_text(record.service), sanitize_text(record.detector))
        incident = self._unresolved.get(key)
        if incident is None or incident.id != previous_incident_id or incident.source != "detector":
            return None
        if incident.finding_count + self._count_deltas[incident.id] > 1:
            return None
        del self._unresolved[key]
        return self._update_with_audit(
            incident, "agent", incident.agent, agent=record.agent, title=_format_title(record)
        )

    def _open_incident(self, record: FindingRecord) -> Incident:
        new_incident = NewIncident(
            title=_format_title(record), severity=record.severity, agent=record.agent, detector=record.detector
        )
        return incident_actions.create_incident(
            self._connection,
            new_incident,
            SYSTEM_USER,
            source="detector",
            trace_id=record.trace_id,
            environment=record.environment,
        )

    def _update_with_audit(self, incident: Incident, audited_field: str, before: str | None, **values: str) -> Incident:
        incident_actions.update_incident(self._connection, incident.id, **values)
        after = values[audited_field]
        incident_actions.add_incident_event(
            self._connection, incident.id, SYSTEM_USER, audited_field, before=before, after=after
        )
        return load_incident(self._connection, incident.id)

    def _cache_incident(self, incident: Incident) -> None:
        self._unresolved[incident.agent, incident.detector] = incident

    def _resolve_if_empty(self, incident: Incident) -> None:
        """Resolve an incident without findings, unless a user opened, acknowledged or owns it."""
        is_unattended = incident.source == "detector" and incident.status == "open" and incident.owner is None
        if is_unattended and incident.finding_count == 0:
            note = OptionalNote(note="Its findings were retracted, or moved to their agent's incident.")
            incident_actions.resolve_incident(self._connection, incident.id, note, SYSTEM_USER)


def _get_incident_key(record: FindingRecord) -> IncidentKey:
    return sanitize_text(record.agent), sanitize_text(record.detector)


def _format_title(record: FindingRecord) -> str:
    return f"{sanitize_text(record.detector)} in {sanitize_text(record.agent)}"


def _get_signature(record: FindingRecord) -> tuple[str, str, str | None]:
    return record.service, record.detector, record.tool
