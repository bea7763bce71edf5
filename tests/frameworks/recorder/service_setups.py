"""A hand-written agent with a tool server, a gateway, a durable workflow engine or MLflow's tracing.

Imports are local, as in setups.py.
"""

import atexit
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from child_processes import (
    HOME_DIRECTORY,
    RECORDER_DIRECTORY,
    TIMEOUT_SECONDS,
    build_process_options,
    get_otlp_endpoint,
    get_server_url,
    write_home_file,
)
from scenarios import MODEL, NEXT_MODELS, QUESTION, lookup_order, scenario_state
from setups import CAPTURE_VARIABLE, run_tool_loop

LITELLM_KEY = "sk-recorder-0000000000000000"
LITELLM_EXPORT_SECONDS = 4
"""The proxy creates its spans in background tasks, and has no flush endpoint."""


def instrument_openai():
    """Trace model calls, with their content in the spans."""
    os.environ[CAPTURE_VARIABLE] = "SPAN_ONLY"
    from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor

    OpenAIInstrumentor().instrument()


@contextmanager
def connect_mcp_server(*server_arguments, list_tools=False):
    """Start mcp_server.py, and yield a function that calls its tool. The server flushes its spans when it exits."""
    from anyio.from_thread import start_blocking_portal
    from mcp import Client, StdioServerParameters

    arguments = [str(RECORDER_DIRECTORY / "mcp_server.py"), get_server_url(), "--otlp-endpoint", get_otlp_endpoint()]
    parameters = StdioServerParameters(command=sys.executable, args=[*arguments, *server_arguments])
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(parameters)) as client:
        if list_tools:
            # Otherwise the client lists them during its first successful call.
            portal.call(client.list_tools)
        # Like most agents, this passes an `isError` result to the model as text, and raises nothing.
        yield lambda **tool_arguments: portal.call(client.call_tool, "lookup_order", tool_arguments).content[0].text


def instrument_mcp():
    """mcp, openai, opentelemetry-instrumentation-genai-openai"""
    instrument_openai()

    def run_agent():
        with connect_mcp_server(f"--max-attempts={scenario_state.tool_attempts}") as call_tool:
            return run_tool_loop(call_tool)

    return run_agent


def _run_plain_loop(request_completion, call_tool):
    """An agent loop that creates no spans. `request_completion` returns the reply message as a dict."""
    messages = [{"role": "user", "content": QUESTION}]
    while "tool_calls" in (reply := request_completion(messages)):
        messages.append(reply)
        for call in reply["tool_calls"]:
            try:
                result = call_tool(**json.loads(call["function"]["arguments"]))
            except Exception as error:
                result = f"The tool failed: {error}"
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return reply["content"]


def _request_completion(messages):
    from openai import OpenAI

    return (
        OpenAI().chat.completions.create(model=MODEL, messages=messages).choices[0].message.to_dict(exclude_none=True)
    )


def instrument_dbos(attribute_format="legacy"):
    """dbos[otel], openai, opentelemetry-instrumentation-genai-openai"""
    instrument_openai()
    from dbos import DBOS

    database_url = f"sqlite:///{HOME_DIRECTORY}/dbos.sqlite"
    config = {"name": "shop", "system_database_url": database_url, "run_admin_server": False, "log_level": "ERROR"}
    DBOS(config=config | {"enable_otlp": True, "otel_attribute_format": attribute_format})
    request_completion = DBOS.step(name="request_completion")(_request_completion)

    @DBOS.workflow(name="support")
    def run_agent():
        attempts = scenario_state.tool_attempts
        options = {"retries_allowed": attempts > 1, "max_attempts": attempts, "interval_seconds": 0.1}
        return _run_plain_loop(
            request_completion, partial(DBOS.run_step, {"name": "lookup_order", **options}, lookup_order)
        )

    DBOS.launch()
    atexit.register(DBOS.destroy)
    return run_agent


def instrument_mlflow(**variables):
    """mlflow-tracing, openai"""
    os.environ.update(
        variables,
        MLFLOW_DISABLE_TELEMETRY="true",
        MLFLOW_TRACKING_URI=get_server_url(),
        OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=f"{get_otlp_endpoint()}/v1/traces",
        OTEL_EXPORTER_OTLP_PROTOCOL="http/protobuf",
    )
    # This variable would enable MLflow's metrics, which raise NameError in `mlflow-tracing` 3.19 and lose the span.
    del os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"]
    import mlflow
    from mlflow.tracing.provider import provider

    mlflow.openai.autolog()

    @mlflow.trace(name="support", span_type="AGENT")
    def answer_question(question):
        return _run_plain_loop(_request_completion, mlflow.trace(lookup_order, span_type="TOOL"))

    def run_agent():
        try:
            return answer_question(QUESTION)
        finally:
            provider.get().force_flush()

    return run_agent


def _start_litellm_proxy(variables):
    """Return the proxy's URL once it listens."""
    deployment = {"api_base": get_server_url(), "api_key": "none", "max_retries": 0}
    config = {
        "model_list": [
            {"model_name": model, "litellm_params": {"model": f"openai/{model}", **deployment}}
            for model in NEXT_MODELS.values()
        ],
        "litellm_settings": {"callbacks": ["otel"], "telemetry": False},
        "router_settings": {"num_retries": 0, "disable_cooldowns": True},
        "general_settings": {"master_key": LITELLM_KEY},
    }
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [Path(sys.executable).with_name("litellm"), "--host=127.0.0.1", f"--port={port}"]
    variables = variables | {
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
        "LITELLM_LOCAL_BLOG_POSTS": "True",
        "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
        "OTEL_EXPORTER": "otlp_http",
        "OTEL_ENDPOINT": f"{get_otlp_endpoint()}/v1/traces",
        "OTEL_BSP_SCHEDULE_DELAY": "200",
    }
    config_path = write_home_file("litellm.yaml", json.dumps(config))
    process = subprocess.Popen(
        [*command, "--config", config_path], stdout=sys.stderr, **build_process_options(variables)
    )
    atexit.register(process.wait)
    atexit.register(process.terminate)
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return f"http://127.0.0.1:{port}"
        time.sleep(0.5)
    raise RuntimeError(f"the LiteLLM proxy did not listen on port {port} within {TIMEOUT_SECONDS}s")


def instrument_litellm(**variables):
    """litellm[proxy], opentelemetry-instrumentation-fastapi, opentelemetry-instrumentation-genai-openai"""
    instrument_openai()
    from openai import DefaultHttpxClient, OpenAI
    from opentelemetry import propagate

    def inject_trace_context(request):
        propagate.inject(request.headers)

    http_client = DefaultHttpxClient(event_hooks={"request": [inject_trace_context]})
    client = OpenAI(
        base_url=_start_litellm_proxy(variables), api_key=LITELLM_KEY, http_client=http_client, max_retries=0
    )

    def run_agent():
        # The proxy retries or falls back, so the agent sees no error.
        routing = {None: {}, MODEL: {"num_retries": 1}}.get(
            scenario_state.next_model, {"fallbacks": [scenario_state.next_model]}
        )
        try:
            return run_tool_loop(client=client, extra_body=routing)
        finally:
            time.sleep(LITELLM_EXPORT_SECONDS)

    return run_agent


SERVICE_SETUPS = {
    # Name: the set-up, and its scenarios beyond PRODUCER_SCENARIOS.
    "mcp": (instrument_mcp, ["internal_retry"]),
    "dbos": (instrument_dbos, ["internal_retry", "model_429"]),
    "dbos_semconv": (partial(instrument_dbos, "semconv"), ["internal_retry", "model_429"]),
    "mlflow": (instrument_mlflow, ["model_429"]),
    "mlflow_genai": (partial(instrument_mlflow, MLFLOW_ENABLE_OTEL_GENAI_SEMCONV="true"), ["model_429"]),
    "litellm": (instrument_litellm, ["model_429", *NEXT_MODELS]),
    "litellm_v2": (partial(instrument_litellm, LITELLM_OTEL_V2="true"), ["model_429", *NEXT_MODELS]),
}
