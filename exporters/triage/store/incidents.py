"""Reads incidents: the list, the summary, and one incident with its history."""

from collections import defaultdict
from typing import Annotated, Literal
lazy from statistics import median

from msgspec import Meta, Struct, structs
from sqlalchemy import ColumnElement, Connection, case, or_, select

from collector.records import Severity
from exporters.triage.store import audit, timestamps
from exporters.triage.store.exceptions import NotFoundError
from exporters.triage.store.findings import Finding, FindingQuery, list_findings
from exporters.triage.store.queries import AnyRow, Page, Paged, Ranged, RowId, UtcOffset, build_filters, fetch_page
from exporters.triage.store.schema import incidents

IncidentStatus = Literal["open", "acknowledged", "resolved"]
MAX_EVENTS = 500
CHART_DAYS = 14
UNRESOLVED = incidents.c.resolved_at.is_(None)


class Incident(Struct, kw_only=True):
    id: int
    title: str
    agent: str | None
    detector: str | None
    severity: Severity
    status: IncidentStatus
    source: Literal["detector", "manual"]
    owner: str | None
    finding_count: int
    opened_at: str
    updated_at: str
    acknowledged_at: str | None
    resolved_at: str | None
    reopened_at: str | None
    last_finding_at: str | None
    environment: Annotated[str | None, Meta(description="Of the finding that opened it.")]
    summary: Annotated[str | None, Meta(description="For failure_surge: shares, top causes and the nearest change.")]


class IncidentDetail(Incident, kw_only=True):
    findings: Annotated[list[Finding], Meta(description="The newest 50; /findings?incident_id= pages through all.")]
    events: Annotated[list[audit.AuditEntry], Meta(description="The newest 500, newest first.")]
    notes: Annotated[list[audit.AuditEntry], Meta(description="The newest 500 events that carry a note.")]


class IncidentQuery(Paged, kw_only=True):
    view: Literal["all", "mine", "unowned_critical"] = "all"
    status: IncidentStatus | Literal["unresolved", "all"] = "all"
    severity: Severity | None = None
    agent: str | None = None
    detector: str | None = None
    owner: str | None = None


class IncidentSummaryQuery(Ranged, kw_only=True):
    utc_offset: UtcOffset = 0


class IncidentDay(Struct):
    date: str
    open: Annotated[int, Meta(description="Incidents that were unresolved at some time that day.")]
    median_ms_to_acknowledge: float | None
    median_ms_to_resolve: float | None


class IncidentSummary(Struct):
    open: int
    acknowledged: int
    resolved: int
    unresolved: int
    median_ms_to_acknowledge: float | None
    median_ms_to_resolve: float | None
    days: list[IncidentDay]


def list_incidents(connection: Connection, query: IncidentQuery, actor: str) -> Page[Incident]:
    filters = build_filters(
        incidents, severity=query.severity, agent=query.agent, detector=query.detector, owner=query.owner
    )
    if query.status != "all":
        filters.append(UNRESOLVED if query.status == "unresolved" else incidents.c.status == query.status)
    if query.view == "mine":
        filters.append(incidents.c.owner == actor)
    elif query.view == "unowned_critical":
        filters += [UNRESOLVED, incidents.c.owner.is_(None), incidents.c.severity.in_(["critical", "high"])]
    statement = select(incidents).where(
        _filter_active_since(query.since), incidents.c.opened_at < query.until, *filters
    )
    return fetch_page(connection, statement, (case((UNRESOLVED, 1), else_=0), incidents.c.id), query, build_incident)


def get_incident(connection: Connection, id: RowId) -> IncidentDetail:
    return IncidentDetail(
        **structs.asdict(load_incident(connection, id)),
        findings=list_findings(connection, FindingQuery(status="all", incident_id=id)).items,
        events=audit.list_incident_entries(connection, id, limit=MAX_EVENTS),
        notes=audit.list_incident_entries(connection, id, limit=MAX_EVENTS, notes_only=True),
    )


def summarize_incidents(connection: Connection, query: IncidentSummaryQuery) -> IncidentSummary:
    since, utc_offset_ms = query.since, query.utc_offset * timestamps.MINUTE_MS
    today = (timestamps.get_current_time() + utc_offset_ms) // timestamps.DAY_MS
    days = range(today - CHART_DAYS + 1, today + 1)
    statement = select(incidents).where(_filter_active_since(min(since, days[0] * timestamps.DAY_MS - utc_offset_ms)))
    rows = connection.execute(statement.where(incidents.c.opened_at < query.until)).all()
    statuses = [row.status for row in rows if row.resolved_at is None or row.resolved_at >= since]
    # Response times of a reopened incident are measured from the reopening.
    acknowledge_intervals = [
        (row.acknowledged_at, row.reopened_at or row.opened_at) for row in rows if row.acknowledged_at
    ]
    resolve_intervals = [(row.resolved_at, row.reopened_at or row.opened_at) for row in rows if row.resolved_at]
    daily_acknowledge, daily_resolve = (
        _compute_daily_medians(acknowledge_intervals, utc_offset_ms),
        _compute_daily_medians(resolve_intervals, utc_offset_ms),
    )
    open_intervals = [
        (row.opened_at + utc_offset_ms, (row.resolved_at or timestamps.MAX_TIMESTAMP) + utc_offset_ms) for row in rows
    ]
    return IncidentSummary(
        open=statuses.count("open"),
        acknowledged=statuses.count("acknowledged"),
        resolved=statuses.count("resolved"),
        unresolved=len(statuses) - statuses.count("resolved"),
        median_ms_to_acknowledge=_compute_median_since(acknowledge_intervals, since),
        median_ms_to_resolve=_compute_median_since(resolve_intervals, since),
        days=[
            IncidentDay(
                date=timestamps.format_timestamp(day * timestamps.DAY_MS).partition("T")[0],
                open=sum(
                    opened // timestamps.DAY_MS <= day <= resolved // timestamps.DAY_MS
                    for opened, resolved in open_intervals
                ),
                median_ms_to_acknowledge=daily_acknowledge.get(day),
                median_ms_to_resolve=daily_resolve.get(day),
            )
            for day in days
        ],
    )


def load_incident(connection: Connection, incident_id: int) -> Incident:
    row = connection.execute(select(incidents).where(incidents.c.id == incident_id)).first()
    if row is None:
        raise NotFoundError("incident")
    return build_incident(row)


def find_unresolved_incident(connection: Connection, agent: str | None, detector: str | None) -> Incident | None:
    if agent is None or detector is None:
        return None
    statement = select(incidents).where(UNRESOLVED, *build_filters(incidents, agent=agent, detector=detector))
    row = connection.execute(statement).first()
    return None if row is None else build_incident(row)


def build_incident(row: AnyRow) -> Incident:
    values = {name: row._mapping[name] for name in Incident.__struct_fields__}
    values |= {name: timestamps.format_optional_timestamp(values[name]) for name in values if name.endswith("_at")}
    return Incident(**values)


def _filter_active_since(timestamp: int) -> ColumnElement[bool]:
    return or_(UNRESOLVED, incidents.c.resolved_at >= timestamp)


def _compute_median_since(intervals: list[tuple[int, int]], since: int) -> float | None:
    durations = [end - start for end, start in intervals if end >= since]
    return median(durations) if durations else None


def _compute_daily_medians(intervals: list[tuple[int, int]], utc_offset_ms: int) -> dict[int, float]:
    by_day: defaultdict[int, list[int]] = defaultdict(list)
    for end, start in intervals:
        by_day[(end + utc_offset_ms) // timestamps.DAY_MS].append(end - start)
    return {day: median(durations) for day, durations in by_day.items()}
