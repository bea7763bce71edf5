import pytest

from collector.doctor import impact
from collector.doctor.impact import get_gap_impact

PLUGIN = """
from collector.processor import Detector

class Budget(Detector):
    required_facts = {"tokens": ("daily",)}
    degraded_without = {"tokens": "counts calls instead"}
"""


@pytest.fixture
def installed_plugins(tmp_path, monkeypatch):
    (tmp_path / "budget_plugin.py").write_text(PLUGIN)
    (metadata := tmp_path / "budget_plugin-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: budget_plugin\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        "[spantriage.detectors]\nbudget = budget_plugin:Budget\nbroken = budget_plugin:Missing\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    impact._load_detectors.cache_clear()
    yield
    impact._load_detectors.cache_clear()


def test_impact_comes_from_the_built_in_detectors():
    assert get_gap_impact("tool_results") == (
        ["faulty_tool (errors that a tool returns)"],
        ["stuck_loop cannot tell polling from a loop"],
    )


def test_plugin_detector_is_included_and_a_broken_one_is_logged(installed_plugins, caplog):
    disabled_checks, other_effects = get_gap_impact("tokens")

    assert set(disabled_checks) == {"budget (daily)", "context_degradation (growth)", "runaway (tokens, cost)"}
    assert other_effects == ["the cost is unknown", "budget counts calls instead"]
    assert "cannot load budget_plugin:Missing" in caplog.text
