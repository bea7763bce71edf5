"""The installed detectors, and what they declare about their findings."""

from functools import cache
from importlib.metadata import EntryPoints, entry_points

from sqlalchemy import Connection, select

from exporters.triage.store.schema import incidents

SURGE_DETECTOR = "failure_surge"


def list_detector_names(connection: Connection) -> list[str]:
    """Return the installed detectors, and any other that has opened an incident, such as an evaluator."""
    stored_names = connection.scalars(select(incidents.c.detector).where(incidents.c.source == "detector").distinct())
    return sorted({*_get_entry_points().names, SURGE_DETECTOR, *stored_names})


@cache
def is_counted(detector_name: str) -> bool:
    """Whether the detector's findings open incidents and appear in detector counts. True if it is not installed."""
    return all(entry.load().counted for entry in _get_entry_points().select(name=detector_name))


@cache
def _get_entry_points() -> EntryPoints:
    return entry_points(group="spantriage.detectors")
