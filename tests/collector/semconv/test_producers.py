"""Coding agents, a tool server, a gateway, a workflow engine and other tracing libraries, from their real output.

Each expected record follows from the script in tests/frameworks/recorder/scenarios.py.
"""

import pytest

from tests.support.scenarios import PRODUCERS, load_scenarios, play_scenario

BASELINE = {"verdict": "ok", "models": 2, "tools": 1, "errors": [], "fallbacks": 0, "signals": set()}
RATE_LIMITED = {"verdict": "recovered", "models": 3, "errors": ["rate_limit"]}

EXPECTED = {
    "healthy": {},
    "tool_failure": {"verdict": "unrecovered", "errors": ["tool_error"], "signals": {"error", "unrecovered_tool"}},
    "tool_retry": {"verdict": "recovered", "models": 3, "tools": 2, "errors": ["tool_error"], "signals": {"error"}},
    "loop": {"verdict": "suspect", "models": 6, "tools": 5, "signals": {"repeat"}},
    "gave_up": {"verdict": "suspect", "signals": {"gave_up"}},
    "internal_retry": {"verdict": "recovered", "errors": ["other"]},
    "model_429": {"verdict": "failed", "errors": ["rate_limit"]},
    "model_retry": RATE_LIMITED,
    "fallback": RATE_LIMITED | {"fallbacks": 1},
}

TOOL_EXCEPTION_ENDS_RUN = {"verdict": "failed", "models": 1, "tools": 1, "signals": {"error"}}
UNDETECTED = {"verdict": "ok", "errors": [], "signals": set()}
GEMINI_BLOCKS_FIFTH_REPEAT = {"loop": {"tools": 4}}
# The tool is a step with no arguments or result.
DBOS_STEPS = {scenario: {"tools": 0} for scenario in EXPECTED} | {
    "tool_failure": {"tools": 0, "errors": ["other"], "signals": {"gave_up"}},
    "tool_retry": {"tools": 0, "errors": ["other"], "signals": set()},
    "loop": UNDETECTED | {"tools": 0},
}

# A gateway's attempts are inside the client's model call.
GATEWAY = {"model_retry": {"models": 2}, "fallback": {"models": 2}}

DIFFERENCES = {
    # Differences in a producer's behaviour, and facts that it does not export.
    # Attempts are inside one model span, and the error is not exported.
    "claude_code": {"model_retry": BASELINE},
    # No arguments, results or replies by default.
    "claude_code_mcp": {"loop": UNDETECTED, "gave_up": UNDETECTED},
    # Replies are never exported. Its tool is a shell, and a non-zero exit code is no failure by itself.
    "codex": {"tool_failure": UNDETECTED, "tool_retry": UNDETECTED, "gave_up": UNDETECTED},
    "codex_mcp": {"gave_up": UNDETECTED},
    "litellm": GATEWAY,
    "litellm_v2": GATEWAY,
    "dbos": DBOS_STEPS,
    "dbos_semconv": DBOS_STEPS,
    "gemini_cli": GEMINI_BLOCKS_FIFTH_REPEAT,
    # By default, replies and usage are only in log records that have no span id.
    "gemini_cli_mcp": GEMINI_BLOCKS_FIFTH_REPEAT | {"gave_up": UNDETECTED},
    "genkit_throwing": {"tool_failure": TOOL_EXCEPTION_ENDS_RUN, "tool_retry": TOOL_EXCEPTION_ENDS_RUN},
}


AGENT_NAMES = {"claude": "claude-code", "codex": "codex_exec"}
MULTI_TRACE_PRODUCERS = ["gemini_cli", "gemini_cli_mcp"]
"""Each model call and each batch of tool calls is a trace of its own, and therefore a run of its own."""


def list_cases(producers):
    return [(producer, scenario) for producer in producers for scenario in load_scenarios(f"producers/{producer}")]


def list_records(producer, scenario):
    return play_scenario(f"producers/{producer}", scenario).records


def get_expected(producer, scenario):
    return BASELINE | EXPECTED[scenario] | DIFFERENCES.get(producer, {}).get(scenario, {})


@pytest.mark.parametrize(("producer", "scenario"), list_cases(sorted({*PRODUCERS} - {*MULTI_TRACE_PRODUCERS})))
def test_scenario(producer, scenario):
    (record,) = list_records(producer, scenario)

    assert {
        "verdict": record.verdict,
        "models": record.model_calls,
        "tools": record.tool_calls,
        "errors": [error.error_class for error in record.errors],
        "fallbacks": len(record.fallbacks),
        "signals": {signal for finding in record.findings for signal in finding.signals},
    } == get_expected(producer, scenario)


@pytest.mark.parametrize(("producer", "scenario"), list_cases(MULTI_TRACE_PRODUCERS))
def test_scenario_in_several_traces(producer, scenario):
    """Calls and errors are all counted. A retry or a loop across traces is not detected."""
    records = list_records(producer, scenario)
    expected = get_expected(producer, scenario)

    assert sum(record.model_calls for record in records) == expected["models"]
    assert sum(record.tool_calls for record in records) == expected["tools"]
    assert [error.error_class for record in records for error in record.errors] == expected["errors"]
    assert any(record.status == "failed" for record in records) == (
        "gave_up" in expected["signals"] or bool(expected["errors"])
    )


def test_gemini_cli_usage_lacks_reasoning_tokens():
    """Its spans have 6 of each reply's 10 output tokens, and no usage at all with content capture off."""
    records = list_records("gemini_cli", "healthy")

    assert [(record.agent, record.input_tokens, record.output_tokens) for record in records] == [
        ("gemini-cli", 100, 6),
        ("gemini-cli", None, None),
        ("gemini-cli", 100, 6),
    ]
    assert "tokens" in list_records("gemini_cli_mcp", "healthy")[0].blind


@pytest.mark.parametrize("producer", sorted({*PRODUCERS} - {*MULTI_TRACE_PRODUCERS}))
def test_agent_name_and_usage(producer):
    """Each of the two replies has 100 input tokens, cached included, and 10 output tokens, reasoning included."""
    records = list_records(producer, "healthy")

    assert {record.agent for record in records} == {AGENT_NAMES.get(producer.partition("_")[0], "support")}
    assert sum(record.input_tokens or 0 for record in records) == 200
    assert sum(record.output_tokens or 0 for record in records) == 20
    assert sum(record.cost_usd or 0 for record in records) > 0
