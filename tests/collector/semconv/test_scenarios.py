"""Each scenario is scripted, so every framework's recording must give the same expected record."""

import pytest

from collector.doctor.gaps import find_gaps
from collector.doctor.libraries import get_remediation
from tests.support.scenarios import SETUPS, load_scenarios, play_scenario

BASELINE = {"verdict": "ok", "models": 2, "tools": 1, "errors": set(), "retries": [], "fallbacks": 0, "signals": set()}
GAVE_UP = {"verdict": "unrecovered", "errors": {"tool_error"}, "signals": {"error", "unrecovered_tool"}}
THROTTLED = {"verdict": "recovered", "models": 3, "errors": {"rate_limit"}}

EXPECTED = {
    "healthy": {},
    "other_orders": {"models": 5, "tools": 4},
    "tool_retry": {
        "verdict": "recovered",
        "models": 3,
        "tools": 2,
        "errors": {"tool_error"},
        "retries": [("tool", 2, "recovered")],
        "signals": {"error"},
    },
    "tool_failure": GAVE_UP,
    "error_object": GAVE_UP,
    "model_429": {"verdict": "failed", "errors": {"rate_limit"}},
    "model_retry": THROTTLED | {"retries": [("model", 2, "recovered")]},
    "fallback": THROTTLED | {"fallbacks": 1},
    "filtered": {"verdict": "unrecovered", "errors": {"content_filter"}, "signals": {"empty_answer"}},
    "loop": {"verdict": "suspect", "models": 6, "tools": 5, "signals": {"repeat"}},
    "empty_answer": {"verdict": "suspect", "signals": {"empty_answer"}},
    "cut_off": {"verdict": "suspect", "signals": {"cut_off"}},
}

NO_TOOL_CONTENT = {"tool_retry": {"retries": []}, "loop": {"verdict": "ok", "signals": set()}}
NO_REPLY_WHEN_FILTERED = {"filtered": {"signals": {"cut_off"}}}
NO_CONTENT = NO_TOOL_CONTENT | NO_REPLY_WHEN_FILTERED | {"error_object": BASELINE, "empty_answer": BASELINE}
# The replies have the arguments, but nothing has the results.
ONLY_MODEL_CONTENT = {"error_object": BASELINE | {"verdict": "suspect", "signals": {"gave_up"}}}
RAISED = {"verdict": "failed", "signals": set()}

DIFFERENCES = {
    # Differences in a framework's behaviour, and facts that its spans omit.
    # The call ids in its log records are not those of its tool spans.
    "adk_logs": ONLY_MODEL_CONTENT,
    "agent_framework_default": NO_CONTENT | {"model_429": {"errors": {"other"}}},
    # No finish reasons.
    "agno": {"cut_off": BASELINE, "filtered": {"verdict": "suspect", "errors": set()}},
    # It retries after an empty reply or an error, and then raises.
    "crewai": {
        "empty_answer": RAISED | {"models": 7, "errors": {"other"}},
        "filtered": RAISED | {"models": 7, "retries": [("model", 6, "exhausted")]},
        "model_429": {"models": 10, "retries": [("model", 9, "exhausted")]},
    },
    # It retries after an empty reply. Attempts are inside one model span, and a failed attempt has no model name.
    "haystack": {
        "empty_answer": {"models": 6},
        "model_retry": {"models": 2},
        "fallback": {"models": 2, "retries": [("model", 2, "recovered")], "fallbacks": 0},
    },
    "langgraph_genai": NO_REPLY_WHEN_FILTERED,
    "openai_agents_genai": {"filtered": RAISED},
    "openai_openinference": ONLY_MODEL_CONTENT,
    "openai_openllmetry": ONLY_MODEL_CONTENT,
    "openai_v2_logs": NO_REPLY_WHEN_FILTERED,
    "openai_v2_logs_hidden": NO_CONTENT,
    "strands_events": {"cut_off": RAISED | {"errors": {"other"}}},
}

OWN_TOOL_SPANS = {get_remediation("tool_results", "")}
REMEDIATIONS = {
    "adk_logs": {get_remediation("tool_results", "gcp.vertex.agent")},
    "agent_framework_default": {"Set ENABLE_SENSITIVE_DATA=true."},
    "agno": {get_remediation("finish_reasons", "")},
    "openai_openinference": OWN_TOOL_SPANS,
    "openai_openllmetry": OWN_TOOL_SPANS,
}


@pytest.mark.parametrize(
    ("setup", "scenario"), [(setup, scenario) for setup in SETUPS for scenario in load_scenarios(setup)]
)
def test_scenario(setup, scenario):
    (record,) = play_scenario(setup, scenario).records

    assert {
        "verdict": record.verdict,
        "models": record.model_calls,
        "tools": record.tool_calls,
        "errors": {error.error_class for error in record.errors},
        "retries": [(retry.kind, retry.attempts, retry.outcome) for retry in record.retries],
        "fallbacks": len(record.fallbacks),
        "signals": {signal for finding in record.findings for signal in finding.signals},
    } == BASELINE | EXPECTED[scenario] | DIFFERENCES.get(setup, {}).get(scenario, {})
    # Haystack's agents have no name, so the service name is used.
    assert record.agent == ("haystack" if setup == "haystack" else "support")


@pytest.mark.parametrize("setup", sorted({*SETUPS} - {"openai_v2_logs_hidden"}))
def test_doctor_reports_only_missing_facts(setup):
    timeline = play_scenario(setup, "healthy")

    assert {get_remediation(gap, span.source.library) for gap, span in find_gaps(*timeline.runs)} == REMEDIATIONS.get(
        setup, set()
    )
    assert timeline.records[0].input_tokens == 200
