"""Each set-up enables its instrumentation, and returns a function that runs the agent once.

Imports are local: each set-up runs in its own environment, and some frameworks read variables at import time.
"""

import asyncio
import json
import logging
import os
from functools import partial

from scenarios import MODEL, QUESTION, THROTTLED, lookup_order, scenario_state

CAPTURE_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


def instrument_openai_v2(**variables):
    """openai, opentelemetry-instrumentation-openai-v2, opentelemetry-util-genai==0.4b0, httpx"""
    os.environ.update(variables)
    from opentelemetry.instrumentation.openai_v2 import OpenAIInstrumentor

    OpenAIInstrumentor().instrument()
    return run_tool_loop


def instrument_openai_openinference():
    """openai, openinference-instrumentation-openai"""
    from openinference.instrumentation.openai import OpenAIInstrumentor

    OpenAIInstrumentor().instrument()
    return run_tool_loop


def run_tool_loop(call_tool=lookup_order, client=None, **request_options):
    """A hand-written agent loop, with no content in its spans."""
    from openai import OpenAI, RateLimitError
    from opentelemetry import trace

    def start_span(operation, name, attributes):
        attributes = {"gen_ai.operation.name": operation, **attributes}
        return trace.get_tracer("app").start_as_current_span(f"{operation} {name}", attributes=attributes)

    def request_completion():
        try:
            return client.chat.completions.create(model=MODEL, messages=messages, **request_options)
        except RateLimitError:
            if not scenario_state.next_model:
                raise
            return client.chat.completions.create(model=scenario_state.next_model, messages=messages)

    client, messages = client or OpenAI(), [{"role": "user", "content": QUESTION}]
    with start_span("invoke_agent", "support", {"gen_ai.agent.name": "support"}):
        while (reply := request_completion().choices[0].message).tool_calls:
            messages.append(reply.model_dump(exclude_none=True))
            for call in reply.tool_calls:
                name = call.function.name
                try:
                    with start_span("execute_tool", name, {"gen_ai.tool.name": name, "gen_ai.tool.call.id": call.id}):
                        result = call_tool(**json.loads(call.function.arguments))
                except ConnectionError as error:
                    result = f"The tool failed: {error}"
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        return reply.content


def instrument_agent_framework(**variables):
    """agent-framework-core, agent-framework-openai"""
    os.environ.update(variables)
    from agent_framework import Agent
    from agent_framework.openai import OpenAIChatCompletionClient

    async def run_agent():
        client = OpenAIChatCompletionClient(model=MODEL)
        return await Agent(client=client, name="support", tools=[lookup_order]).run(QUESTION)

    return lambda: asyncio.run(run_agent())


def instrument_agno():
    """agno, openai, openinference-instrumentation-agno"""
    os.environ["AGNO_TELEMETRY"] = "false"
    from agno.agent import Agent
    from agno.models.openai import OpenAIChat
    from openinference.instrumentation.agno import AgnoInstrumentor

    AgnoInstrumentor().instrument()

    def run_agent():
        model = OpenAIChat(id=MODEL, retries=int(scenario_state.next_model == MODEL), delay_between_retries=0)
        fallbacks = [OpenAIChat(id=scenario_state.next_model)] if scenario_state.next_model else None
        agent = Agent(name="support", model=model, fallback_models=fallbacks, tools=[lookup_order], telemetry=False)
        return agent.run(QUESTION).content

    return run_agent


def instrument_crewai():
    """crewai, openinference-instrumentation-crewai, openinference-instrumentation-openai"""
    os.environ.update(CREWAI_DISABLE_TELEMETRY="true", CREWAI_DISABLE_TRACKING="true", CREWAI_TRACING_ENABLED="false")
    os.environ["CREWAI_DISABLE_VERSION_CHECK"] = "true"
    from crewai import Agent, Crew, Task
    from crewai.tools import tool
    from openinference.instrumentation.crewai import CrewAIInstrumentor
    from openinference.instrumentation.openai import OpenAIInstrumentor

    CrewAIInstrumentor().instrument()
    OpenAIInstrumentor().instrument()

    def run_agent():
        tools = [tool(lookup_order)]
        agent = Agent(role="support", goal="Help customers", backstory="You work at a shop.", llm=MODEL, tools=tools)
        task = Task(description=QUESTION, expected_output="A sentence", agent=agent)
        return Crew(agents=[agent], tasks=[task], cache=False, tracing=False).kickoff()

    return run_agent


def instrument_autogen():
    """autogen-agentchat, autogen-ext[openai], openinference-instrumentation-autogen-agentchat"""
    from autogen_agentchat.agents import AssistantAgent
    from autogen_ext.models.openai import OpenAIChatCompletionClient
    from openinference.instrumentation.autogen_agentchat import AutogenAgentChatInstrumentor

    AutogenAgentChatInstrumentor().instrument()

    async def run_agent():
        client = OpenAIChatCompletionClient(model=MODEL)
        agent = AssistantAgent("support", client, tools=[lookup_order], max_tool_iterations=10)
        return (await agent.run(task=QUESTION)).messages[-1].content

    return lambda: asyncio.run(run_agent())


def instrument_haystack():
    """haystack-ai, openinference-instrumentation-haystack, opentelemetry-haystack"""
    os.environ.update(HAYSTACK_TELEMETRY_ENABLED="false", HAYSTACK_CONTENT_TRACING_ENABLED="true")
    from haystack import tracing
    from haystack.components.agents import Agent
    from haystack.components.generators.chat import FallbackChatGenerator, OpenAIChatGenerator
    from haystack.dataclasses import ChatMessage
    from haystack.tools import tool
    from haystack_integrations.tracing.opentelemetry import OpenTelemetryTracer
    from openinference.instrumentation.haystack import HaystackInstrumentor
    from opentelemetry import trace

    HaystackInstrumentor().instrument()
    tracing.enable_tracing(OpenTelemetryTracer(trace.get_tracer("haystack")))

    def run_agent():
        model = OpenAIChatGenerator(model=MODEL)
        if scenario_state.next_model:
            model = FallbackChatGenerator([model, OpenAIChatGenerator(model=scenario_state.next_model)])
        agent = Agent(chat_generator=model, tools=[tool(lookup_order)], max_agent_steps=6)
        return agent.run(messages=[ChatMessage.from_user(QUESTION)])["last_message"].text

    return run_agent


def instrument_langgraph_genai():
    """langchain, langchain-openai, opentelemetry-instrumentation-genai-langchain"""
    os.environ[CAPTURE_VARIABLE] = "SPAN_ONLY"
    from opentelemetry.instrumentation.genai.langchain import LangChainInstrumentor

    LangChainInstrumentor().instrument()
    return _run_langgraph


def _run_langgraph():
    from langchain.agents import create_agent
    from langchain.agents.middleware import ModelFallbackMiddleware, ToolRetryMiddleware

    report_errors = ToolRetryMiddleware(max_retries=0)
    fallbacks = [ModelFallbackMiddleware(f"openai:{scenario_state.next_model}")] if scenario_state.next_model else []
    agent = create_agent(f"openai:{MODEL}", [lookup_order], name="support", middleware=[report_errors, *fallbacks])
    return agent.invoke({"messages": [QUESTION]})["messages"][-1].content


def instrument_openai_agents_genai():
    """openai-agents, opentelemetry-instrumentation-genai-openai-agents, opentelemetry-instrumentation-genai-openai"""
    os.environ[CAPTURE_VARIABLE] = "SPAN_ONLY"
    import agents
    from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
    from opentelemetry.instrumentation.genai.openai_agents import OpenAIAgentsInstrumentor

    # Its default processor uploads traces to OpenAI.
    agents.set_trace_processors([])
    agents.set_default_openai_api("chat_completions")
    OpenAIAgentsInstrumentor().instrument()
    OpenAIInstrumentor().instrument()
    agent = agents.Agent("support", model=MODEL, tools=[agents.function_tool(lookup_order)])
    return lambda: agents.Runner.run_sync(agent, QUESTION).final_output


def instrument_langgraph_langsmith():
    """langchain, langchain-openai, langsmith[otel]"""
    loopback = os.environ["OPENAI_BASE_URL"]
    os.environ.update(LANGSMITH_TRACING="true", LANGSMITH_TRACING_MODE="otel", LANGSMITH_ENDPOINT=loopback)
    from langchain_core.tracers.langchain import get_client

    def run_agent():
        try:
            return _run_langgraph()
        finally:
            get_client().flush()

    return run_agent


def instrument_openai_openllmetry():
    """openai, opentelemetry-instrumentation-openai"""
    from opentelemetry.instrumentation.openai import OpenAIInstrumentor

    OpenAIInstrumentor().instrument()
    return run_tool_loop


def instrument_semantic_kernel():
    """semantic-kernel, opentelemetry-instrumentation-logging"""
    os.environ["SEMANTICKERNEL_EXPERIMENTAL_GENAI_ENABLE_OTEL_DIAGNOSTICS_SENSITIVE"] = "true"
    from opentelemetry.instrumentation.logging.handler import LoggingHandler
    from semantic_kernel.agents import ChatCompletionAgent
    from semantic_kernel.connectors.ai.open_ai import OpenAIChatCompletion
    from semantic_kernel.functions import KernelPlugin, kernel_function

    # It writes messages through Python's logging.
    logger = logging.getLogger("semantic_kernel")
    logger.setLevel(logging.INFO)
    logger.addHandler(LoggingHandler())

    async def run_agent():
        shop = KernelPlugin.from_object("shop", {"lookup_order": kernel_function(lookup_order)})
        agent = ChatCompletionAgent(service=OpenAIChatCompletion(ai_model_id=MODEL), name="support", plugins=[shop])
        return await agent.get_response(messages=QUESTION)

    return lambda: asyncio.run(run_agent())


def instrument_strands_events():
    """strands-agents[openai]"""
    os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental"
    from strands import Agent, tool
    from strands.models.openai import OpenAIModel

    def run_agent():
        model = OpenAIModel(model_id=MODEL, stream=False)
        return Agent(model, name="support", tools=[tool(lookup_order)], callback_handler=None, retry_strategy=None)(
            QUESTION
        )

    return run_agent


def instrument_adk(**variables):
    """google-adk>=2.17"""
    os.environ.update(variables)
    from google.adk import Agent
    from google.adk.models import BaseLlm, LlmResponse
    from google.adk.runners import InMemoryRunner
    from google.genai import errors

    class ScriptedModel(BaseLlm):
        async def generate_content_async(self, request, stream=False):
            if (reply := scenario_state.get_next_reply()) is THROTTLED:
                raise errors.ClientError(429, {"error": {"status": "RESOURCE_EXHAUSTED", "message": "Quota exceeded"}})
            functions = [call["function"] for call in reply["message"].get("tool_calls", ())]
            parts = [
                {"function_call": {"name": function["name"], "args": json.loads(function["arguments"])}}
                for function in functions
            ]
            yield LlmResponse(
                content={"role": "model", "parts": parts or [{"text": reply["message"]["content"]}]},
                finish_reason={"length": "MAX_TOKENS", "content_filter": "SAFETY"}.get(reply["finish_reason"], "STOP"),
                usage_metadata={"prompt_token_count": 100, "candidates_token_count": 10},
            )

    def report_tool_error(tool, args, tool_context, error):
        return {"error": str(error)}

    model = ScriptedModel(model="gemini-2.5-flash")
    agent = Agent(name="support", model=model, tools=[lookup_order], on_tool_error_callback=report_tool_error)
    return lambda: asyncio.run(InMemoryRunner(agent).run_debug(QUESTION, quiet=True))[-1].content


SETUPS = {
    "adk_logs": partial(instrument_adk, **{CAPTURE_VARIABLE: "EVENT_ONLY"}),
    "adk_legacy": partial(instrument_adk, ADK_TELEMETRY_SCHEMA_VERSION_OPT_IN="1"),
    "langgraph_langsmith": instrument_langgraph_langsmith,
    "openai_openllmetry": instrument_openai_openllmetry,
    "semantic_kernel": instrument_semantic_kernel,
    "strands_events": instrument_strands_events,
    "openai_v2_logs": partial(instrument_openai_v2, **{CAPTURE_VARIABLE: "true"}),
    "openai_v2_logs_hidden": instrument_openai_v2,
    "openai_v2_details": partial(
        instrument_openai_v2,
        OTEL_SEMCONV_STABILITY_OPT_IN="gen_ai_latest_experimental",
        **{CAPTURE_VARIABLE: "EVENT_ONLY"},
    ),
    "openai_openinference": instrument_openai_openinference,
    "agent_framework": partial(instrument_agent_framework, ENABLE_SENSITIVE_DATA="true"),
    "agent_framework_default": instrument_agent_framework,
    "agno": instrument_agno,
    "crewai": instrument_crewai,
    "autogen": instrument_autogen,
    "haystack": instrument_haystack,
    "langgraph_genai": instrument_langgraph_genai,
    "openai_agents_genai": instrument_openai_agents_genai,
}
SETUPS_WITH_NEXT_MODEL = {
    "langgraph_langsmith",
    "openai_openllmetry",
    "agno",
    "haystack",
    "langgraph_genai",
    "openai_openinference",
    "openai_v2_logs",
    "openai_v2_details",
}
