"""Reads findings."""

from typing import Annotated, Literal

from msgspec import Meta, json, structs
from sqlalchemy import ColumnElement, Connection, select

from collector.records import FindingRecord, Severity
from exporters.triage.store.exceptions import NotFoundError
from exporters.triage.store.queries import AnyRow, Cursor, Limit, Page, Ranged, RowId, build_filters, fetch_page
from exporters.triage.store.schema import findings

FindingStatus = Literal["open", "resolved", "dismissed"]
StatusFilter = FindingStatus | Literal["all"]

decode_record = json.Decoder(FindingRecord).decode
_SELECT_ACTIVE = select(*findings.c["record", "status", "incident_id", "muted", "reason"]).where(~findings.c.retracted)


class Finding(FindingRecord, kw_only=True):
    status: FindingStatus
    incident_id: int | None
    muted: Annotated[bool, Meta(description="A mute kept it out of incidents.")]
    reason: Annotated[str | None, Meta(description="An evaluator's explanation.")]


class FindingFilters(Ranged, kw_only=True):
    status: StatusFilter = "open"
    detector: str | None = None
    agent: str | None = None
    tool: str | None = None
    severity: Severity | None = None
    incident_id: Annotated[RowId, Meta(description="All of one incident's findings, whatever the range.")] | None = None

    def build_conditions(self, time: ColumnElement[int]) -> list[ColumnElement[bool]]:
        """Return the conditions for all filters except `status`."""
        scope = [findings.c.incident_id == self.incident_id] if self.incident_id else self.build_time_filters(time)
        return scope + build_filters(
            findings, detector=self.detector, agent=self.agent, tool=self.tool, severity=self.severity
        )


class FindingQuery(FindingFilters, kw_only=True):
    limit: Limit = 50
    cursor: Cursor | None = None


def list_findings(connection: Connection, query: FindingQuery) -> Page[Finding]:
    statement = _SELECT_ACTIVE.where(*query.build_conditions(findings.c.time), *build_status_filters(query.status))
    return fetch_page(connection, statement, (findings.c.time, findings.c.id), query, _build_finding)


def get_finding(connection: Connection, id: str) -> Finding:
    row = connection.execute(_SELECT_ACTIVE.where(findings.c.finding_id == id)).first()
    if row is None:
        raise NotFoundError("finding")
    return _build_finding(row)


def list_trace_findings(connection: Connection, trace_id: str) -> list[Finding]:
    statement = _SELECT_ACTIVE.where(findings.c.trace_id == trace_id).order_by(findings.c.time, findings.c.id)
    return [_build_finding(row) for row in connection.execute(statement)]


def build_status_filters(status: StatusFilter) -> list[ColumnElement[bool]]:
    return [] if status == "all" else [findings.c.status == status]


def _build_finding(row: AnyRow) -> Finding:
    return Finding(
        **structs.asdict(decode_record(row.record)),
        status=row.status,
        incident_id=row.incident_id,
        muted=row.muted,
        reason=row.reason,
    )
