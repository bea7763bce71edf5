"""An agent span's name and the outcome that it reports."""

import re
from functools import lru_cache
from typing import Any

from collector.model import Span
from collector.semconv.attribute_index import AttributeIndex
from collector.semconv.content import excerpt_reply
from collector.semconv.models import read_model_names, read_reply
from collector.semconv.tokens import read_tokens
from collector.semconv.values import is_placeholder, parse_content, read_name, read_text

_LANGCHAIN_AGENT = re.compile(r'"lc_agent_name": ?"([^"\\]{1,256})"')
_GRAPH_NODE = re.compile(r'"langgraph_node": ?"([^"\\]*)"')
_STRUCTURED_ANSWER = re.compile(r'"structured_response": ?(?!null)(.{1,200})')
_GENERIC_NAMES = {
    "",
    "agent workflow",
    "openai agent",
    "strands agents",
    "langgraph",
    "run",
    "spring_ai chat_client",
    "claude_code.interaction",
    "session_task.turn",
    "ai.generatetext",
    "ai.streamtext",
    "ai.generateobject",
    "ai.streamobject",
    "invocation",
    "invoke_swarm",
    "invoke_graph",
    "invoke_agent",
    "haystack.agent",
}
_SPAN_NAME_AFFIX = re.compile(
    r"^invoke_(?:agent|workflow) |(?<!haystack)\.(?:agent|workflow)$"
    r"|\.(?:a?run|run_(?:stream|sync)|on_messages(?:_stream)?|_execute_core|kickoff|query|receive_response)$"
)
"""The prefix or suffix that a span name adds to the agent name: the operation, or the traced method."""
_BRACKETED_NAME = re.compile(r"(?:agent_run|invocation) \[(.+)\]")
_GENERATED_ID = re.compile(r"[ ._:-]?\(?(?:[0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}|[0-9a-f]{32})\)?")


def read_agent(span: Span, index: AttributeIndex, values: Any) -> None:
    if span.agent is None and index.entity is not None:
        span.agent = read_name(values[index.entity])
    if index.input_tokens is not None or index.usage is not None:
        read_model_names(span, index, values)
        read_tokens(span, index, values)
        span.requested_model = span.subject
    span.subject, span.agent = resolve_agent_names(span.agent, span.name)
    if index.history_length is not None:
        span.has_earlier_turns = values[index.history_length].int_value > 0
    if index.final_result is not None:
        _read_final_result(span, read_text(values[index.final_result]))
    elif index.raw_output is not None:
        _read_output(span, values[index.raw_output].string_value)
    else:
        read_reply(span, index, values)
        if span.requests and not span.text:
            span.text = None
        span.requests, span.requested_arguments = (), None


@lru_cache(maxsize=1024)
def normalize_agent_name(name: str | None) -> str | None:
    """Return `name` without a generated id, or None if it is a framework's default."""
    name = _GENERATED_ID.sub("", name or "")
    return None if name.lower() in _GENERIC_NAMES else name


@lru_cache(maxsize=1024)
def resolve_agent_names(declared_name: str | None, span_name: str) -> tuple[str, str | None]:
    """Return the subject and the agent name."""
    match = _BRACKETED_NAME.fullmatch(span_name)
    name = declared_name or (match[1] if match else _SPAN_NAME_AFFIX.sub("", span_name))
    agent = normalize_agent_name(name)
    return agent or name, agent


def find_langchain_agent(metadata: str) -> str | None:
    match = _LANGCHAIN_AGENT.search(metadata)
    return match[1] if match else None


def resolve_langchain_kind(span: Span, index: AttributeIndex, metadata: str) -> None:
    """Correct the kind: OpenInference labels any name containing "agent" an agent, and other graphs chains."""
    node = _GRAPH_NODE.search(metadata)
    if node is None:
        if span.role == "chain" and ('"ls_integration": "langgraph' in metadata or '"lc_agent_name"' in metadata):
            span.kind, span.role = "agent", ""
    elif span.kind == "agent" and index.tool is not None:
        span.kind = "tool"
    elif (span.kind == "agent" or span.name != node[1]) and span.name == find_langchain_agent(metadata):
        span.kind, span.role = "agent", ""
    else:
        span.kind, span.role = "step", ""


def _read_final_result(span: Span, content: str) -> None:
    result = parse_content(content) if '"approvals"' in content else None
    if type(result) is dict and "calls" in result and (result.get("approvals") or result["calls"]):
        span.finish = "pause"
    elif not is_placeholder(content):
        span.text = excerpt_reply(content)


def _read_output(span: Span, content: str) -> None:
    """Plain text output is the answer; JSON output is the framework's state."""
    if not content.startswith(("{", "[")):
        if content and not is_placeholder(content):
            span.text = excerpt_reply(content)
    elif '"structured_response"' in content and (match := _STRUCTURED_ANSWER.search(content)):
        span.text = match[1]
