"""Opens and resolves `failure_surge` incidents."""

from collections import Counter, defaultdict
from collections.abc import Collection

from msgspec import json
from sqlalchemy import Connection, func, or_, select

from exporters.triage.options import SYSTEM_USER, SurgeOptions
from exporters.triage.store import changes, incident_actions, mutes, timestamps
from exporters.triage.store.detectors import SURGE_DETECTOR
from exporters.triage.store.incident_actions import NewIncident, OptionalNote
from exporters.triage.store.incidents import UNRESOLVED
from exporters.triage.store.runs import RunRecord, list_newest_runs
from exporters.triage.store.schema import incidents, run_outcomes, runs
from exporters.triage.store.significance import Outcomes
from exporters.triage.store.sql import build_unindexed_filters
from exporters.triage.store.surge_detection import (
    HISTORY_MS,
    MAX_MINUTE_WINDOW_MS,
    OutcomeHistory,
    Surge,
    detect_surge,
    has_surge_ended,
)

MAX_SAMPLED_RUNS = 200
MAX_NAMED_CAUSES = 3

_IS_SURGE = incidents.c.detector == SURGE_DETECTOR


def update_surges(connection: Connection, options: SurgeOptions) -> None:
    """Check each agent that has a run which ended within the last hour."""
    now = timestamps.get_current_time()
    histories = _load_histories(connection, now)
    unresolved = {row.agent: row for row in connection.execute(select(incidents).where(_IS_SURGE, UNRESOLVED))}
    select_resolutions = select(incidents.c.agent, func.max(incidents.c.resolved_at)).where(_IS_SURGE)
    resolution_times = dict(connection.execute(select_resolutions.group_by(incidents.c.agent)).all())
    active_mutes = mutes.load_active_mutes(connection)
    for agent, history in histories.items():
        if incident := unresolved.get(agent):
            opened_at = incident.reopened_at or incident.opened_at
            # An incident that a user opened under this detector has no counts.
            if incident.surge and has_surge_ended(history, now, opened_at, json.decode(incident.surge, type=Surge)):
                note = OptionalNote(note="The failed share is back to normal.")
                incident_actions.resolve_incident(connection, incident.id, note, SYSTEM_USER)
            continue
        is_muted = any(mute.matches_source(agent, SURGE_DETECTOR, None) for mute in active_mutes)
        # The failures before a resolution belong to that incident, and open no other.
        if not is_muted and (surge := detect_surge(history, now, resolution_times.get(agent) or 0, options)):
            _open_incident(connection, agent, surge, now)


def _load_histories(connection: Connection, now: int) -> dict[str, OutcomeHistory]:
    columns = run_outcomes.c
    is_recent_minute = (columns.width == timestamps.MINUTE_MS) & (
        columns.time > now - MAX_MINUTE_WINDOW_MS - timestamps.MINUTE_MS
    )
    is_recent_hour = (columns.width == timestamps.HOUR_MS) & (columns.time > now - HISTORY_MS - timestamps.HOUR_MS)
    active_agents = select(columns.agent).where(is_recent_minute).correlate(None)
    statement = select(run_outcomes).where(or_(is_recent_minute, is_recent_hour), columns.agent.in_(active_agents))
    buckets: defaultdict[str, defaultdict[int, dict[int, Outcomes]]] = defaultdict(lambda: defaultdict(dict))
    for width, time, agent, run_count, failed_count in connection.execute(statement.where(columns.runs > 0)):
        buckets[agent][width][time] = Outcomes(run_count, min(max(failed_count, 0), run_count))
    return {
        agent: OutcomeHistory(by_width[timestamps.MINUTE_MS], by_width[timestamps.HOUR_MS])
        for agent, by_width in buckets.items()
    }


def _open_incident(connection: Connection, agent: str, surge: Surge, now: int) -> None:
    failed_runs = list_newest_runs(
        connection,
        runs.c.time > surge.window_start - timestamps.DAY_MS,
        *build_unindexed_filters(connection, runs, agent=agent, status="failed"),
        offset=0,
        limit=min(surge.outcomes.failed, MAX_SAMPLED_RUNS),
    )
    markers = changes.load_changes(connection, surge.window_start - timestamps.DAY_MS, now + 1, agent, None)
    incident_actions.create_incident(
        connection,
        NewIncident(title=f"{SURGE_DETECTOR} in {agent}", severity="high", agent=agent, detector=SURGE_DETECTOR),
        SYSTEM_USER,
        source="detector",
        trace_id=failed_runs[0].trace_id if failed_runs else None,
        summary=_format_summary(surge, failed_runs, markers[-1] if markers else None),
        surge=json.encode(surge),
    )


def _format_summary(surge: Surge, failed_runs: Collection[RunRecord], marker: changes.Change | None) -> str:
    """The summary is sent in notifications, so it has names and counts but no error text."""
    outcomes, start = surge.outcomes, timestamps.format_timestamp(surge.window_start)
    summary = f"{outcomes.failed} of {outcomes.runs} runs ({outcomes.failed_share:.0%}) failed since {start}"
    summary += f", against {surge.baseline.failed_share:.0%} before." if surge.baseline.runs else "."
    if causes := Counter(map(_describe_cause, failed_runs)).most_common(MAX_NAMED_CAUSES):
        summary += f" Top causes: {', '.join(f'{cause} ({count / len(failed_runs):.0%})' for cause, count in causes)}."
    if marker:
        summary += f" Nearest change: {marker.title} ({marker.kind}, {marker.time})."
    return summary


def _describe_cause(run: RunRecord) -> str:
    if error := next((error for error in reversed(run.errors) if not error.recovered), None):
        source = error.tool or error.model
        return f"{error.error_class} in {source}" if source else error.error_class
    return run.findings[0].detector if run.findings else "labelled or declared as failed"
