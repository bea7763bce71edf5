"""The values available for each filter."""

from collections.abc import Iterable

from msgspec import Struct
from sqlalchemy import Connection, Select, func, select

from exporters.triage.store import timestamps
from exporters.triage.store.detectors import list_detector_names
from exporters.triage.store.queries import Ranged
from exporters.triage.store.schema import agent_names, model_calls, run_counts, runs

MAX_FACET_VALUES = 200


class Facets(Struct):
    agents: list[str]
    models: list[str]
    environments: list[str]
    services: list[str]
    versions: list[str]
    detectors: list[str]


def get_facets(connection: Connection, query: Ranged) -> Facets:
    """Return the models, environments and versions in the range, and all stored agents and services."""
    hour_filters = (model_calls.c.width == timestamps.HOUR_MS, model_calls.c.time > query.since - timestamps.HOUR_MS)
    sources = (
        select(model_calls.c.agent, model_calls.c.model, model_calls.c.environment).where(*hour_filters).distinct()
    )
    rows = connection.execute(sources.limit(MAX_FACET_VALUES**2)).all()
    day_filters = (run_counts.c.width == timestamps.DAY_MS, run_counts.c.time > query.since - timestamps.DAY_MS)
    select_releases = select(run_counts.c.environment, run_counts.c.version).where(*day_filters).distinct()
    releases = connection.execute(select_releases.limit(MAX_FACET_VALUES**2)).all()
    return Facets(
        agents=_sort_unique_names([*connection.scalars(_select_run_agents()), *(row.agent for row in rows)]),
        models=_sort_unique_names(row.model for row in rows),
        environments=_sort_unique_names(row.environment for row in (*rows, *releases)),
        services=_sort_unique_names(connection.scalars(select(agent_names.c.service).distinct())),
        versions=_sort_unique_names(row.version for row in releases),
        detectors=list_detector_names(connection),
    )


def _select_run_agents() -> Select[str]:
    """A loose index scan that seeks from one agent to the next; DISTINCT would read every run."""
    agents = select(func.min(runs.c.agent).label("agent")).cte(recursive=True)
    next_agent = select(func.min(runs.c.agent)).where(runs.c.agent > agents.c.agent).scalar_subquery()
    agents = agents.union_all(select(next_agent).where(agents.c.agent.is_not(None)))
    return select(agents.c.agent).limit(MAX_FACET_VALUES)


def _sort_unique_names(names: Iterable[str | None]) -> list[str]:
    return sorted({name for name in names if name})[:MAX_FACET_VALUES]
