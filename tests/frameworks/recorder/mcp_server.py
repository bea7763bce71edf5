"""An MCP server on stdio, whose tool calls the order service. It exports spans with the SDK's default batching."""

import argparse
import time
import urllib.error
import urllib.request

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

SDK_FLUSH_INTERVAL_SECONDS = 5

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("order_service_url")
parser.add_argument("--otlp-endpoint", help="without it, no spans are exported")
parser.add_argument("--max-attempts", type=int, default=1)
parser.add_argument("--flush-time", type=float, help="a Unix time to align the SDK's flush timer with")
arguments = parser.parse_args()
server = MCPServer("shop", log_level="CRITICAL")


@trace.get_tracer("shop").start_as_current_span("fetch_order")
def fetch_order(order_id):
    try:
        with urllib.request.urlopen(f"{arguments.order_service_url}/orders/{order_id}") as response:
            return response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            raise ToolError(error.read().decode()) from None


@server.tool(annotations={"readOnlyHint": True})
def lookup_order(order_id: str) -> str:
    """Look up an order."""
    for _ in range(arguments.max_attempts - 1):
        try:
            return fetch_order(order_id)
        except ToolError:
            continue
    return fetch_order(order_id)


if arguments.flush_time:
    time.sleep((arguments.flush_time - time.time()) % SDK_FLUSH_INTERVAL_SECONDS)
if arguments.otlp_endpoint:
    provider = TracerProvider(resource=Resource.create({"service.name": "shop"}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{arguments.otlp_endpoint}/v1/traces")))
    trace.set_tracer_provider(provider)
server.run()
