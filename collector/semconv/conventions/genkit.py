"""Genkit."""

from typing import Any

from collector.model import Span
from collector.semconv.content import excerpt_reply
from collector.semconv.convention import Convention, build_kind_table
from collector.semconv.values import ValuesByKey, parse_content
lazy from collector.semconv.models import read_messages
lazy from collector.semconv.tokens import read_usage


def read_output(span: Span, attributes: ValuesByKey, _view: Any) -> None:
    """A model's output holds both its reply and its usage."""
    if span.kind not in ("model", "agent"):
        return
    content = attributes["genkit:output"].string_value
    output = parse_content(content)
    if span.kind == "agent":
        if type(output) is str and content.startswith('"'):
            span.text = excerpt_reply(output)
    elif type(output) is dict and not span.role:
        read_messages(span, output, content)
        if type(usage := output.get("usage")) is dict:
            read_usage(span, usage)


def read_interrupt(span: Span, _attributes: ValuesByKey, _view: Any) -> None:
    span.finish = "pause"


CONVENTION = Convention(
    name="Genkit",
    identifying_keys={"genkit:type": 63},
    kind_keys={
        "genkit:metadata:subtype": (
            120,
            build_kind_table(
                agent="flow agent",
                model="model",
                model_embedding="embedder",
                tool="tool tool.v2",
                step_retrieval="retriever",
                step_evaluator="evaluator",
            ),
        ),
        "genkit:type": (130, build_kind_table(agent="flow", step="action flowStep", step_chain="util")),
    },
    fact_keys={
        "entity": {"genkit:name": 20},
        "conversation": {"genkit:sessionId": 90},
        "requested_model": {"genkit:name": 40},
        "arguments": {"genkit:input": 150},
        "result": {"genkit:output": 150},
        "history": {"genkit:input": 60},
    },
    adapters={"genkit:output": read_output, "genkit:metadata:interrupt": read_interrupt},
    non_content_patterns=[r"genkit:(?:type|name|path|state|isRoot|metadata:subtype)"],
)
