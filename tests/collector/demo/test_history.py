from datetime import datetime, timedelta
from random import Random

from collector.demo.history import VERSION, generate_history
from collector.demo.scenarios import SCENARIO_WEIGHTS, simulate_repeated_refund_request, simulate_unrecovered_refund


def test_the_history_covers_the_last_week_and_refunds_fail_only_after_the_release():
    start_times, versions, scenarios = zip(*generate_history(Random(1)), strict=True)
    release_index = versions.index(VERSION)
    refund_failures = {simulate_unrecovered_refund, simulate_repeated_refund_request}

    assert start_times[0] + timedelta(days=7) < start_times[-1] < datetime.now().astimezone()
    assert set(versions[release_index:]) == {VERSION}
    assert set(scenarios[:release_index]) == set(SCENARIO_WEIGHTS) - refund_failures
    assert refund_failures <= set(scenarios[release_index:])
