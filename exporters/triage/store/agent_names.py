"""Limits the number of distinct agent names. Each name has its own incidents, rollup rows and notifications."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace
from sqlalchemy import Connection, bindparam, select

from collector.records import (
    ErrorRecord,
    Event,
    FindingChanged,
    FindingRecord,
    ModelCallRecord,
    RunClosed,
    RunRecord,
    StrayError,
)
from exporters.triage.store import timestamps
from exporters.triage.store.column_types import sanitize_text
from exporters.triage.store.fingerprints import fingerprint_name
from exporters.triage.store.queries import split_parameters
from exporters.triage.store.schema import agent_names
from exporters.triage.store.sql import build_upsert

MAX_NAMES_PER_FINGERPRINT = 10
OVERFLOW_NAME = "(other)"
ACTIVE_MS = 7 * timestamps.DAY_MS
"""A name that is unused for this long no longer counts towards the limits."""

_SELECT_ACTIVE = select(agent_names).where(agent_names.c.last_seen > bindparam("since"))
_SELECT_BY_NAMES = _SELECT_ACTIVE.where(agent_names.c.name.in_(bindparam("names", expanding=True)))


def limit_agent_names(connection: Connection, events: Sequence[Event], max_agents: int, now: int) -> Sequence[Event]:
    """Return `events` with each name that exceeds a limit replaced."""
    replacements = register_names(connection, (*_list_sources(event) for event in events), max_agents, now)
    return [_replace_names(event, replacements) for event in events] if replacements else events


def register_names(
    connection: Connection, sources: Iterable[tuple[str, str]], max_agents: int, now: int
) -> dict[str, str]:
    """Register each pair of agent name and service. Return the replacements for the names that exceed a limit."""
    pending = dict.fromkeys(sources)
    for chunk in split_parameters(list({name for name, _ in pending})):
        for row in connection.execute(_SELECT_BY_NAMES, {"names": chunk, "since": now - timestamps.DAY_MS}):
            pending.pop((row.name, row.service), None)
    if not pending:
        return {}

    active_names = {row.name for row in connection.execute(_SELECT_ACTIVE, {"since": now - ACTIVE_MS})}
    fingerprint_counts = Counter(map(fingerprint_name, active_names))
    replacements = {}
    for name, _ in pending:
        if (stored_name := sanitize_text(name)) in active_names:
            continue
        fingerprint = fingerprint_name(stored_name)
        if fingerprint_counts[fingerprint] >= MAX_NAMES_PER_FINGERPRINT:
            stored_name = replacements[name] = fingerprint
        if stored_name not in active_names and len(active_names) >= max_agents:
            stored_name = replacements[name] = OVERFLOW_NAME
        active_names.add(stored_name)
        fingerprint_counts[fingerprint] += 1
    registered = {(replacements.get(name, name), service) for name, service in pending}
    rows = [{"name": name, "service": service, "last_seen": now} for name, service in registered]
    connection.execute(build_upsert(connection, agent_names, "replace"), rows)
    return replacements


def list_service_agents(connection: Connection, service: str) -> set[str]:
    return set(connection.scalars(select(agent_names.c.name).where(agent_names.c.service == service)))


def _list_sources(event: Event) -> Iterator[tuple[str, str]]:
    match event:
        case RunClosed(run=run):
            names = [run.agent, *(error.agent for error in run.errors), *(call.agent for call in event.model_calls)]
            for name in dict.fromkeys(names):
                yield name, run.service
        case FindingChanged(finding=finding):
            yield finding.agent, finding.service
        case StrayError():
            yield event.error.agent, event.service


def _replace_names(event: Event, replacements: Mapping[str, str]) -> Event:
    def replace_agent[T: RunRecord | ErrorRecord | FindingRecord | ModelCallRecord](record: T) -> T:
        return replace(record, agent=replacements.get(record.agent, record.agent))

    match event:
        case RunClosed(run=run):
            errors = [replace_agent(error) for error in run.errors]
            run = replace(replace_agent(run), errors=errors, findings=[replace_agent(item) for item in run.findings])
            return replace(event, run=run, model_calls=[replace_agent(call) for call in event.model_calls])
        case FindingChanged():
            return replace(event, finding=replace_agent(event.finding))
        case StrayError():
            return replace(event, error=replace_agent(event.error))
    return event
