"""Loads the installed detector classes from their entry points."""

from collections.abc import Mapping
from functools import cache
from importlib.metadata import entry_points

from collector.processor import Detector


@cache
def load_detector_classes() -> Mapping[str, type[Detector]]:
    """Return the detector classes by registered name, sorted by name."""
    return frozendict({entry.name: entry.load() for entry in sorted(entry_points(group="spantriage.detectors"))})
