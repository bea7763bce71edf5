"""Matches a name that a user typed to a known one, ignoring case, separators and surrounding white space."""

import re
from collections.abc import Collection

from sqlalchemy import Connection, select

from exporters.triage.store.detectors import list_detector_names
from exporters.triage.store.schema import agent_names


def match_agent(connection: Connection, name: str | None) -> str | None:
    return name and _match_name(name, connection.scalars(select(agent_names.c.name).distinct()).all())


def match_detector(connection: Connection, name: str | None) -> str | None:
    return name and _match_name(name, list_detector_names(connection))


def _match_name(name: str, known_names: Collection[str]) -> str:
    name = name.strip()
    if name in known_names:
        return name
    return min((known for known in known_names if _normalize_name(known) == _normalize_name(name)), default=name)


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name).strip().casefold()
