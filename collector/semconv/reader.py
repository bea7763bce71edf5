"""Reads one span's facts, in any convention."""

from typing import Any

from opentelemetry.proto.trace.v1 import trace_pb2

from collector.model import NO_ARGUMENTS, Kind, Role, Source, Span
from collector.otlp.views import SpanView
from collector.semconv.agents import find_langchain_agent, normalize_agent_name, read_agent, resolve_langchain_kind
from collector.semconv.attribute_index import AttributeIndex, get_span_attribute_index
from collector.semconv.events import read_events
from collector.semconv.failures import get_caught_exception_type, read_failure, read_markers
from collector.semconv.history import read_history
from collector.semconv.models import read_model
from collector.semconv.registry import NAMED_SPANS
from collector.semconv.retrievals import read_retrieval
from collector.semconv.tools import clear_placeholder_content, read_tool
from collector.semconv.values import ValuesByKey, read_name

_SUMMARY_TOOL_NAMES = {"(merged tools)", "(merged)"}
_NO_PARENT = bytes(8)
_HAS_IS_REMOTE_FLAG, _IS_REMOTE_FLAG = 0x100, 0x200
_ENTRY_KINDS = (trace_pb2.Span.SPAN_KIND_SERVER, trace_pb2.Span.SPAN_KIND_CONSUMER)
_CLIENT_KIND = trace_pb2.Span.SPAN_KIND_CLIENT
_REMOTE_KINDS = (*_ENTRY_KINDS, _CLIENT_KIND, trace_pb2.Span.SPAN_KIND_PRODUCER)


class UnevenAttributesError(Exception):
    """An attribute lacks its key or its value, so the view's key and value lists differ in length."""


def read_encoded_span(encoded: bytes, source: Source | None = None) -> Span:
    """Read the facts of one serialized span."""
    try:
        return read_span(SpanView.FromString(encoded), source or Source())
    except UnevenAttributesError:
        message = trace_pb2.Span.FromString(encoded)
        for attribute in message.attributes:
            attribute.key = attribute.key or " "
            attribute.value.SetInParent()
        return read_span(SpanView.FromString(message.SerializeToString()), source or Source())


def read_span(view: Any, source: Source) -> Span:
    """Read the facts that the span's kind requires. `view` is a `SpanView`, and loses its attribute values."""
    attributes = view.attributes
    values = attributes.values
    index = get_span_attribute_index(attributes)
    if index.attribute_count != len(values):
        raise UnevenAttributesError

    parent_id, start, end = view.parent_span_id, view.start, view.end
    if not 0 < start <= end:
        start = end = start or end
    if not parent_id or parent_id == _NO_PARENT:
        parent_id, local_root = b"", True
    elif (flags := view.flags) & _HAS_IS_REMOTE_FLAG:
        local_root = flags & _IS_REMOTE_FLAG != 0
    else:
        # The A2A SDK gives the server kind to its internal methods.
        local_root = view.kind in _ENTRY_KINDS and not view.name.startswith("a2a.")

    span = Span(view.span_id, parent_id, view.name[:256], start, end, source, local_root)
    for value_index, kind_table in index.kind_tables:
        if kind_and_role := kind_table.get(values[value_index].string_value):
            span.kind, span.role = kind, role = kind_and_role
            break
    else:
        span.kind, span.role = kind, role = _infer_kind(span, index, values)
    if kind != "step" or role == "chain" or local_root:
        _read_call(span, index, values, view)
    elif role == "note":
        return span
    if role == "retrieval":
        read_retrieval(span, index, values)

    if events := view.events:
        exception = read_events(span, events[:])
    else:
        exception, span.lacks_prompt = None, index.lacks_prompt
    if span.arguments == NO_ARGUMENTS:
        clear_placeholder_content(span)
    if index.markers:
        read_markers(span, index, values)
    if index.adapters:
        values_by_key = ValuesByKey(index.value_indexes, values)
        for adapter in index.adapters:
            adapter(span, values_by_key, view)
    status = view.status
    if status.code == 2 or span.failure:
        read_failure(span, index, values, status, exception)
        if span.kind == "step" and not span.role and not local_root:
            _classify_failed_step(span, index, view)
    elif exception:
        span.caught = get_caught_exception_type(status, exception)
        if span.kind == "step" and not span.role and not local_root and view.kind in _REMOTE_KINDS:
            span.role = "infrastructure"
    if span.role == "note":
        span.failure = None
    return span


def _infer_kind(span: Span, index: AttributeIndex, values: Any) -> tuple[Kind, Role]:
    """Return the kind of a span that no kind key describes."""
    name = span.name
    if " [" in name:
        name = name.partition(" [")[0]
    if name in NAMED_SPANS:
        scope_prefix, kind_and_role = NAMED_SPANS[name]
        if span.source.library.startswith(scope_prefix) or not span.source.library:
            return kind_and_role
    kind, role = index.implied_kind
    if kind == "model" and not role and index.operation is not None and values[index.operation].string_value:
        # An unknown operation is no reply, but its tokens are billed.
        if index.finish is not None or (index.input_tokens is not None and index.messages is not None):
            span.anomaly = "unrecognized"
        return ("step", "") if index.input_tokens is None and index.output_tokens is None else ("model", "embedding")
    span.anomaly = index.implied_anomaly
    return (kind, "") if span.local_root and role == "infrastructure" else (kind, role)


def _classify_failed_step(span: Span, index: AttributeIndex, view: Any) -> None:
    if index.execution_id is not None:
        # The execution of the tool call that encloses it.
        span.kind = "tool"
    elif view.kind in _REMOTE_KINDS and not index.kind_tables:
        span.role = "infrastructure"


def _read_call(span: Span, index: AttributeIndex, values: Any, view: Any) -> None:
    """Read a span that is, or may be reclassified as, an agent, a model call or a tool call."""
    if span.kind == "model":
        if span.name.startswith("invoke_agent") and span.role != "attempt":
            span.kind, span.role, span.anomaly = "agent", "", "overwritten"
    elif index.metadata is not None:
        metadata = values[index.metadata].string_value
        if span.kind != "tool":
            resolve_langchain_kind(span, index, metadata)
        if span.kind != "step":
            span.agent = find_langchain_agent(metadata)
    elif span.kind == "agent" and index.tool is not None and index.agent is None:
        span.kind = "tool"

    kind = span.kind
    if kind == "step" and not span.local_root:
        return
    if index.agent is not None:
        span.agent = normalize_agent_name(read_name(values[index.agent]))
    if kind == "tool":
        read_tool(span, index, values)
        if span.subject in _SUMMARY_TOOL_NAMES:
            span.kind, span.role = "step", "note"
        elif index.mcp_method is not None and view.kind == _CLIENT_KIND:
            span.anomaly = "remote"
        if not span.local_root:
            return
    if index.conversation is not None:
        span.conversation_id = read_name(values[index.conversation])
    if index.user is not None:
        span.user_id = read_name(values[index.user])
    if kind == "model":
        read_model(span, index, values)
        if span.input_tokens is None and "._" in span.name:
            # LlamaIndex also gives the model kind to the private methods that prepare a request.
            span.kind = "step"
        elif span.text and not span.requests and (index.history is not None or index.flat_history_marker is not None):
            read_history(span, index, values, view)
    elif kind == "agent":
        read_agent(span, index, values)
        if index.app_root is not None and values[index.app_root].bool_value:
            span.local_root = True
        if view.kind == _CLIENT_KIND and not span.anomaly:
            span.anomaly = "remote"
