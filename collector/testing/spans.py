"""Trees of spans, in the OpenTelemetry GenAI conventions."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from collector.otlp.enrich import encode_span_attributes, encode_span_event

_EPOCH = 1_800_000_000 * 10**9
_LEAF_SECONDS, _GAP_SECONDS = 0.1, 0.01
_LOCAL_PARENT, _REMOTE_PARENT = 0x100, 0x300


@dataclass(kw_only=True)
class Node:
    name: str
    children: Sequence[Node] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    error: str | None = None
    """The message of an ERROR status."""
    exception: str | None = None
    """The type of an exception event, which also sets an ERROR status."""
    at: tuple[float, float] | None = None
    """Start and end in seconds. Without them, it follows the span before it and encloses its children."""
    sent: bool = True
    """False for a span that never arrives, though its children do."""
    remote: bool = False
    """Its parent is in another process."""


def step(name: str, *children: Node, **options: Any) -> Node:
    """Every builder takes the fields of `Node` as options."""
    return Node(name=name, children=children, **options)


def agent(*children: Node, name: str = "support", **options: Any) -> Node:
    return _build_node(f"invoke_agent {name}", "invoke_agent", {"gen_ai.agent.name": name}, children, options)


def chat(
    text: str | None = None,
    *children: Node,
    model: str | None = "gpt-4o",
    tokens: int | None = None,
    finish: str | None = None,
    requests: Sequence[str] = (),
    **options: Any,
) -> Node:
    """`tokens` are input tokens, and `requests` the tools that the reply asks for."""
    parts = [{"type": "tool_call", "name": name} for name in requests]
    parts += [] if text is None else [{"type": "text", "content": text}]
    own_attributes = {
        "gen_ai.request.model": model,
        "gen_ai.usage.input_tokens": tokens,
        "gen_ai.response.finish_reasons": finish and (finish,),
        "gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": parts}]) if parts else None,
    }
    return _build_node(f"chat {model}", "chat", own_attributes, children, options)


def tool(name: str, arguments: Any = None, result: Any = None, *children: Node, **options: Any) -> Node:
    """None stands for content that was not captured."""
    own_attributes = {
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.arguments": _format_content(arguments),
        "gen_ai.tool.call.result": _format_content(result),
    }
    return _build_node(f"execute_tool {name}", "execute_tool", own_attributes, children, options)


def spans_of(*trees: Node, trace: int = 1) -> list[Span]:
    """The spans of one trace, in the order in which they end, as an SDK sends them."""
    spans: list[Span] = []

    def add_node(node: Node, parent_id: bytes, now: float) -> float:
        span = Span(trace_id=trace.to_bytes(16), span_id=(len(spans) + 1).to_bytes(8), name=node.name)
        spans.append(span)
        start = end = node.at[0] if node.at else now + _GAP_SECONDS
        for child in node.children:
            end = max(end, add_node(child, span.span_id, end))
        end = node.at[1] if node.at else end + (_GAP_SECONDS if node.children else _LEAF_SECONDS)
        span.parent_span_id = parent_id or (b"\xff" * 8 if node.remote else b"")
        span.flags = _REMOTE_PARENT if node.remote else _LOCAL_PARENT
        span.start_time_unix_nano, span.end_time_unix_nano = (_EPOCH + round(seconds * 1e9) for seconds in (start, end))
        _set_span_fields(span, node)
        if not node.sent:
            span.Clear()
        return end

    now = 0.0
    for tree in trees:
        now = add_node(tree, b"", now)
    return sorted((span for span in spans if span.span_id), key=lambda span: span.end_time_unix_nano)


def request_of(spans: Iterable[Span], service: str = "shop") -> bytes:
    """An OTLP export request in protobuf."""
    request = ExportTraceServiceRequest()
    resource = request.resource_spans.add()
    resource.resource.attributes.add(key="service.name").value.string_value = service
    resource.scope_spans.add().spans.extend(spans)
    return request.SerializeToString()


def _set_span_fields(span: Span, node: Node) -> None:
    span.MergeFromString(
        encode_span_attributes({key: value for key, value in node.attributes.items() if value is not None})
    )
    if node.error is not None or node.exception:
        span.status.code, span.status.message = Status.STATUS_CODE_ERROR, node.error or ""
    if node.exception:
        exception: dict[str, Any] = {"exception.type": node.exception, "exception.message": node.error or ""}
        span.MergeFromString(encode_span_event("exception", span.end_time_unix_nano, exception))


def _build_node(
    name: str, operation: str, own_attributes: dict[str, Any], children: Sequence[Node], options: dict[str, Any]
) -> Node:
    attributes = {"gen_ai.operation.name": operation, **own_attributes, **options.pop("attributes", {})}
    return Node(name=name, children=children, attributes=attributes, **options)


def _format_content(content: Any) -> str | None:
    return content if content is None or isinstance(content, str) else json.dumps(content)
