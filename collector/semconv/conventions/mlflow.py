"""MLflow Tracing, which encodes each attribute value as JSON."""

from typing import Any

from collector.model import Span
from collector.semconv.convention import Convention, build_kind_table
from collector.semconv.values import ValuesByKey, parse_content

_KINDS = build_kind_table(
    agent="AGENT WORKFLOW",
    model="LLM CHAT_MODEL",
    model_embedding="EMBEDDING",
    tool="TOOL",
    step="PARSER RERANKER MEMORY TASK UNKNOWN",
    step_chain="CHAIN",
    step_retrieval="RETRIEVER",
    step_guardrail="GUARDRAIL",
    step_evaluator="EVALUATOR",
)


def clear_structured_output(span: Span, attributes: ValuesByKey, _view: Any) -> None:
    """An agent's output is its answer only if it is a string. Any other value is the framework's state."""
    if span.kind == "agent" and type(parse_content(attributes["mlflow.spanOutputs"].string_value)) is not str:
        span.text = None


CONVENTION = Convention(
    name="MLflow",
    identifying_keys={"mlflow.spanType": 62},
    kind_keys={"mlflow.spanType": (110, _KINDS | {f'"{value}"': kind for value, kind in _KINDS.items()})},
    fact_keys={
        "arguments": {"mlflow.spanInputs": 140},
        "result": {"mlflow.spanOutputs": 140},
        "model": {"mlflow.llm.model": 70},
        "provider": {"mlflow.llm.provider": 60},
        "parameters": {"mlflow.spanInputs": 20},
        "usage": {"mlflow.chat.tokenUsage": 20},
        "history": {"mlflow.spanInputs": 50},
        "messages": {"mlflow.spanOutputs": 50},
    },
    adapters={"mlflow.spanOutputs": clear_structured_output},
    non_content_patterns=[r"mlflow\.(?:spanType|traceRequestId|llm\.(?:model|provider)|chat\.tokenUsage)"],
)
