from pathlib import Path

import pytest

from tests.support.sidecar import run_spantriage

EXAMPLE = Path(__file__).parents[3] / "config.example.yaml"


def test_the_example_is_valid():
    result = run_spantriage("validate", "--config", EXAMPLE)

    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("command", ["validate", "run"])
def test_unknown_key_is_reported_with_its_line_and_a_suggestion(tmp_path, command):
    lines = EXAMPLE.read_text().splitlines()
    line_number = next(
        line_number for line_number, line in enumerate(lines, 1) if line.strip().startswith("slow_threshold")
    )
    (config := tmp_path / "config.yaml").write_text("\n".join(lines).replace("slow_threshold", "slow_treshold"))

    result = run_spantriage(command, "--config", config)

    assert result.returncode == 2
    for part in (str(config), f"line {line_number}", "recovered_marker.slow_treshold", '"slow_threshold"'):
        assert part in result.stderr
    assert "Traceback" not in result.stderr
