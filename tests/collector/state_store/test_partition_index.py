"""The search for the runs around an orphan."""

import random
from contextlib import closing

from collector.engine.run_state import RunState
from collector.engine.state_store import Interval
from collector.state_store import SqliteStateStore

TRACE_ID = bytes(range(16))
SECOND = 10**9


def add_hosts(store, ranges):
    """Each state's id is its index in `ranges`."""
    index = store.open_partition_index()
    for state_id, (start, end) in enumerate(ranges):
        index.replace_intervals(RunState(state_id, TRACE_ID), [Interval(0, True, start, end, b"host")])
    return index


def find_hosts(index, start, end):
    return index.find_adoption_candidates(TRACE_ID, Interval(0, False, start, end, b"orphan"))


def test_hosts_of_any_duration_are_found():
    rng, middle = random.Random(1), 10**18
    ranges = [
        (middle - rng.choice([1, 1, -1]) * before, middle + before * rng.randrange(1, 4))
        for before in [rng.randrange(1, 10) * 10 ** rng.randrange(7, 17) for _ in range(200)]
    ]
    with closing(SqliteStateStore()) as store:
        index = add_hosts(store, ranges)
        for end in (middle, middle + SECOND, middle + 10**15):
            expected = {state_id for state_id, host in enumerate(ranges) if host[0] <= middle and end <= host[1]}
            assert expected
            assert find_hosts(index, middle, end) == expected


def count_query_steps(host_count):
    with closing(SqliteStateStore()) as store:
        index, steps = add_hosts(store, [(n * SECOND, (n + 1) * SECOND) for n in range(host_count)]), []
        store._database.set_progress_handler(lambda: steps.append(None), 1)
        assert find_hosts(index, SECOND + 10**8, SECOND + 2 * 10**8) == {1}
        return len(steps)


def test_the_search_does_not_read_every_later_host():
    assert count_query_steps(1000) == count_query_steps(100)
