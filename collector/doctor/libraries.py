"""Instrumentation libraries by scope name, each with the settings that add its missing facts.

Every setting comes from the library's source, at the version given in docs/frameworks.md.
"""

from collections.abc import Mapping
from typing import NamedTuple

from collector.doctor.gaps import Gap


class Library(NamedTuple):
    title: str
    convention: str
    remediations: Mapping[Gap, str]
    is_program: bool = False
    """Its users cannot change its code, so only its settings can add a fact."""


_GENAI, _OPENINFERENCE = "OpenTelemetry GenAI", "OpenInference"
_CAPTURE_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_SEMANTIC_KERNEL_VARIABLE = "SEMANTICKERNEL_EXPERIMENTAL_GENAI_ENABLE_OTEL_DIAGNOSTICS_SENSITIVE"
_INSTRUMENT_CLIENT = "Trace the model's client too, such as with openinference-instrumentation-openai."

_DEFAULT_REMEDIATIONS: dict[Gap, str] = {
    "model_spans": _INSTRUMENT_CLIENT,
    "tool_spans": "Put each tool call in a span with gen_ai.operation.name=execute_tool and gen_ai.tool.name.",
    "tool_arguments": "Set gen_ai.tool.call.arguments on each tool span.",
    "tool_results": "Set gen_ai.tool.call.result on each tool span.",
    "model_output": "Set gen_ai.output.messages on each model span.",
    "finish_reasons": _INSTRUMENT_CLIENT,
    "tokens": "Have the provider report usage. A stream from OpenAI needs stream_options={'include_usage': True}.",
    "root": "Send the run's outermost span here too, and shut the tracer provider down before the process exits.",
    "unrecognized_spans": "Set gen_ai.operation.name to chat or execute_tool on those spans, in your code or with the "
    "Collector's transform processor: see docs/frameworks.md.",
    "overwritten_agent": "Give each model call its own span. For LiteLLM, set USE_OTEL_LITELLM_REQUEST_SPAN=true.",
    "remote_agent_spans": "Propagate traceparent to that agent, and export its spans to the same sidecar.",
    "remote_tool_spans": "If you run that server, give it a tracer provider that exports to the same sidecar.",
    "parent_spans": "Export the spans of every service in the trace to the same sidecar, with no sampling before it.",
    "language": "Add the evaluator llm_judge or trained_classifier.",
}
_PRODUCER_INDEPENDENT_GAPS = ("remote_agent_spans", "remote_tool_spans", "parent_spans", "language")


def _map_content_facts(remediation: str) -> dict[Gap, str]:
    return {"tool_arguments": remediation, "tool_results": remediation, "model_output": remediation}


def _build_openinference_library(title: str, suffix: str = "", **remediations: str) -> Library:
    content_remediations: dict[Gap, str] = {
        "tool_arguments": f"Set OPENINFERENCE_HIDE_INPUTS=false{suffix}.",
        "tool_results": f"Set OPENINFERENCE_HIDE_OUTPUTS=false{suffix}.",
        "model_output": "Set OPENINFERENCE_HIDE_OUTPUTS=false, OPENINFERENCE_HIDE_OUTPUT_MESSAGES=false and "
        f"OPENINFERENCE_HIDE_OUTPUT_TEXT=false{suffix}.",
    }
    return Library(
        title,
        _OPENINFERENCE,
        content_remediations | {fact: remediations[fact] for fact in _DEFAULT_REMEDIATIONS if fact in remediations},
    )


_SPAN_ONLY = _map_content_facts(f"Set {_CAPTURE_VARIABLE}=SPAN_ONLY.")
_TRACELOOP = _map_content_facts("Set TRACELOOP_TRACE_CONTENT=true.")
_LANGCHAIN_TOKENS = "Pass stream_usage=True to ChatOpenAI."
_VERCEL: dict[Gap, str] = {
    "tool_arguments": "Pass telemetry: { recordInputs: true }.",
    "tool_results": "Pass telemetry: { recordOutputs: true }.",
    "model_output": "Pass telemetry: { recordOutputs: true }.",
}

_CODEX_LOGS = "In config.toml, point [otel] exporter at this sidecar's /v1/logs."
_GEMINI_CONTENT = 'In settings.json, set "telemetry": {"traces": true}.'
_GEMINI_TRACES = "No setting helps: with --prompt, each model call and each batch of tool calls is a separate trace."

_LIBRARIES: dict[str, Library] = {
    # Keys are dotted prefixes of the scope name. The longest match applies.
    "com.anthropic.claude_code": Library(
        "Claude Code",
        _GENAI,
        {
            "tool_arguments": "Set OTEL_LOG_TOOL_DETAILS=1 and OTEL_LOGS_EXPORTER=otlp.",
            "tool_results": "Set OTEL_LOG_TOOL_CONTENT=1.",
            "model_output": "Set OTEL_LOG_ASSISTANT_RESPONSES=1 and OTEL_LOGS_EXPORTER=otlp.",
            "finish_reasons": "Upgrade Claude Code.",
        },
        is_program=True,
    ),
    "codex": Library("Codex", "Codex", {"tool_arguments": _CODEX_LOGS, "tool_results": _CODEX_LOGS}, is_program=True),
    "gemini-cli": Library(
        "Gemini CLI",
        _GENAI,
        {**_map_content_facts(_GEMINI_CONTENT), "tokens": _GEMINI_CONTENT, "model_spans": _GEMINI_TRACES},
        is_program=True,
    ),
    "github.copilot": Library(
        "GitHub Copilot",
        _GENAI,
        _map_content_facts(f"Set {_CAPTURE_VARIABLE}=true, or COPILOT_OTEL_CAPTURE_CONTENT=true in an editor."),
        is_program=True,
    ),
    "litellm": Library("LiteLLM", _GENAI, {"model_output": "Remove turn_off_message_logging from litellm_settings."}),
    "mcp-python-sdk": Library("MCP SDK", "MCP", {}),
    "dbos-tracer": Library("DBOS", "Durable workflow", {}),
    "genkit-tracer": Library("Genkit", "Genkit", {}),
    "mlflow": Library(
        "MLflow Tracing", "MLflow", {"model_spans": "Call your client's autolog(), such as mlflow.openai.autolog()."}
    ),
    "openlit": Library("OpenLIT", _GENAI, _map_content_facts("Call openlit.init(capture_message_content=True).")),
    "org.springframework.boot": Library(
        "Spring AI",
        _GENAI,
        {
            **_map_content_facts("Set spring.ai.tools.observations.include-content=true."),
            "model_output": "Add an ObservationFilter that sets gen_ai.completion: Spring AI only logs replies.",
        },
    ),
    "openinference.instrumentation.claude_agent_sdk": _build_openinference_library(
        "Claude Agent SDK",
        model_spans="Export Claude Code's own spans: set CLAUDE_CODE_ENABLE_TELEMETRY=1, "
        "CLAUDE_CODE_ENHANCED_TELEMETRY_BETA=1 and OTEL_TRACES_EXPORTER=otlp.",
    ),
    "pydantic-ai": Library(
        "Pydantic AI",
        _GENAI,
        _map_content_facts("Call Agent.instrument_all(InstrumentationSettings(include_content=True))."),
    ),
    "gcp.vertex.agent": Library(
        "Google ADK",
        _GENAI,
        _map_content_facts(
            f"Set {_CAPTURE_VARIABLE}=SPAN_ONLY. "
            "With telemetry schema 1, set ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS=true instead."
        ),
    ),
    "strands": Library(
        "Strands Agents",
        _GENAI,
        _map_content_facts("Take gen_ai_unredacted_attributes out of OTEL_SEMCONV_STABILITY_OPT_IN."),
    ),
    "agent_framework": Library(
        "Microsoft Agent Framework", _GENAI, _map_content_facts("Set ENABLE_SENSITIVE_DATA=true.")
    ),
    "autogen-core": Library(
        "AutoGen",
        _GENAI,
        dict.fromkeys(
            ("model_spans", "tool_arguments", "tool_results"),
            "Add openinference-instrumentation-autogen-agentchat.",
        ),
    ),
    "com.anthropic.sdk": Library(
        "Anthropic SDK", _GENAI, {"model_output": "Set ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE=content."}
    ),
    "gen_ai": Library("Vercel AI SDK", _GENAI, _VERCEL),
    "ai": Library("Vercel AI SDK", "Vercel AI", _VERCEL),
    "langfuse-sdk": Library(
        "Langfuse SDK",
        "Langfuse",
        {
            **_map_content_facts("Set LANGFUSE_OBSERVE_DECORATOR_IO_CAPTURE_ENABLED=true."),
            "finish_reasons": "No setting adds them: Langfuse records a finish reason only for a streamed reply.",
        },
    ),
    "opentelemetry.instrumentation.openai_v2": Library(
        "OpenAI client",
        _GENAI,
        _map_content_facts(
            f"Set OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental and {_CAPTURE_VARIABLE}=SPAN_ONLY."
        ),
    ),
    "opentelemetry.util.genai": Library("OpenTelemetry's instrumentation", _GENAI, _SPAN_ONLY),
    "opentelemetry.instrumentation.genai": Library("OpenTelemetry's instrumentation", _GENAI, _SPAN_ONLY),
    "opentelemetry.instrumentation.langchain": Library(
        "LangChain", "OpenLLMetry", {**_TRACELOOP, "tokens": _LANGCHAIN_TOKENS}
    ),
    "traceloop.tracer": Library("Traceloop SDK", "OpenLLMetry", _TRACELOOP),
    "opentelemetry.instrumentation.openai": Library("OpenAI client", "OpenLLMetry", _TRACELOOP),
    "langsmith": Library(
        "LangChain",
        "LangSmith",
        {
            **_map_content_facts("Set LANGSMITH_HIDE_INPUTS=false and LANGSMITH_HIDE_OUTPUTS=false."),
            "tokens": _LANGCHAIN_TOKENS,
        },
    ),
    "semantic_kernel": Library(
        "Semantic Kernel",
        _GENAI,
        {
            **_map_content_facts(f"Set {_SEMANTIC_KERNEL_VARIABLE}=true."),
            "model_spans": f"Set {_SEMANTIC_KERNEL_VARIABLE}=true.",
            "model_output": f"Set {_SEMANTIC_KERNEL_VARIABLE}=true, "
            "and export the semantic_kernel logger's INFO records here.",
        },
    ),
    "openinference.instrumentation": _build_openinference_library("OpenInference's instrumentation"),
    "openinference.instrumentation.openai": _build_openinference_library("OpenAI client"),
    "openinference.instrumentation.langchain": _build_openinference_library("LangChain", tokens=_LANGCHAIN_TOKENS),
    "openinference.instrumentation.llama_index": _build_openinference_library("LlamaIndex"),
    "openinference.instrumentation.agno": _build_openinference_library("Agno"),
    "openinference.instrumentation.crewai": _build_openinference_library("CrewAI"),
    "openinference.instrumentation.haystack": _build_openinference_library(
        "Haystack",
        tool_spans="Install opentelemetry-haystack, and call "
        "haystack.tracing.enable_tracing(OpenTelemetryTracer(trace.get_tracer('haystack'))).",
    ),
    "haystack": Library(
        "Haystack",
        "Haystack",
        {
            **_map_content_facts("Set HAYSTACK_CONTENT_TRACING_ENABLED=true."),
            "model_spans": "Add openinference-instrumentation-haystack.",
        },
    ),
    "openinference.instrumentation.autogen_agentchat": _build_openinference_library("AutoGen"),
    "openinference.instrumentation.openai_agents": _build_openinference_library(
        "OpenAI Agents SDK",
        ", and OPENAI_AGENTS_TRACE_INCLUDE_SENSITIVE_DATA=true",
        tokens="Pass ModelSettings(include_usage=True).",
    ),
    "openinference.instrumentation.smolagents": _build_openinference_library(
        "smolagents", root="No setting helps: the instrumentation never ends the agent's span when a run raises."
    ),
}


def find_library(scope: str) -> Library | None:
    # The scope of Codex is the name of its executable or client, such as `codex_exec`.
    scope = "codex" if scope.startswith("codex") else scope
    while scope and scope not in _LIBRARIES:
        # A top-level name is too general to be a prefix: `ai` is the Vercel AI SDK, but `ai.koog` is not.
        if (scope := scope.rpartition(".")[0]) in ("ai", "gen_ai"):
            return None
    return _LIBRARIES.get(scope)


def get_remediation(gap: Gap, scope: str) -> str:
    library = find_library(scope)
    if library and gap in library.remediations:
        return library.remediations[gap]
    if library and library.is_program and gap not in _PRODUCER_INDEPENDENT_GAPS:
        return f"No setting of {library.title} changes this."
    return _DEFAULT_REMEDIATIONS[gap]
