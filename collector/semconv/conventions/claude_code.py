"""Claude Code, which the Claude Agent SDK also runs. Older versions have no GenAI operation or usage keys."""

from typing import Any

from collector.model import Failure, Span
from collector.semconv.content import excerpt_reply
from collector.semconv.convention import Convention, create_partial_span
from collector.semconv.values import (
    ValuesByKey,
    coerce_count,
    get_first_value,
    is_placeholder,
    map_values_by_key,
    read_optional_name,
    read_text,
)
lazy from collector.semconv.tools import read_arguments, read_result

_SCOPE = "com.anthropic.claude_code"
_MAIN_THREAD_SOURCES = ("sdk", "repl_main_thread")


def read_outcome(span: Span, attributes: ValuesByKey, view: Any) -> None:
    if not span.source.library.startswith(_SCOPE):
        return
    for event in view.events:
        if event.name == "tool.output":
            fields = map_values_by_key(event.attributes)
            if (output := get_first_value(fields, ("output", "content", "diff"))) is not None:
                read_result(span, read_text(output))
    if read_optional_name(attributes, "success") == "false":
        message = read_optional_name(attributes, "error") or ""
        http_status = coerce_count(read_optional_name(attributes, "status_code"))
        span.failure = Failure(span.kind == "model", message, http_status=http_status)


def read_tool_result_log(_record: Any, attributes: dict[str, Any]) -> list[tuple[bytes, Span]]:
    call_id = read_optional_name(attributes, "tool_use_id")
    if not call_id or "tool_input" not in attributes:
        return []
    call, content = create_partial_span("tool"), read_text(attributes["tool_input"])
    # Long values are truncated, so two different calls could have equal arguments.
    if "…[" not in content:
        read_arguments(call, content)
    return [(call_id.encode(), call)]


def read_response_log(record: Any, attributes: dict[str, Any]) -> list[tuple[bytes, Span]]:
    """Every response is logged on the interaction's span. The main thread's latest one is the answer."""
    query_source = read_optional_name(attributes, "query_source") or ""
    if "response" not in attributes or not query_source.startswith(_MAIN_THREAD_SOURCES):
        return []
    reply, content = create_partial_span("model"), read_text(attributes["response"])
    reply.end = record.time_unix_nano or record.observed_time_unix_nano
    reply.text = None if is_placeholder(content) else excerpt_reply(content)
    return [(record.span_id, reply)]


CONVENTION = Convention(
    name="Claude Code",
    named_spans={
        "claude_code.interaction": (_SCOPE, ("agent", "")),
        "claude_code.llm_request": (_SCOPE, ("model", "")),
        "claude_code.tool": (_SCOPE, ("tool", "")),
        "claude_code.tool.execution": (_SCOPE, ("tool", "")),
        "claude_code.tool.blocked_on_user": (_SCOPE, ("step", "")),
    },
    fact_keys={
        "user_prompt": {"user_prompt": 10},
        "tool": {"tool_name": 60},
        "call_id": {"tool_use_id": 70},
        "requested_model": {"model": 50},
        "uncached_input_tokens": {"input_tokens": 10},
        "output_tokens": {"output_tokens": 60},
        "cache_read_tokens": {"cache_read_tokens": 70},
        "cache_write_tokens": {"cache_creation_tokens": 80},
        "finish": {"stop_reason": 100},
    },
    adapters={"span.type": read_outcome},
    log_readers={"tool_result": read_tool_result_log, "assistant_response": read_response_log},
    non_content_patterns=[r"span\.type|tool_name|tool_use_id|stop_reason|(?:input|output|cache_\w+)_tokens"],
)
