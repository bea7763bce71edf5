"""Monocle, which writes content, usage and finish reasons as span events."""

from typing import Any

from collector.model import Span
from collector.semconv.content import excerpt_reply
from collector.semconv.convention import Convention, build_kind_table
from collector.semconv.values import (
    ValuesByKey,
    is_placeholder,
    map_values_by_key,
    parse_content,
    read_optional_name,
    read_text,
)
lazy from collector.semconv.agents import normalize_agent_name
lazy from collector.semconv.models import read_finish_reason
lazy from collector.semconv.tokens import read_usage
lazy from collector.semconv.tools import get_tool_role, read_arguments, read_result

_VERSION_KEY = "monocle_apptrace.version"
_REPLY_ROLES = ("assistant", "ai", "model")


def read_data_events(span: Span, attributes: ValuesByKey, view: Any) -> None:
    if span.kind == "step":
        return
    events = {event.name: map_values_by_key(event.attributes) for event in view.events}
    output, metadata = events.get("data.output", {}), events.get("metadata", {})
    response = read_text(output["response"]) if "response" in output else None
    # The span name is that of the traced method. The first entity is the agent, the tool or the provider.
    name = read_optional_name(attributes, "entity.1.name")
    if span.kind == "tool":
        span.subject, span.role = name, get_tool_role(name or "")
        if (arguments := events.get("data.input", {}).get("input")) is not None:
            read_arguments(span, read_text(arguments))
        if response is not None:
            read_result(span, response)
        return
    if response and not is_placeholder(response):
        span.text = _extract_reply(response)
    if span.kind == "agent":
        span.agent = normalize_agent_name(name)
        span.subject = span.agent or span.subject
        return
    span.subject = span.requested_model = read_optional_name(attributes, "entity.2.name")
    read_usage(span, {key: read_text(value) for key, value in metadata.items()})
    fields = output | metadata
    is_tool_request = read_optional_name(fields, "finish_type") == "tool_call"
    read_finish_reason(span, "tool_call" if is_tool_request else read_optional_name(fields, "finish_reason") or "")


def _extract_reply(response: str) -> str | None:
    """A model's reply is an object with its role as the only key."""
    reply = parse_content(response)
    if type(reply) is dict and len(reply) == 1 and (role := next(iter(reply))) in _REPLY_ROLES:
        return excerpt_reply(reply[role]) if type(reply[role]) is str else None
    return excerpt_reply(response)


CONVENTION = Convention(
    name="Monocle",
    identifying_keys={_VERSION_KEY: 65},
    kind_keys={
        "span.type": (
            140,
            build_kind_table(
                agent="agentic.turn agentic.request agentic.invocation",
                model="inference inference.framework",
                model_embedding="embedding",
                tool="agentic.tool.invocation agentic.mcp.invocation",
            ),
        )
    },
    fact_keys={"conversation": {"scope.agentic.session": 100}},
    adapters={_VERSION_KEY: read_data_events},
    non_content_patterns=[r"monocle_apptrace\.(?:version|language)|entity\.\d+\.(?:name|type)"],
)
