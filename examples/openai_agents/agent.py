"""An OpenAI Agents SDK agent that sends its spans to spantriage. The model is scripted, so no API key is needed.

spantriage run
uv run --python 3.15 --no-project --with-requirements requirements.txt agent.py
"""

import json

import httpx2
from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool
from openai import AsyncOpenAI
from openinference.instrumentation.openai import OpenAIInstrumentor
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

# These lines are all that spantriage needs. Spans go to localhost:4318, or to OTEL_EXPORTER_OTLP_ENDPOINT.
provider = TracerProvider(resource=Resource.create({"service.name": "shop"}))
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
OpenAIAgentsInstrumentor().instrument()  # It replaces the SDK's own upload of traces to OpenAI.
OpenAIInstrumentor().instrument()  # Only the client's spans say why a reply ended.

SCRIPTS = {
    # The order service's result for each lookup, and the model's final answer.
    "A1": (["down", "shipped"], "Order A1 has shipped."),
    "B2": (["down"], "Sorry, I could not look up order B2."),
    "C3": (["being packed"] * 5, "Order C3 is being packed."),
}
statuses = {order: iter(outcomes) for order, (outcomes, _) in SCRIPTS.items()}


@function_tool
def lookup_order(order_id: str) -> str:
    """Look up the status of an order."""
    if (status := next(statuses[order_id])) == "down":
        raise ConnectionError("order service: connection refused")
    return status


def build_scripted_model(order, lookup_count, answer):
    """The real client, with no network. With an API key, pass a name such as "gpt-4o" instead."""
    function = {"name": "lookup_order", "arguments": json.dumps({"order_id": order})}
    calls = [{"id": f"call_{turn}", "type": "function", "function": function} for turn in range(lookup_count)]
    replies = iter([*(({"tool_calls": [call]}, "tool_calls") for call in calls), ({"content": answer}, "stop")])

    def handle_request(request):
        message, reason = next(replies)
        choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}
        usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
        return httpx2.Response(200, json={"id": "scripted", "model": "gpt-4o", "choices": [choice], "usage": usage})

    client = AsyncOpenAI(api_key="none", http_client=httpx2.AsyncClient(transport=httpx2.MockTransport(handle_request)))
    return OpenAIChatCompletionsModel("gpt-4o", client)


for order, (outcomes, answer) in SCRIPTS.items():
    agent = Agent("support", model=build_scripted_model(order, len(outcomes), answer), tools=[lookup_order])
    print(Runner.run_sync(agent, f"Where is order {order}?").final_output)
