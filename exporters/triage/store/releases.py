"""Compares each version of an agent with the previous one, over all retained runs of both."""

from collections import Counter
from typing import Annotated, Literal

from msgspec import Meta, Struct
from sqlalchemy import Connection, func, select, tuple_

from exporters.triage.store import timestamps
from exporters.triage.store.column_types import ShortName, sanitize_text
from exporters.triage.store.queries import Ranged, build_filters
from exporters.triage.store.run_stats import RunStats, compute_stats, query_totals
from exporters.triage.store.schema import error_counts, errors, run_counts, runs
from exporters.triage.store.significance import Outcomes, compute_p_value

MIN_COMPARED_RUNS = 20
SIGNIFICANCE_LEVEL = 0.01
MAX_RELEASES = 1000

ReleaseChange = Literal["worse", "better", "unchanged", "unknown"]


class ReleaseQuery(Ranged, kw_only=True):
    agent: str | None = None
    environment: str | None = None


class Release(RunStats, kw_only=True):
    agent: str
    version: str
    first_seen: str
    last_seen: str
    new_error_groups: Annotated[int, Meta(description="Error groups whose first error was in this version.")]
    previous_version: str | None = None
    previous_failed_share: float | None = None
    change: ReleaseChange = "unknown"
    p_value: Annotated[float | None, Meta(description="Fisher's exact test on the failed shares, two-sided.")] = None


class ReleaseList(Struct):
    items: list[Release]


def list_releases(connection: Connection, query: ReleaseQuery) -> ReleaseList:
    columns = run_counts.c
    filters = [columns.width == timestamps.DAY_MS, columns.version != ""]
    filters += build_filters(run_counts, agent=query.agent, environment=query.environment)
    totals_by_release = query_totals(connection, [columns.agent, columns.version], *filters)
    new_group_counts = _count_new_error_groups(connection, query.environment) if totals_by_release else Counter()
    releases = []
    for (agent, version), totals in totals_by_release.items():
        first_seen, last_seen = map(timestamps.format_timestamp, (totals.first_seen, totals.last_seen))
        releases.append(
            Release(
                agent=agent,
                version=version,
                first_seen=first_seen,
                last_seen=last_seen,
                new_error_groups=new_group_counts[agent, sanitize_text(version, ShortName.max_length)],
                **compute_stats(totals),
            )
        )
    releases.sort(key=lambda release: (release.first_seen, release.version))
    previous_by_agent: dict[str, Release] = {}
    for release in releases:
        if previous := previous_by_agent.get(release.agent):
            _compare_releases(release, previous)
        previous_by_agent[release.agent] = release
    start, end = timestamps.format_timestamp(query.since), timestamps.format_timestamp(query.until)
    in_range = [release for release in reversed(releases) if release.last_seen >= start and release.first_seen < end]
    return ReleaseList(sorted(in_range[:MAX_RELEASES], key=lambda release: release.agent))


def _compare_releases(release: Release, previous: Release) -> None:
    release.previous_version, release.previous_failed_share = previous.version, previous.failed_share
    if min(release.runs, previous.runs) < MIN_COMPARED_RUNS:
        return
    new, old = Outcomes(release.runs, release.failed), Outcomes(previous.runs, previous.failed)
    release.p_value = min(2 * compute_p_value(new, old), 2 * compute_p_value(old, new), 1.0)
    if release.p_value >= SIGNIFICANCE_LEVEL:
        release.change = "unchanged"
    else:
        release.change = "worse" if new.failed_share > old.failed_share else "better"


def _count_new_error_groups(connection: Connection, environment: str | None) -> Counter[tuple[str, str]]:
    """Count the groups by the agent and version of the run with their first error."""
    groups = select(error_counts.c.group_id).where(*build_filters(error_counts, environment=environment))
    group_ids = groups.distinct().subquery()
    other = errors.alias()
    select_times = select(other.c.time).where(
        other.c.group_id == group_ids.c.group_id, *build_filters(other, environment=environment)
    )
    first_time = select_times.order_by(other.c.time).limit(1).scalar_subquery()
    first_errors = select(group_ids.c.group_id, first_time.label("time")).cte().prefix_with("MATERIALIZED")
    statement = (
        select(runs.c.agent, runs.c.version, func.count(errors.c.group_id.distinct()))
        .join_from(first_errors, errors, tuple_(*errors.c["group_id", "time"]) == tuple_(*first_errors.c))
        .join(runs, (runs.c.trace_id == errors.c.trace_id) & (runs.c.run_id == errors.c.run_id))
        .group_by(runs.c.agent, runs.c.version)
    )
    return Counter({(agent, version): count for agent, version, count in connection.execute(statement)})
