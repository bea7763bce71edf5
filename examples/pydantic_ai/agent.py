"""A Pydantic AI agent that sends its spans to spantriage. The model is scripted, so no API key is needed.

spantriage run
uv run --python 3.15 --no-project --with-requirements requirements.txt agent.py
"""

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from pydantic_ai import Agent, ModelResponse, ModelRetry, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

# These lines are all that spantriage needs. Spans go to localhost:4318, or to OTEL_EXPORTER_OTLP_ENDPOINT.
provider = TracerProvider(resource=Resource.create({"service.name": "shop"}))
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
Agent.instrument_all()

SCRIPTS = {
    # The order service's result for each lookup, and the model's final answer.
    "A1": (["down", "shipped"], "Order A1 has shipped."),
    "B2": (["down"], "Sorry, I could not look up order B2."),
    "C3": (["being packed"] * 5, "Order C3 is being packed."),
}
statuses = {order: iter(outcomes) for order, (outcomes, _) in SCRIPTS.items()}


def lookup_order(order_id: str) -> str:
    """Look up the status of an order."""
    if (status := next(statuses[order_id])) == "down":
        raise ModelRetry("order service: connection refused")
    return status


def build_scripted_model(order, lookup_count, answer):
    """With an API key, pass a name such as "openai:gpt-4o" instead."""
    parts = iter([*(ToolCallPart("lookup_order", {"order_id": order}) for _ in range(lookup_count)), TextPart(answer)])
    return FunctionModel(
        lambda messages, info: ModelResponse([next(parts)], finish_reason="stop"), model_name="scripted"
    )


for order, (outcomes, answer) in SCRIPTS.items():
    agent = Agent(build_scripted_model(order, len(outcomes), answer), name="support", tools=[lookup_order])
    print(agent.run_sync(f"Where is order {order}?").output)
