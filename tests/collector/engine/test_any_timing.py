"""Final records equal those of `analyze`, whatever the timing. `benchmarks.any_timing` runs many more seeds."""

import pytest

from tests.support.engine_simulation import check_seed


@pytest.mark.parametrize("seed", range(8))
def test_timing_changes_no_record(seed, tmp_path):
    assert check_seed(seed, tmp_path / "runs.sqlite") > 12


@pytest.mark.parametrize("seed", range(8))
def test_partitioning_changes_no_record(seed, tmp_path, monkeypatch):
    monkeypatch.setattr("collector.engine.engine.MAX_RUNS_PER_STATE", 0)

    assert check_seed(seed, tmp_path / "runs.sqlite", long_count=0) > 12
