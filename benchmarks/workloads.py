"""Benchmark requests. Every run has a unique trace id, and unique prompts, arguments and results."""

import random
import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import count, islice
from typing import Any, NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from collector.semconv import is_content
from collector.testing import Node, agent, chat, request_of, spans_of, step, tool
from tests.support.recordings import load_recordings

_PLACEHOLDER = "90817263"
"""Marks the positions in a template where each copy gets random digits."""
_PLACEHOLDER_POSITION = re.compile(r"(?<=[A-Za-z][-#]\d)(?=\d)|(?<=[a-z]{3})(?=[.?!](?: |\\*\"|$))")
"""Inside references such as A-1001, and at the end of each sentence."""


class Request(NamedTuple):
    payload: bytes
    span_count: int


class Template(NamedTuple):
    """The export requests of one recording or span tree."""

    requests: list[Request]
    trace_ids: set[bytes]


def build_template(payloads: Iterable[bytes]) -> Template:
    requests, trace_ids = [], set()
    for payload in payloads:
        message = ExportTraceServiceRequest.FromString(payload)
        spans = [span for resource in message.resource_spans for scope in resource.scope_spans for span in scope.spans]
        for span in spans:
            trace_ids.add(span.trace_id)
            _mark_content(span)
        requests.append(Request(message.SerializeToString(), len(spans)))
    return Template(requests, trace_ids)


def _mark_content(span: Any) -> None:
    span.status.message = _PLACEHOLDER_POSITION.sub(f" {_PLACEHOLDER}", span.status.message)
    for attribute in [*span.attributes, *(*event.attributes for event in span.events)]:
        if attribute.value.string_value and is_content(attribute.key):
            attribute.value.string_value = _PLACEHOLDER_POSITION.sub(f" {_PLACEHOLDER}", attribute.value.string_value)


def generate_requests(templates: list[Template], seed: int = 1) -> Iterator[Request]:
    """Yield copies indefinitely: each template once per round, in random order."""
    rng = random.Random(seed)
    while True:
        for template in rng.sample(templates, len(templates)):
            replacements = {old: rng.randbytes(16) for old in sorted(template.trace_ids)}
            replacements[_PLACEHOLDER.encode()] = b"%08d" % rng.randrange(10**8)
            for payload, span_count in template.requests:
                for old, new in replacements.items():
                    payload = payload.replace(old, new)
                yield Request(payload, span_count)


def batch_requests(requests: Iterator[Request], total_spans: int, batch_size: int = 512) -> list[Request]:
    """Merge requests into batches of about `batch_size` spans, until they hold `total_spans` or more."""
    batches = []
    while total_spans > 0:
        parts, span_count = [], 0
        while span_count < batch_size:
            parts.append(request := next(requests))
            span_count += request.span_count
        batches.append(Request(b"".join(part.payload for part in parts), span_count))
        total_spans -= span_count
    return batches


@cache
def load_recorded_templates() -> list[Template]:
    """Every recording of every framework, failures included."""
    return [build_template(recording.decode_payloads()) for recording in load_recordings().values()]


def build_tree_template(tree: Node, *, spans_per_request: int = 10**9) -> Template:
    spans = iter(spans_of(tree, trace=random.Random(0).getrandbits(128)))
    parts = iter(lambda: list(islice(spans, spans_per_request)), [])
    return build_template(request_of(part) for part in parts)


def build_healthy_run(*, padding: int = 0, sent: bool = True) -> Node:
    words = (f"word{number * 7919 % 100_003}" for number in count())
    prompt = {"gen_ai.input.messages": " ".join(islice(words, padding // 10))} if padding else {}
    calls = [
        node
        for page in range(3)
        for node in (
            chat(requests=["read"], tokens=900, attributes=prompt),
            tool("read", {"page": f"P-1{page}"}, "The page was read.", attributes=prompt),
        )
    ]
    return agent(*calls, chat("Here is the summary.", tokens=1200, attributes=prompt), sent=sent, attributes=prompt)


def build_failing_run() -> Node:
    error = {"error": "Error code: 503 - The service is overloaded. Try again.", "exception": "InternalServerError"}
    attempts = [tool("read", {"page": "P-10"}, error="Connection refused by the store.") for _ in range(2)]
    return agent(chat(requests=["read"], tokens=900), *attempts, *(chat(**error) for _ in range(3)), **error)


def build_plain_trace() -> Node:
    http = {"http.request.method": "GET", "url.path": "/orders/A-1001", "http.response.status_code": 200}
    query = {"db.system.name": "postgresql", "db.query.text": "SELECT * FROM orders WHERE id = $1 AND shop = $2"}
    return step("GET /orders/{id}", *(step("SELECT orders", attributes=query) for _ in range(7)), attributes=http)
