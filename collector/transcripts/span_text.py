"""Reads the prompt or the reply of one encoded span."""

from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans

from collector.model import Source
from collector.otlp.views import SpanView
from collector.otlp.wire import Envelope
from collector.semconv import read_encoded_span, read_source
from collector.semconv.content import record_content
from collector.semconv.prompts import read_span_prompt
from collector.support.cache import BoundedCache


def read_prompt(encoded: bytes) -> str | None:
    return read_span_prompt(SpanView.FromString(encoded))


def read_reply(envelope: Envelope, encoded: bytes) -> str | None:
    with record_content() as content_by_fact:
        excerpt = read_encoded_span(encoded, _SOURCES[envelope]).text
    return excerpt and content_by_fact.get(excerpt, excerpt)


def _read_envelope_source(envelope: Envelope) -> Source:
    resource, scope = ResourceSpans.FromString(envelope.resource).resource, ScopeSpans.FromString(envelope.scope).scope
    return read_source(resource.SerializeToString(), scope.SerializeToString())


_SOURCES = BoundedCache(_read_envelope_source, 64)
