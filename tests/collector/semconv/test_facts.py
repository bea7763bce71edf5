"""The facts read from a single span."""

import json

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from collector.otlp.enrich import encode_span_event
from collector.semconv import is_content, read_encoded_span
from collector.testing import spans_of, step

OPERATION, KIND = "gen_ai.operation.name", "openinference.span.kind"
CHAT, TOOL, LLM = {OPERATION: "chat"}, {OPERATION: "execute_tool"}, {KIND: "LLM"}


def read_facts(attributes, name="span", events=(), ok=False, **options):
    (span,) = spans_of(step(name, attributes=attributes, **options))
    if ok:
        span.status.code = Status.STATUS_CODE_OK
    return read_encoded_span(
        span.SerializeToString() + b"".join(encode_span_event(event, 1, values) for event, values in events)
    )


def parametrize_cases(names, cases):
    return pytest.mark.parametrize(names, cases.values(), ids=cases.keys())


def encode_reply(*parts):
    return json.dumps([{"role": "assistant", "parts": parts}])


KINDS = {
    "GenAI agent": ({OPERATION: "invoke_agent", "gen_ai.agent.name": "news"}, "span", "agent", "news"),
    "GenAI agent, by its span's name": ({OPERATION: "invoke_agent"}, "invoke_agent news", "agent", "news"),
    "creating an agent is no run": ({OPERATION: "create_agent"}, "span", "step", None),
    "older GenAI, with no operation": ({"gen_ai.request.model": "m", "gen_ai.system": "openai"}, "span", "model", "m"),
    "a model name from baggage": ({"gen_ai.request.model": "m"}, "span", "step", None),
    "a traced method is no part of a name": ({KIND: "AGENT"}, "Writer._execute_core", "agent", "Writer"),
    "any other dot is": ({KIND: "AGENT"}, "news.runner", "agent", "news.runner"),
    "a tool with 'agent' in its name": ({KIND: "AGENT", "tool.name": "ask_agent"}, "span", "tool", "ask_agent"),
    "OpenLLMetry": ({"traceloop.span.kind": "tool", "traceloop.entity.name": "fetch"}, "fetch.tool", "tool", "fetch"),
    "Vercel": ({"ai.operationId": "ai.streamText.doStream", "ai.model.id": "m"}, "span", "model", "m"),
    "Langfuse": ({"langfuse.observation.type": "tool"}, "fetch", "tool", "fetch"),
    "MCP call": ({"mcp.method.name": "tools/call"}, "tools/call fetch", "tool", "fetch"),
    "MCP listing": ({"mcp.method.name": "tools/list"}, "tools/list", "step", None),
    "Haystack tool": ({"haystack.tool.name": "fetch", "haystack.tool.description": ""}, "span", "tool", "fetch"),
    "Haystack's approval of one": ({"haystack.tool.name": "fetch"}, "span", "step", None),
    "Logfire's early copy": ({"logfire.span_type": "pending_span"} | CHAT, "span", "step", None),
    "the response model": (
        CHAT | {"gen_ai.request.model": "a", "gen_ai.response.model": "b"},
        "span",
        "model",
        "b",
    ),
    "the model in the parameters": (LLM | {"llm.invocation_parameters": '{"model": "m"}'}, "span", "model", "m"),
    "parameters that were truncated": (LLM | {"llm.invocation_parameters": '{"mod'}, "span", "model", None),
}


@parametrize_cases(("attributes", "name", "kind", "subject"), KINDS)
def test_kind_and_subject(attributes, name, kind, subject):
    span = read_facts(attributes, name)

    assert (span.kind, span.subject) == (kind, subject)


REASONS = "gen_ai.response.finish_reasons"
FINISHES = {
    "a list": ({REASONS: ("length",)}, "length"),
    "a list as JSON": ({REASONS: '["tool_calls", "length"]'}, "length"),
    "an empty list as JSON": ({REASONS: "[]"}, None),
    "Gemini": ({REASONS: ("FinishReason.MAX_TOKENS",)}, "length"),
    "Anthropic": ({"anthropic.message.stop_reason": "refusal"}, "filter"),
    "Gemini, with a broken reply": ({REASONS: ("MALFORMED_RESPONSE",)}, "abnormal"),
    "an unknown reason": ({REASONS: ("eos",)}, "stop"),
    "in a raw response": ({"output.value": '{"choices":[{"finish_reason":"length"}]}'}, "length"),
    "in a response's repr": ({"output.value": "ChatCompletion(choices=[Choice(finish_reason='length')])"}, "length"),
    "in a dict's repr": ({"output.value": "_meta={'index': 0, 'finish_reason': 'length'}"}, "length"),
    "in JSON that the model wrote": ({"output.value": json.dumps({"content": '{"finish_reason": "length"}'})}, None),
    "in code that the model wrote": ({"output.value": "Check for finish_reason='length'."}, None),
}


@parametrize_cases(("attributes", "finish"), FINISHES)
def test_finish_reason(attributes, finish):
    assert read_facts(LLM | attributes).finish == finish


OUTPUT, FLAT = "gen_ai.output.messages", "llm.output_messages.0.message."
NO_OUTPUT_TOKENS = {REASONS: ("stop",), "gen_ai.usage.output_tokens": 0}
REPLIES = {
    "text": ({OUTPUT: encode_reply({"type": "text", "content": "Hi"})}, "Hi", ()),
    "reasoning is not the reply": ({OUTPUT: encode_reply({"type": "reasoning", "content": "Hm"})}, "", ()),
    "a request": ({OUTPUT: encode_reply({"type": "tool_call", "name": "fetch"})}, "", ("fetch",)),
    "a part without its content": ({OUTPUT: encode_reply({"type": "text"})}, None, ()),
    "an image": ({OUTPUT: encode_reply({"type": "blob", "content": "aGk="})}, None, ()),
    "flattened": ({FLAT + "content": "Hi", FLAT + "tool_calls.0.tool_call.function.name": "fetch"}, "Hi", ("fetch",)),
    "a refusal": ({"gen_ai.completion.0.role": "assistant", "gen_ai.completion.0.refusal": "No"}, "No", ()),
    "LangChain's completion model": ({"gen_ai.completion": '{"generations": [[{"text": "Hi"}]]}'}, "Hi", ()),
    "older OpenLLMetry": ({"gen_ai.completion.0.content": "Hi"}, "Hi", ()),
    "Vercel": ({"ai.response.text": "Hi", "ai.response.toolCalls": '[{"toolName": "fetch"}]'}, "Hi", ("fetch",)),
    "redacted": ({FLAT + "content": "__REDACTED__"}, None, ()),
    "no tokens, with content capture on": (NO_OUTPUT_TOKENS | {"gen_ai.input.messages": "[]"}, "", ()),
    "no tokens, with content capture off": (NO_OUTPUT_TOKENS, None, ()),
    "tokens, with only the prompt on": (
        NO_OUTPUT_TOKENS | {"gen_ai.input.messages": "[]", "gen_ai.usage.output_tokens": 9},
        None,
        (),
    ),
}


@parametrize_cases(("attributes", "text", "requests"), REPLIES)
def test_reply(attributes, text, requests):
    span = read_facts(CHAT | attributes)

    assert (span.text, span.requests) == (text, requests)


TEXT_PART = {"type": "text", "content": "Hi"}
EVENTS = {
    "a choice": ("gen_ai.choice", {"finish_reason": "max_tokens", "message": '[{"text": "Hi"}]'}, "Hi", "length"),
    "details": (
        "gen_ai.client.inference.operation.details",
        {OUTPUT: encode_reply(TEXT_PART), REASONS: ("stop",)},
        "Hi",
        "stop",
    ),
    "the oldest form": (
        "gen_ai.content.completion",
        {"gen_ai.completion": '[{"role": "a", "content": "Hi"}]'},
        "Hi",
        None,
    ),
    "a prompt": ("gen_ai.content.prompt", {"gen_ai.prompt": "Hi"}, None, None),
    "redacted": ("gen_ai.choice", {"finish_reason": "end_turn", "message": "[REDACTED]"}, None, "stop"),
}


@parametrize_cases(("event", "values", "text", "finish"), EVENTS)
def test_reply_in_a_span_event(event, values, text, finish):
    span = read_facts(CHAT, events=[(event, values)])

    assert (span.text, span.finish) == (text, finish)


def test_tool_content_in_span_events():
    events = [("gen_ai.tool.message", {"content": '{"a": 1}'}), ("gen_ai.choice", {"message": '[{"text": "done"}]'})]

    span = read_facts(TOOL, events=events)

    assert (span.arguments, span.result) == (digest_arguments('{"a":1}'), "done")


def digest_arguments(text):
    return read_facts(TOOL | {"gen_ai.tool.call.arguments": text, "gen_ai.tool.call.result": "done"}).arguments


ARGUMENT_CASES = {
    "key order and white space": ('{"b":2,"a":1}', True),
    "a Python dict": ("{'a': 1, 'b': 2}", True),
    "a decorator's wrapper": ('{"args": [], "kwargs": {"a": 1, "b": 2}}', True),
    "OpenLLMetry's wrapper": ('{"input_str": "", "inputs": {"a": 1, "b": 2}, "metadata": {"step": 3}}', True),
    "another value": ('{"a": 1, "b": 3}', False),
}


@parametrize_cases(("text", "is_equal"), ARGUMENT_CASES)
def test_equal_arguments(text, is_equal):
    assert digest_arguments(text) is not None
    assert (digest_arguments(text) == digest_arguments('{"a": 1, "b": 2}')) == is_equal


@pytest.mark.parametrize("text", [None, "__REDACTED__", "<elided>", '{"a": "[REDACTED]"}', '{"a": "cut sh'])
def test_unknown_arguments(text):
    assert digest_arguments(text) is None


RESULT = "gen_ai.tool.call.result"
FAILURES = {
    "an error object": ({RESULT: '{"error": "locked"}'}, True),
    "an error object as text, in ADK's wrapper": ({RESULT: json.dumps({"result": '{"error": "locked"}'})}, True),
    "no error": ({RESULT: '{"error": null, "rows": 2}'}, False),
    "MCP": ({RESULT: '{"isError": true, "content": [{"text": "locked"}]}'}, True),
    "an exit code": ({RESULT: '{"exit_code": 1, "error": "no match"}'}, False),
    "text about errors": ({RESULT: "3 errors found"}, False),
    "a type": ({"error.type": "ValueError"}, True),
    "a code of zero": ({"error_code": 0}, False),
    "throttled": ({"status": "rate_limited"}, True),
    "Langfuse's level": ({"langfuse.observation.level": "ERROR"}, True),
    "Langfuse's warning": ({"langfuse.observation.level": "WARNING"}, False),
    "Haystack's marker": ({"haystack.tool.error": True}, True),
}


@parametrize_cases(("attributes", "failed"), FAILURES)
def test_failure_without_an_error_status(attributes, failed):
    assert bool(read_facts(TOOL | attributes).failure) == failed


CAUGHT = {
    "a cancellation": ("asyncio.CancelledError", False, True),
    "the closing of a finished stream": ("asyncio.CancelledError", True, False),
    "an interrupt, even on a span that is OK": ("GraphInterrupt", True, True),
}


@parametrize_cases(("exception", "ok", "is_recorded"), CAUGHT)
def test_caught_exception(exception, ok, is_recorded):
    span = read_facts({KIND: "AGENT"}, events=[("exception", {"exception.type": exception})], ok=ok)

    assert (span.failure, span.caught) == (None, exception if is_recorded else None)


TOKENS = {
    "cached tokens included": ({"gen_ai.usage.input_tokens": 100, "gen_ai.usage.cache_read.input_tokens": 80}, 100),
    "cached tokens excluded": ({"gen_ai.usage.input_tokens": 20, "gen_ai.usage.cache_read.input_tokens": 80}, 100),
    "as text": ({"gen_ai.usage.prompt_tokens": "100"}, 100),
    "negative": ({"gen_ai.usage.input_tokens": -1}, None),
    "Langfuse": ({"langfuse.observation.usage_details": '{"input": 60, "input_cached_tokens": 40}'}, 100),
}


@parametrize_cases(("attributes", "tokens"), TOKENS)
def test_input_tokens(attributes, tokens):
    assert read_facts(CHAT | attributes).input_tokens == tokens


def test_cached_tokens_in_langsmith_details():
    span = read_facts(CHAT | {"gen_ai.usage.input_token_details": "{'cache_read': 80, 'cache_creation': 5}"})

    assert (span.cache_read_tokens, span.cache_write_tokens) == (80, 5)


def test_unknown_keys_count_as_content():
    keys = [OUTPUT, RESULT, "input.value", "haystack.agent.input", "my.key", "gen_ai.usage.input_tokens", "tool.name"]

    assert [key for key in keys if not is_content(key)] == ["gen_ai.usage.input_tokens", "tool.name"]


def test_langfuse_counts_are_the_sum_of_their_parts():
    usage = {"input": 10, "input_audio": 5, "output": 20, "output_reasoning": 900, "output_priority": 920, "total": 935}
    span = read_facts(
        {"langfuse.observation.type": "generation", "langfuse.observation.usage_details": json.dumps(usage)}
    )

    assert (span.input_tokens, span.output_tokens) == (15, 920)


AGENT_NAMES = {
    "a generated id": ("run.0b1f6c1e-52a3-4c61-9d3e-7a55f0c2b9aa", None),
    "a name and a generated id": ("Crew_0b1f6c1e-52a3-4c61-9d3e-7a55f0c2b9aa.kickoff", "Crew"),
    "a default name in another case": ("Agent Workflow", None),
    "a kind suffix": ("planner.agent", "planner"),
    "a version is part of the name": ("planner-2026", "planner-2026"),
}


@parametrize_cases(("name", "expected_agent"), AGENT_NAMES)
def test_agent_name(name, expected_agent):
    assert read_facts({KIND: "AGENT"}, name).agent == expected_agent


USAGE_COUNTS = {
    # Counts beside 100 input and 20 output tokens, and the expected input and output tokens.
    "cached tokens within the input": ({"cache_read.input_tokens": 60, "total_tokens": 120}, (100, 20)),
    "cached tokens only in the total": ({"cache_read.input_tokens": 60, "total_tokens": 180}, (160, 20)),
    "reasoning within the output": ({"reasoning.output_tokens": 15, "total_tokens": 120}, (100, 20)),
    "reasoning only in the total": ({"reasoning.output_tokens": 15, "total_tokens": 135}, (100, 35)),
    "more reasoning than output": ({"reasoning.output_tokens": 50}, (100, 70)),
}


@parametrize_cases(("counts", "expected_tokens"), USAGE_COUNTS)
def test_cached_and_reasoning_tokens(counts, expected_tokens):
    usage = {"input_tokens": 100, "output_tokens": 20} | counts
    span = read_facts(CHAT | {f"gen_ai.usage.{key}": count for key, count in usage.items()})

    assert (span.input_tokens, span.output_tokens) == expected_tokens


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({OPERATION: "moderation"}, ("step", "")),
        ({OPERATION: "image", "gen_ai.system": "openai"}, ("step", "")),
        ({OPERATION: "text_to_speech", "gen_ai.usage.input_tokens": 5}, ("model", "embedding")),
        ({"gen_ai.system": "openai", "db.system": "redis"}, ("step", "")),
        ({"gen_ai.usage.input_tokens": 5}, ("model", "")),
    ],
)
def test_only_chat_is_a_reply(attributes, expected):
    span = read_facts(attributes | {"gen_ai.request.model": "m"})

    assert (span.kind, span.role) == expected


USER = {"role": "user", "content": "Refund A1."}
OPENAI_REQUEST = {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": {"name": "refund"}}]}
GEMINI_RESULT = {"role": "user", "parts": [{"functionResponse": {"name": "refund", "response": {"ok": True}}}]}
HISTORIES = {
    "an earlier success": (
        [USER, OPENAI_REQUEST, {"role": "tool", "tool_call_id": "1", "content": "ok"}, USER],
        ("refund",),
    ),
    "an earlier failure": (
        [USER, OPENAI_REQUEST, {"role": "tool", "tool_call_id": "1", "content": "Error: declined"}, USER],
        (),
    ),
    "a success in this turn": ([USER, OPENAI_REQUEST, {"role": "tool", "tool_call_id": "1", "content": "ok"}], ()),
    "a result with the user role starts no turn": ([USER, GEMINI_RESULT, GEMINI_RESULT], ()),
    "an earlier result with the user role": ([USER, GEMINI_RESULT, USER], ("refund",)),
}


@parametrize_cases(("messages", "expected_tools"), HISTORIES)
def test_tools_of_earlier_turns(messages, expected_tools):
    reply = encode_reply({"type": "text", "content": "Done."})
    span = read_facts(CHAT | {"gen_ai.input.messages": json.dumps(messages), "gen_ai.output.messages": reply})

    assert span.earlier_tools == expected_tools


def test_tools_of_earlier_turns_in_flattened_messages():
    history = {
        "0.message.role": "user",
        "1.message.role": "assistant",
        "1.message.tool_calls.0.tool_call.id": "1",
        "1.message.tool_calls.0.tool_call.function.name": "refund",
        "2.message.role": "tool",
        "2.message.tool_call_id": "1",
        "10.message.role": "user",
    }
    attributes = {f"llm.input_messages.{key}": value for key, value in history.items()}
    span = read_facts(LLM | attributes | {"llm.output_messages.0.message.content": "Done."})

    assert (span.has_earlier_turns, span.earlier_tools) == (True, ("refund",))


@pytest.mark.parametrize(
    ("attributes", "expected_count"),
    [
        ({"output.value": '{"documents": []}'}, 0),
        ({"retrieval.documents.0.document.id": "a", "retrieval.documents.0.document.content": "b"}, 1),
        ({"output.value": "__REDACTED__"}, None),
        ({}, None),
    ],
)
def test_retrieved_document_count(attributes, expected_count):
    assert read_facts({KIND: "RETRIEVER"} | attributes).document_count == expected_count


@pytest.mark.parametrize(("name", "expected_role"), [("RunWorkflow:Billing", "chain"), ("RunActivity:charge", "")])
def test_temporal_workflow_span(name, expected_role):
    assert read_facts({"temporalWorkflowID": "w1"}, name).role == expected_role


@pytest.mark.parametrize(
    "key", ["gen_ai.input.messages", "input.value", "llm.input_messages.0.message.role", "user_prompt", "ai.prompt"]
)
def test_a_span_lacks_a_prompt_only_without_input_attributes(key):
    assert read_facts({"gen_ai.operation.name": "chat"}).lacks_prompt
    assert not read_facts({"gen_ai.operation.name": "chat", key: "user"}).lacks_prompt
