"""Finding counts by detector, hour, severity and tool."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta, Struct
from sqlalchemy import Connection, func, select

from collector.records import SEVERITY_RANK
from exporters.triage.store import timestamps
from exporters.triage.store.detectors import is_counted
from exporters.triage.store.findings import FindingFilters, build_status_filters
from exporters.triage.store.incidents import UNRESOLVED
from exporters.triage.store.queries import MAX_REPORT_SOURCES, AnyRow, UtcOffset, get_hour_shift, truncate_to_hour
from exporters.triage.store.schema import findings, incidents
from exporters.triage.store.sql import disable_index

_SOURCE_COLUMNS = (findings.c.agent, findings.c.tool, findings.c.detector, findings.c.severity, findings.c.status)
_IN_INCIDENTS = func.count().filter(findings.c.incident_id.in_(select(incidents.c.id).where(UNRESOLVED)))
_BY_SOURCE = select(*_SOURCE_COLUMNS, func.count().label("total"), _IN_INCIDENTS.label("in_incidents")).group_by(
    *_SOURCE_COLUMNS
)


class FindingSummaryQuery(FindingFilters, kw_only=True):
    utc_offset: UtcOffset = 0


class FindingHour(Struct):
    time: str
    by_detector: dict[str, int]


class OpenFindings(Struct):
    severity: str
    count: int
    in_incidents: Annotated[int, Meta(description="How many of them are in an unresolved incident.")]


class ToolImpact(Struct):
    tool: str
    count: int
    agents: int
    detectors: list[str]
    worst_severity: str


class FindingSummary(Struct):
    by_detector: dict[str, int]
    timeline: list[FindingHour]
    open_by_severity: list[OpenFindings]
    by_tool: list[ToolImpact]


def summarize_findings(connection: Connection, query: FindingSummaryQuery) -> FindingSummary:
    filters = [*query.build_conditions(disable_index(connection, findings.c.time)), ~findings.c.retracted]
    shift = get_hour_shift(query.utc_offset)
    hour_columns = (truncate_to_hour(findings.c.time, shift), findings.c.detector)
    by_hour = select(*hour_columns, func.count()).group_by(*hour_columns)
    by_detector: Counter[str] = Counter()
    timeline: defaultdict[int, dict[str, int]] = defaultdict(dict)
    for hour, detector, count in connection.execute(by_hour.where(*filters, *build_status_filters(query.status))).all():
        if is_counted(detector):
            timeline[max(hour * timestamps.HOUR_MS - shift, 0)][detector] = count
            by_detector[detector] += count
    sources = connection.execute(_BY_SOURCE.where(*filters)).all()
    return FindingSummary(
        by_detector=dict(by_detector),
        timeline=[FindingHour(timestamps.format_timestamp(time), counts) for time, counts in sorted(timeline.items())],
        open_by_severity=_count_by_severity(row for row in sources if row.status == "open"),
        by_tool=_compute_tool_impacts(row for row in sources if query.status in (row.status, "all")),
    )


def _count_by_severity(sources: Iterable[AnyRow]) -> list[OpenFindings]:
    totals: dict[str, OpenFindings] = {}
    for row in sources:
        total = totals.setdefault(row.severity, OpenFindings(row.severity, 0, 0))
        total.count += row.total
        total.in_incidents += row.in_incidents
    return sorted(totals.values(), key=lambda item: -SEVERITY_RANK[item.severity])


def _compute_tool_impacts(sources: Iterable[AnyRow]) -> list[ToolImpact]:
    by_tool: defaultdict[str, list[AnyRow]] = defaultdict(list)
    for row in sources:
        if row.tool is not None and is_counted(row.detector):
            by_tool[row.tool].append(row)
    impacts = [
        ToolImpact(
            tool=tool,
            count=sum(row.total for row in rows),
            agents=len({row.agent for row in rows}),
            detectors=sorted({row.detector for row in rows}),
            worst_severity=max((row.severity for row in rows), key=SEVERITY_RANK.__getitem__),
        )
        for tool, rows in by_tool.items()
    ]
    return sorted(impacts, key=lambda impact: (-impact.count, impact.tool))[:MAX_REPORT_SOURCES]
