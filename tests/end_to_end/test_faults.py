from benchmarks import faults


def test_kills_under_load_lose_no_span_and_change_no_verdict_or_finding_id(tmp_path):
    result = faults.inject_faults(tmp_path, kill_count=6, seed=1)

    assert result.finding_count
    assert result.faults == dict.fromkeys(result.faults, 0)
