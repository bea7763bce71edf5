"""Surge detection in seeded simulations, and its incidents on both databases."""

from math import pi, sin
from random import Random

import pytest

from exporters.triage.options import SurgeOptions
from exporters.triage.store import notifications, surges, timestamps
from exporters.triage.store.significance import Outcomes, compute_p_value
from exporters.triage.store.surge_detection import OutcomeHistory, detect_surge, has_surge_ended
from exporters.triage.store.timestamps import HOUR_MS, MINUTE_MS
from tests.exporters.triage.traces import MINUTE, Trace, build_healthy_trace, format_time_ago

MINUTES_PER_DAY = 1440


class Simulation:
    """One agent, checked after each minute. `transitions` has the minute of each opening and resolution."""

    def __init__(self, seed, options=None):
        self.minute = 0
        self.transitions = []
        self._rng = Random(seed)
        self._options = options or SurgeOptions()
        self._history = OutcomeHistory({}, {})
        self._surge, self._changed_at = None, 0

    def add_minute(self, mean_runs, failed_share):
        run_count = self._rng.binomialvariate(10_000, mean_runs / 10_000)
        failed_count = self._rng.binomialvariate(run_count, failed_share)
        start = self.minute * MINUTE_MS
        self.minute += 1
        self._history.minutes[start] = Outcomes(run_count, failed_count)
        hour = self._history.hours.get(start - start % HOUR_MS, Outcomes(0, 0))
        self._history.hours[start - start % HOUR_MS] = Outcomes(hour.runs + run_count, hour.failed + failed_count)
        return run_count

    def run_minutes(self, count, mean_runs, failed_share):
        for _ in range(count):
            if self.add_minute(mean_runs, failed_share):
                self._check_surge(self.minute * MINUTE_MS - 1)

    def _check_surge(self, now):
        if self._surge:
            surge = None if has_surge_ended(self._history, now, self._changed_at, self._surge) else self._surge
        else:
            surge = detect_surge(self._history, now, self._changed_at, self._options)
        if surge is not self._surge:
            self._surge, self._changed_at = surge, now
            self.transitions.append(self.minute)


@pytest.mark.parametrize(("mean_runs", "failed_share"), [(0.1, 0.3), (10, 0.05), (200, 0.02)])
def test_30_steady_days_with_a_daily_cycle_open_at_most_one_surge(mean_runs, failed_share):
    simulation = Simulation(seed=1)

    for minute in range(30 * MINUTES_PER_DAY):
        cycle = sin(2 * pi * minute / MINUTES_PER_DAY)
        simulation.run_minutes(1, mean_runs * (1 + 0.8 * cycle), failed_share * (1 + 0.3 * cycle))

    assert len(simulation.transitions[::2]) <= 1


@pytest.mark.parametrize("history_minutes", [120, 3 * MINUTES_PER_DAY])
def test_rise_from_5_to_30_percent_opens_within_10_minutes_and_resolves_once(history_minutes):
    for seed in range(10):
        simulation = Simulation(seed)
        for _ in range(history_minutes):
            simulation.add_minute(10, 0.05)

        simulation.run_minutes(90, 10, 0.3)
        simulation.run_minutes(120, 10, 0.05)

        opened, resolved = (minute - history_minutes for minute in simulation.transitions)
        assert opened <= 10, seed
        assert 90 < resolved <= 120, seed


def test_max_failed_share_needs_no_history():
    transitions = []
    for options in (SurgeOptions(), SurgeOptions(max_failed_share=0.25)):
        simulation = Simulation(1, options)
        simulation.run_minutes(60, 10, 0.5)
        transitions.append(len(simulation.transitions))

    assert transitions == [0, 1]


def test_p_value_matches_fishers_tea_tasting_experiment():
    assert compute_p_value(Outcomes(4, 4), Outcomes(4, 0)) == pytest.approx(1 / 70)
    assert compute_p_value(Outcomes(4, 3), Outcomes(4, 1)) == pytest.approx(17 / 70)


def store_surge(triage):
    failing = [Trace(age=MINUTE) for _ in range(20)]
    for trace in failing:
        trace.add_tool_call("refund", error="card 4242 declined")
    triage.store_traces([*(Trace(age=180 * MINUTE) for _ in range(200)), *failing])


def update_surges(triage):
    """Return the notifications."""
    with triage.database.begin_write() as connection:
        surges.update_surges(connection, SurgeOptions())
        return notifications.claim_pending(connection)


def test_surge_opens_one_incident_that_names_its_cause_and_resolves(triage, monkeypatch):
    store_surge(triage)
    triage.post("/changes", kind="prompt", title="Shorter prompt", time=format_time_ago(5 * MINUTE))

    (opened,), repeated = update_surges(triage), update_surges(triage)
    later = timestamps.get_current_time() + 5 * MINUTE_MS
    monkeypatch.setattr(timestamps, "get_current_time", lambda: later)
    triage.store_traces([build_healthy_trace(age=-3 * MINUTE) for _ in range(20)])
    (resolved,), after_resolution = update_surges(triage), update_surges(triage)

    assert (opened.state, opened.agent, opened.detector) == ("opened", "support", "failure_surge")
    for part in ("20 of 20 runs (100%)", "against 0%", "tool_error in refund (100%)", "Shorter prompt"):
        assert part in opened.summary
    assert "4242" not in opened.summary
    assert (resolved.state, repeated, after_resolution) == ("resolved", [], [])
    assert [(item["status"], item["summary"]) for item in triage.list_items("/incidents")] == [
        ("resolved", opened.summary)
    ]


def test_muted_surge_opens_no_incident(sqlite_triage):
    store_surge(sqlite_triage)
    sqlite_triage.post("/mutes", detector="failure_surge")

    assert update_surges(sqlite_triage) == []
