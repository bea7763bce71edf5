"""Traces that recreate public bug reports or come from real producers, each beside a near miss.

A near miss replaces text in the case's OTLP/JSON, so that the rule under test must not apply.
"""

import json
import lzma
from functools import cache

import pytest

from collector.cli import main
from tests.support.project import ROOT

FAILED_REFUND_CLAIM = {"signals": {"error", "unbacked_claim"}, "severity": "high"}

CASES = {
    # name: (expected runs, (old text, new text), expected runs of the near miss)
    "adk_bracketed_agent_name": (
        [{"agent": "greeter"}],
        ("agent_run [greeter]", "triage [beta]"),
        [{"agent": "triage [beta]"}],
    ),
    "adk_invocation_with_attribute": (
        [{"name": "invocation", "model_calls": 2}],
        ('"gcp.vertex.agent"', '"app"'),
        [{"agent": "planner"}, {"agent": "writer"}],
    ),
    "attributes_cut_at_limit": (
        [{"verdict": "ok", "tool_calls": 3, "signals": set()}],
        (
            '"gen_ai.output.messages", "value": {"stringValue": "[',
            '"gen_ai.output.messages", "value": {"stringValue": "Reply: [',
        ),
        [{"signals": {"repetition"}}],
    ),
    "bedrock_cache_smaller": (
        [{"input_tokens": 3700, "output_tokens": 40}],
        ("opentelemetry.instrumentation.bedrock", "app"),
        [{"input_tokens": 2500}],
    ),
    "claude_agent_sdk_usage_on_agent": (
        [{"tool_calls": 1, "model_calls": 0, "input_tokens": 5200, "output_tokens": 640, "cost_usd": 0.0252}],
        ("llm.token_count.", "app.count."),
        [{"input_tokens": None, "cost_usd": None}],
    ),
    "claude_code_failed_read": (
        [{"verdict": "unrecovered", "tool_calls": 1, "model_calls": 2, "error_tools": ["Read"]}],
        ("claude_code.tool.execution|gen_ai.tool.call.id", "app.cache_lookup"),
        [{"verdict": "recovered", "tool_calls": 1}],
    ),
    "claude_code_flat_tokens": (
        [{"verdict": "ok", "model_calls": 2, "tool_calls": 1, "input_tokens": 6208, "conversation_id": "s-1"}],
        ("com.anthropic.claude_code.tracing", "app"),
        [{"tool_calls": 0}],
    ),
    "codex_turn": (
        [{"model_calls": 5, "tool_calls": 4, "input_tokens": 6000}],
        ("codex.tool_result", "codex.tool_decision"),
        [{"model_calls": 5, "tool_calls": 0}],
    ),
    "double_instrumented_side_by_side": (
        [{"model_calls": 1, "input_tokens": 700, "output_tokens": 50}],
        ("ChatCompletion", "ChatOpenAI"),
        [{"model_calls": 2, "input_tokens": 1400}],
    ),
    "empty_retrieval": ([{"signals": {"empty_retrieval"}}], ('"RETRIEVER"', '"RERANKER"'), [{"signals": set()}]),
    "false_claim_after_failure": (
        [FAILED_REFUND_CLAIM, {"severity": "medium"}],
        ("refunded", "looked at"),
        [{"severity": "medium"}, {"severity": "medium"}],
    ),
    "finish_reason_pause_turn": (
        [{"signals": {"cut_off"}}],
        ("pause_turn", "end_turn"),
        [{"signals": {"empty_answer"}}],
    ),
    "gateway_fallback": (
        [{"verdict": "recovered", "model_calls": 1, "input_tokens": 1200, "error_classes": ["other"], "fallbacks": 1}],
        ("gpt-4o-mini", "gpt-4o"),
        [{"verdict": "recovered", "fallbacks": 0, "retry_count": 1}],
    ),
    "gave_up_verdict": (
        [{"verdict": "suspect", "status": "failed", "signals": {"gave_up"}}],
        ("gen_ai.output.messages|final_result", "app.note"),
        [{"verdict": "ok", "status": "success"}],
    ),
    "gemini_cli_failed_tool": (
        [{"verdict": "ok"}, {"tool_calls": 1, "error_tools": ["read_file"]}, {"model_calls": 1}],
        ('\\"error\\"', '\\"success\\"'),
        [{}, {"tool_calls": 1, "error_tools": []}, {}],
    ),
    "gemini_thinking_only_in_total": (
        [{"input_tokens": 400, "output_tokens": 3100}],
        ("gemini-2.5-pro", "claude-sonnet-4-5"),
        [{"output_tokens": 100}],
    ),
    "genkit_own_keys": (
        [{"verdict": "ok", "model_calls": 2, "tool_calls": 1, "input_tokens": 650, "output_tokens": 30}],
        ('"tool"', '"indexer"'),
        [{"model_calls": 2, "tool_calls": 0}],
    ),
    "litellm_model_on_every_span": (
        [{"verdict": "ok", "model_calls": 1, "input_tokens": 800, "output_tokens": 60}],
        ("db.system.name", "gen_ai.system"),
        [{"model_calls": 4}],
    ),
    "mcp_failed_call": (
        [{"verdict": "unrecovered", "tool_calls": 1, "error_tools": ["lookup"]}],
        ("MCP send tools/call lookup", "MCP send tools/call stock"),
        [{"tool_calls": 3}],
    ),
    "mcp_probe_405": (
        [{"verdict": "ok", "model_calls": 2, "tool_calls": 1, "signals": set()}],
        ("http.request.method", "gen_ai.tool.name"),
        [{"verdict": "unrecovered"}],
    ),
    "mlflow_quoted_span_types": (
        [{"verdict": "ok", "model_calls": 2, "tool_calls": 1, "input_tokens": 650, "output_tokens": 30}],
        ("TOOL", "PARSER"),
        [{"model_calls": 2, "tool_calls": 0}],
    ),
    "model_only_loop": (
        [{"verdict": "suspect", "model_calls": 14}],
        ("llm.output_messages", "app.note"),
        [{"verdict": "ok", "model_calls": 14}],
    ),
    "old_scope_field": (
        [{"verdict": "failed", "model_calls": 1}],
        ("instrumentationLibrarySpans", "unknownSpans"),
        [],
    ),
    "openllmetry_generic_workflow": ([{"agent": "planner"}], ("Agent Workflow", "Billing"), [{"agent": "Billing"}]),
    "price_framework_as_provider": ([{"cost_usd": 0.03}], ("strands-agents", "ollama"), [{"cost_usd": None}]),
    "price_vertex_path": ([{"cost_usd": 0.00055}], ("gemini-2.5-flash", "in-house"), [{"cost_usd": None}]),
    "provider_executed_tool": (
        [{"verdict": "ok", "model_calls": 1, "signals": set()}],
        ("tool_call_response", "reasoning"),
        [{"signals": {"unanswered_tool_call"}}],
    ),
    "recap_of_earlier_turn": (
        [{"verdict": "ok"}, {"verdict": "ok"}],
        ("pydantic_ai.new_message_index", "app.note"),
        [{"verdict": "ok"}, {"signals": {"unbacked_claim"}}],
    ),
    "rerank_after_failed_chat": (
        [{"verdict": "failed", "fallbacks": 0}],
        ('"rerank"', '"chat"'),
        [{"verdict": "recovered", "fallbacks": 1}],
    ),
    "rpc_status_code": (
        [{"error_classes": ["timeout"]}],
        ("DEADLINE_EXCEEDED", "INTERNAL"),
        [{"error_classes": ["tool_error"]}],
    ),
    "span_sent_at_start_and_end": (
        [{"model_calls": 1, "input_tokens": 145, "output_tokens": 51}],
        ("gen_ai.usage.", "app.count."),
        [{"model_calls": 1, "input_tokens": None}],
    ),
    "spring_ai_model_named_none": (
        [{"verdict": "recovered", "retry_count": 1, "fallbacks": 0, "error_models": ["gpt-4o-mini"]}],
        ('"none"', '"nova"'),
        [{"error_models": ["nova"]}],
    ),
    "spring_ai_tool_spans": (
        [{"model_calls": 5, "tool_calls": 4, "input_tokens": 500, "signals": {"repeat"}, "conversation_id": "c-7"}],
        ("spring.ai.tool.call.arguments", "app.note"),
        [{"tool_calls": 4, "signals": set()}],
    ),
    "workflow_step_retry": (
        [{"verdict": "recovered", "retry_count": 1, "error_classes": ["timeout"]}],
        ('"workflow"', '"step"'),
        [{"verdict": "failed"}, {"verdict": "ok"}],
    ),
}


@cache
def load_cases():
    return json.loads(lzma.decompress((ROOT / "tests" / "data" / "reported_cases.json.xz").read_bytes()))


def summarize_record(record):
    errors, findings = record["errors"], record["findings"]
    severities = {finding["severity"] for finding in findings}
    return record | {
        "signals": {signal for finding in findings for signal in finding["signals"]},
        "severity": next((severity for severity in ("high", "medium", "low") if severity in severities), None),
        "fallbacks": len(record["fallbacks"]),
        "error_classes": [error["class"] for error in errors],
        "error_tools": [error["tool"] for error in errors],
        "error_models": [error["model"] for error in errors],
    }


@pytest.mark.parametrize("is_near_miss", [False, True], ids=["case", "near miss"])
@pytest.mark.parametrize("name", CASES)
def test_reported_case(name, is_near_miss, tmp_path, capsys):
    expected_runs, (old_texts, new_text), near_miss_runs = CASES[name]
    content = "\n".join(map(json.dumps, load_cases()[name]))
    if is_near_miss:
        expected_runs = near_miss_runs
        for old_text in old_texts.split("|"):
            assert old_text in content
            content = content.replace(old_text, new_text)
    path = tmp_path / "spans.jsonl"
    path.write_text(content)

    main(["analyze", "--format", "json", str(path)])

    records = sorted(map(json.loads, capsys.readouterr().out.splitlines()), key=lambda record: record["start"])
    assert [
        {key: summarize_record(record)[key] for key in expected}
        for record, expected in zip(records, expected_runs, strict=True)
    ] == expected_runs


def test_every_case_has_an_expected_result():
    assert load_cases().keys() == CASES.keys()
