"""A LangGraph agent that sends its spans to spantriage. The model is scripted, so no API key is needed.

spantriage run
uv run --python 3.15 --no-project --with-requirements requirements.txt agent.py
"""

from functools import partial

from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage
from openinference.instrumentation.langchain import LangChainInstrumentor
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

# These lines are all that spantriage needs. Spans go to localhost:4318, or to OTEL_EXPORTER_OTLP_ENDPOINT.
provider = TracerProvider(resource=Resource.create({"service.name": "shop"}))
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
LangChainInstrumentor().instrument()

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
        raise ConnectionError("order service: connection refused")
    return status


class ScriptedModel(FakeMessagesListChatModel):
    def bind_tools(self, tools, **options):
        return self


def build_scripted_model(order, lookup_count, answer):
    """With an API key, pass a name such as "openai:gpt-4o" instead."""
    calls = [
        {"id": f"call_{turn}", "name": "lookup_order", "args": {"order_id": order}} for turn in range(lookup_count)
    ]
    usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
    reply = partial(AIMessage, usage_metadata=usage, response_metadata={"finish_reason": "stop"})
    return ScriptedModel(responses=[*(reply("", tool_calls=[call]) for call in calls), reply(answer)])


# Without this, a tool's exception ends the run. With it, the model reads the error and decides.
report_errors = ToolRetryMiddleware(max_retries=0)

for order, (outcomes, answer) in SCRIPTS.items():
    model = build_scripted_model(order, len(outcomes), answer)
    agent = create_agent(model, [lookup_order], name="support", middleware=[report_errors])
    print(agent.invoke({"messages": [f"Where is order {order}?"]})["messages"][-1].content)
