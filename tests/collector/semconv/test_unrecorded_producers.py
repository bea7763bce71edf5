"""Producers and failures that have no recording, as small synthetic traces, each beside a near miss."""

import json

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from collector.doctor.libraries import find_library, get_remediation
from collector.otlp.enrich import encode_span_event
from collector.testing import Timeline, agent, chat, judge, request_of, spans_of, step, tool

OPERATION, KIND = "gen_ai.operation.name", "openinference.span.kind"
GIVE_UP = "Sorry, I was unable to find your order."


def analyze_trace(tree, *, scope="app", events=frozendict()):
    """Return the run records of `tree`. `events` has the attributes of each event, by span name and event name."""
    spans = spans_of(tree)
    for span in spans:
        for name, attributes in events.get(span.name, {}).items():
            span.MergeFromString(encode_span_event(name, span.end_time_unix_nano, attributes))
    request = ExportTraceServiceRequest.FromString(request_of(spans))
    request.resource_spans[0].scope_spans[0].scope.name = scope
    return Timeline().send(request.SerializeToString()).finish().records


def list_signals(record):
    return sorted(signal for finding in record.findings for signal in finding.signals)


def list_retries(record):
    return [(retry.kind, retry.attempts, retry.outcome) for retry in record.retries]


def build_monocle_span(name, span_type, *children, **entities):
    attributes = {f"entity.{key[-1]}.name": value for key, value in entities.items()}
    return step(name, *children, attributes={"monocle_apptrace.version": "0.8", "span.type": span_type, **attributes})


@pytest.mark.parametrize(
    ("result", "answer", "finish_reason", "expected_signals"),
    [
        ("{'state': 'shipped'}", "It has shipped.", "STOP", []),
        ("{'state': 'shipped'}", "It has", "MAX_TOKENS", ["cut_off"]),
        ("{'state': 'archived'}", GIVE_UP, "STOP", ["gave_up"]),
        ("{'error': 'no such order'}", GIVE_UP, "STOP", ["error", "unrecovered_tool"]),
    ],
)
def test_monocle_facts_come_from_events(result, answer, finish_reason, expected_signals):
    invocation = build_monocle_span(
        "Agent.run",
        "agentic.invocation",
        build_monocle_span("Tool.invoke", "agentic.tool.invocation", entity_1="lookup"),
        build_monocle_span("generate", "inference", build_monocle_span("create", "inference.modelapi"), entity_2="o3"),
        entity_1="support",
    )
    events = {
        "Tool.invoke": {"data.input": {"input": "{'id': 1}"}, "data.output": {"response": result}},
        "generate": {
            "data.output": {"response": json.dumps({"model": answer})},
            "metadata": {"prompt_tokens": 30, "completion_tokens": 5, "finish_reason": finish_reason},
        },
    }

    (record,) = analyze_trace(build_monocle_span("Runner.run", "agentic.turn", invocation), events=events)

    assert (record.agent, record.model_calls, record.tool_calls, record.blind) == ("support", 1, 1, [])
    assert (record.input_tokens, record.output_tokens, list_signals(record)) == (30, 5, expected_signals)
    assert record.cost_usd > 0


def test_monocle_workflow_without_calls_is_no_run():
    assert analyze_trace(build_monocle_span("workflow", "workflow", build_monocle_span("get", "http.send"))) == []


@pytest.mark.parametrize(
    ("operation", "output", "expected_signals"),
    [
        ("call_llm", GIVE_UP, ["gave_up"]),
        ("call_llm", '[{"tool.name": "refund", "tool.args": "{}"}]', ["unanswered_tool_call"]),
        ("call_llm", "It has shipped.", []),
        ("transcribe", GIVE_UP, []),
    ],
)
def test_any_agent_output(operation, output, expected_signals):
    lookup = tool("lookup", attributes={"gen_ai.tool.args": '{"id": 1}', "gen_ai.output": "archived"})

    record = judge(agent(lookup, chat(tokens=9, attributes={OPERATION: operation, "gen_ai.output": output})))

    assert list_signals(record) == expected_signals
    assert "tool_results" not in record.blind


@pytest.mark.parametrize(("span_type", "expected_errors"), [("TOOL", ["Terminal"]), ("DEFAULT", [])])
def test_laminar_tool(span_type, expected_errors):
    attributes = {"lmnr.span.type": span_type, "lmnr.span.output": '{"content": "denied", "is_error": true}'}

    record = judge(step("conversation", step("Terminal", attributes=attributes), chat("Done.")))

    assert [error.tool for error in record.errors] == expected_errors


def test_pi_calls_have_the_default_langfuse_type():
    default_type = {"langfuse.observation.type": "span"}
    usage = {"usage.input": 40, "usage.cache_read": 10, "usage.output": 7}
    generation = step("llm", attributes=default_type | usage | {"llmGenerationId": "1", "stopReason": "length"})
    bash = step("bash", attributes=default_type | {"toolCallId": "1", "toolName": "bash"})

    record = judge(step("turn", bash, generation, attributes=default_type))

    assert (record.model_calls, record.tool_calls, record.input_tokens, record.output_tokens) == (1, 1, 50, 7)
    assert list_signals(record) == ["cut_off"]


@pytest.mark.parametrize(("key", "expected_blind"), [("app.prompt_tokens", ["spans"]), ("app.row_count", [])])
def test_default_langfuse_type_does_not_hide_an_unrecognized_call(key, expected_blind):
    record = judge(agent(step("ask", attributes={"langfuse.observation.type": "span", key: 5}), chat("Hi.", tokens=5)))

    assert record.blind == expected_blind


@pytest.mark.parametrize(
    ("scope", "expected_counts"), [("openinference.instrumentation.beeai", (1, 1)), ("app", (2, 3))]
)
def test_beeai_event_spans_are_one_call(scope, expected_counts):
    def build_event(target, kind, **attributes):
        return step(target, attributes={"traceId": "1", "target": target, KIND: kind, **attributes})

    event_spans = [
        build_event("agent.react.update", "AGENT", **{"tool.name": "wiki"}),
        *(build_event(f"tool.search.wiki.{event}", "TOOL") for event in ("start", "finish")),
        *(build_event(f"backend.openai.chat.{event}", "LLM") for event in ("start", "finish")),
    ]

    (record,) = analyze_trace(step("main", *event_spans, attributes={KIND: "AGENT"}), scope=scope)

    assert (record.model_calls, record.tool_calls) == expected_counts


@pytest.mark.parametrize(
    ("scope", "expected_agent"), [("", "greeter"), ("gcp.vertex.agent", "greeter"), ("app", "shop")]
)
def test_named_span_matches_without_a_scope_name(scope, expected_agent):
    (record,) = analyze_trace(step("invocation", step("agent_run [greeter]", chat("Hello."))), scope=scope)

    assert record.agent == expected_agent


@pytest.mark.parametrize(
    ("name", "expected_agent"), [("Strands Agents", "shop"), ("OpenAI Agent", "shop"), ("Sales Agent", "Sales Agent")]
)
def test_default_agent_name(name, expected_agent):
    assert judge(agent(chat("Hello."), name=name)).agent == expected_agent


@pytest.mark.parametrize(
    "attributes", [{KIND: "TOOL", "tool.name": "handoff to sales"}, {OPERATION: "agent_handoff"}], ids=str
)
@pytest.mark.parametrize(
    ("options", "expected_error_count"),
    [
        ({"error": "Multiple handoffs requested: {'requested_agents': ['sales', 'billing']}"}, 0),
        ({"error": ""}, 0),
        ({"error": "Invalid input filter"}, 1),
        ({"exception": "KeyError"}, 1),
    ],
)
def test_completed_handoff_with_error_status(attributes, options, expected_error_count):
    handoff = step("agent_handoff sales", attributes=attributes, **options)

    assert len(judge(agent(handoff, agent(chat("Hello."), name="sales"))).errors) == expected_error_count


@pytest.mark.parametrize(
    ("output", "expected_signals", "expected_blind"),
    [
        (GIVE_UP, ["gave_up"], []),
        (json.dumps({"text": GIVE_UP}), [], ["model_output"]),
        (f"Completion(text={GIVE_UP!r})", [], ["model_output"]),
        ("__REDACTED__", [], ["model_output"]),
    ],
)
def test_text_completion_output_is_the_reply(output, expected_signals, expected_blind):
    attributes = {KIND: "LLM", "llm.token_count.prompt": 9, "llm.token_count.completion": 9, "output.value": output}

    record = judge(agent(step("complete", attributes=attributes)))

    assert (list_signals(record), record.blind) == (expected_signals, expected_blind)


@pytest.mark.parametrize(("requests", "expected_blind"), [(["lookup"], ["tool_arguments", "tool_results"]), ([], [])])
def test_requested_tool_without_a_span_is_blind(requests, expected_blind):
    record = judge(agent(chat("One moment.", requests=requests, tokens=9), chat("It has shipped.", tokens=9)))

    assert record.blind == expected_blind


@pytest.mark.parametrize(
    ("provider_fields", "expected_signals"),
    [({"tool_calls": [{"function": {"name": "lookup"}}]}, ["unanswered_tool_call"]), ({}, ["empty_answer"])],
)
def test_requests_in_langchain_provider_fields(provider_fields, expected_signals):
    output = json.dumps({"role": "assistant", "content": "", "additional_kwargs": provider_fields})

    record = judge(agent(tool("search", {}, "found"), chat(attributes={"langfuse.observation.output": output})))

    assert list_signals(record) == expected_signals


@pytest.mark.parametrize(("scope", "expected_input_tokens"), [("openai", 100), ("anthropic", 170)])
def test_openlit_usage(scope, expected_input_tokens):
    """Its Anthropic input count excludes cached tokens, and its model spans repeat the requested tool."""
    attributes = {
        "gen_ai.request.user": "u1",
        "gen_ai.tool.name": "lookup",
        "gen_ai.usage.output_tokens": 10,
        "gen_ai.usage.prompt_tokens_details.cached_tokens": 60,
        "gen_ai.usage.prompt_tokens_details.cache_creation_tokens": 10,
        "gen_ai.usage.completion_tokens_details.reasoning_tokens": 4,
    }

    (record,) = analyze_trace(agent(chat(tokens=100, attributes=attributes)), scope=f"openlit.instrumentation.{scope}")

    assert (record.model_calls, record.tool_calls, record.user_id) == (1, 0, "u1")
    assert (record.input_tokens, record.output_tokens) == (expected_input_tokens, 10)


@pytest.mark.parametrize("keys", [("input", "output"), ("args", "result")], ids=str)
@pytest.mark.parametrize(("results", "expected_signals"), [("aaa", ["repeat"]), ("abc", [])])
def test_openlit_tool_content(keys, results, expected_signals):
    arguments_key, result_key = (f"gen_ai.tool.{key}" for key in keys)
    calls = [tool("poll", attributes={arguments_key: '{"id": 1}', result_key: result}) for result in results]

    assert list_signals(judge(agent(*calls))) == expected_signals


@pytest.mark.parametrize(
    ("fields", "expected_errors"),
    [
        ({"http.response.status_code": "429"}, [("rate_limit", "gpt-5", True)]),
        ({"error.message": "request timed out"}, [("timeout", "gpt-5", True)]),
        ({"error.type": "timeout"}, [("timeout", "gpt-5", True)]),
        ({"http.response.status_code": "200"}, []),
        ({"http.response.status_code": "429", "endpoint": "/models"}, []),
    ],
)
def test_codex_failed_model_request(fields, expected_errors):
    target = {"target": "codex_core"}
    turn = step(
        "session_task.turn",
        step("request", attributes=target),
        step("handle_responses", attributes=target | {"gen_ai.usage.input_tokens": 9, "codex.usage.total_tokens": 9}),
    )
    event = {"event.name": "codex.api_request", "endpoint": "/responses", "model": "gpt-5"} | fields

    (record,) = analyze_trace(turn, scope="codex_exec", events={"request": {"event": event}})

    assert [(error.error_class, error.model, error.recovered) for error in record.errors] == expected_errors
    assert list_retries(record) == [("model", 2, "recovered")] * len(expected_errors)


@pytest.mark.parametrize(
    ("event_name", "children", "error", "expected"),
    [
        ("Step attempt {} failed", [], None, ("recovered", ["timeout"], [("step", 3, "recovered")])),
        ("Step attempt {} failed", [], "Too many retries", ("failed", ["other"], [("step", 2, "exhausted")])),
        (
            "Step attempt {} failed",
            [chat(error="timed out"), chat(error="timed out"), chat("Done.")],
            None,
            ("recovered", ["timeout", "timeout"], [("model", 3, "recovered")]),
        ),
        ("Checkpoint {} saved", [], None, ("ok", [], [])),
    ],
    ids=["recovered", "exhausted", "attempts with spans", "other events"],
)
def test_dbos_attempt_events(event_name, children, error, expected):
    fetch = step("fetch", *children, attributes={"operationType": "step", "operationUUID": "w1"}, error=error)
    workflow = step("support", fetch, attributes={"operationType": "workflow", "operationUUID": "w1"}, error=error)
    events = {event_name.format(number): {"error": "timed out"} for number in range(2)}

    (record,) = analyze_trace(workflow, events={"fetch": events})

    assert (record.verdict, [error.error_class for error in record.errors], list_retries(record)) == expected


@pytest.mark.parametrize(("scope", "expected_title"), [("ai", "Vercel AI SDK"), ("ai.koog", None)])
def test_general_scope_name_is_no_prefix(scope, expected_title):
    library = find_library(scope)

    assert (library and library.title) == expected_title


def test_copilot_remediations_are_settings():
    assert "CAPTURE_MESSAGE_CONTENT=true" in get_remediation("tool_arguments", "github.copilot")
    assert get_remediation("tool_spans", "github.copilot") == "No setting of GitHub Copilot changes this."
