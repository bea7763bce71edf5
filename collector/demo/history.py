"""Backdated runs for the demo: a daily traffic peak, a release that fixes a fault, and one that breaks refunds."""

import random
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from collector.demo.scenarios import (
    SCENARIO_WEIGHTS,
    Scenario,
    simulate_rate_limit_failure,
    simulate_repeated_refund_request,
    simulate_unrecovered_refund,
)

VERSION = "1.5.0"
HISTORY_END_AGE = timedelta(minutes=1)
_PEAK_HOURS = range(11, 19)
_PEAK_INTERVAL, _OFF_PEAK_INTERVAL = timedelta(minutes=6), timedelta(minutes=20)
_CURRENT_RELEASE_INTERVAL = timedelta(minutes=2)
"""Short enough for the failed refunds to be a significant surge, at any time of day."""


class _Release(NamedTuple):
    version: str
    age: timedelta
    weights: dict[Scenario, int]


_HEALTHY_WEIGHTS = SCENARIO_WEIGHTS | {simulate_unrecovered_refund: 0, simulate_repeated_refund_request: 0}
_RELEASES = (
    _Release("1.3.2", timedelta(days=8), _HEALTHY_WEIGHTS | {simulate_rate_limit_failure: 7}),
    _Release("1.4.0", timedelta(days=4), _HEALTHY_WEIGHTS),
    _Release(VERSION, timedelta(hours=5), SCENARIO_WEIGHTS),
)


def generate_history(rng: random.Random) -> Iterator[tuple[datetime, str, Scenario]]:
    """Yield each conversation's start time, service version and scenario."""
    now = datetime.now().astimezone()
    start_time = now - _RELEASES[0].age
    while start_time < now - HISTORY_END_AGE:
        release = next(release for release in reversed(_RELEASES) if start_time >= now - release.age)
        (scenario,) = rng.choices(list(release.weights), list(release.weights.values()))
        yield start_time, release.version, scenario
        start_time += _get_mean_interval(release, start_time) * rng.expovariate(1)


def _get_mean_interval(release: _Release, time: datetime) -> timedelta:
    if release.version == VERSION:
        return _CURRENT_RELEASE_INTERVAL
    return _PEAK_INTERVAL if time.hour in _PEAK_HOURS else _OFF_PEAK_INTERVAL
