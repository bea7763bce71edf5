"""Content is arbitrary application data. Reading it must never raise, since that would fail the whole request."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from collector.otlp.enrich import encode_span_event
from collector.semconv import read_encoded_span
from collector.semconv.logs import read_log_attributes
from collector.semconv.registry import FACT_KEYS, MARKER_KEYS
from collector.semconv.values import MAX_NESTING_DEPTH, parse_content
from collector.testing import Timeline, agent, chat, spans_of, step, tool

WORDS = st.sampled_from(
    """role parts content text type tool_call tool_calls function name arguments id response finish_reason stop choices
    message generations kwargs args response_metadata output lc data result error isError code status tool input inputs
    input_str model approvals calls""".split()  # noqa: SIM905
)
DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=10,
)
KEYS = sorted({key for keys in FACT_KEYS.values() for key in keys} | {*MARKER_KEYS})
OPERATIONS = ["invoke_agent", "chat", "execute_tool"]
EVENTS = ["gen_ai.choice", "gen_ai.tool.message", "gen_ai.user.message", "gen_ai.client.inference.operation.details"]
# Around the parser's limit, the interpreter's recursion limit, and up to beyond the C stack's capacity.
DEPTHS = [MAX_NESTING_DEPTH - 1, MAX_NESTING_DEPTH, 500, 900, 950, 1000, 5000, 20_000, 50_000]
NESTINGS = {
    "messages": ('{"role": "a", "content": ', "}"),
    "choices": ('{"choices": [{"role": "a", "message": ', "}]}"),
    "lists": ("[", "]"),
    "Python dicts": ("{'a': ", "}"),
}


def nest_content(nesting, depth):
    opening, closing = NESTINGS[nesting]
    return opening * depth + "{}" + closing * depth


def assert_readable(content, keys):
    """Read `content` as a span attribute, a span event and a log record."""
    for operation in OPERATIONS:
        (span,) = spans_of(
            step("span", attributes={"gen_ai.operation.name": operation, **dict.fromkeys(keys, content)})
        )
        event = encode_span_event("gen_ai.choice", 1, {"message": content, "finish_reason": content})
        assert read_encoded_span(span.SerializeToString() + event).id == span.span_id

    request = ExportLogsServiceRequest()
    records = request.resource_logs.add().scope_logs.add().log_records
    for name in EVENTS:
        record = records.add(trace_id=b"t" * 16, span_id=b"s" * 8, event_name=name, body={"string_value": content})
        for key in ("gen_ai.input.messages", "gen_ai.output.messages"):
            record.attributes.add(key=key, value={"string_value": content})
    assert b"s" * 8 in read_log_attributes(request.SerializeToString())[b"t" * 16]


@settings(max_examples=200, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(DATA, st.sampled_from([json.dumps, repr]), st.sets(st.sampled_from(KEYS), min_size=8, max_size=20))
def test_any_data_under_any_key(data, serialize, keys):
    assert_readable(serialize(data), sorted(keys))


@pytest.mark.parametrize("key", ["gen_ai.output.messages", "gen_ai.tool.call.arguments", "gen_ai.tool.call.result"])
@pytest.mark.parametrize("nesting", NESTINGS)
def test_deeply_nested_content_is_readable(nesting, key):
    for depth in DEPTHS:
        content = nest_content(nesting, depth)
        assert_readable(content, [key])
        assert_readable(f'{{"error": {content}}}', [key])


def test_content_beyond_the_depth_limit_stays_text():
    too_deep = nest_content("lists", MAX_NESTING_DEPTH + 1)

    assert type(parse_content(nest_content("lists", MAX_NESTING_DEPTH))) is list
    assert parse_content(too_deep) == too_deep
    assert parse_content(json.dumps([[0]] * 1000)) == [[0]] * 1000


def test_deeply_nested_content_does_not_fail_its_request():
    content = nest_content("messages", 2000)
    nested = agent(chat(attributes={"gen_ai.output.messages": content}), tool("fetch", content, content))

    timeline = Timeline().send(spans_of(nested) + spans_of(agent(chat("Done.")), trace=2)).finish()

    assert sorted((record.model_calls, record.tool_calls) for record in timeline.records) == [(1, 0), (1, 1)]


def test_message_number_beyond_the_integer_conversion_limit_is_ignored():
    assert_readable("Hi", [f"llm.output_messages.{'9' * 5000}.message.content"])
