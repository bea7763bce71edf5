"""Programs from npm. Each set-up returns a function that runs the program once, with vendor telemetry off.

A coding agent is recorded twice. `NAME` reads a file with a built-in tool, and exports all the content that it can.
`NAME_mcp` calls an MCP server, and has only the settings that enable tracing. It also needs `mcp` from PyPI.
"""

import json
import os
import sys
from functools import partial
from pathlib import Path

from child_processes import (
    RECORDER_DIRECTORY,
    WORKING_DIRECTORY,
    get_otlp_endpoint,
    get_server_url,
    run_program,
    write_home_file,
)
from scenarios import QUESTION, scenario_state

SYSTEM_PROMPT = "You work at a shop."
"""Replaces the vendor's prompt, which would otherwise be in the recording."""


def _configure_tool(use_mcp):
    """Return the MCP servers to configure."""
    if use_mcp:
        arguments = [str(RECORDER_DIRECTORY / "mcp_server.py"), get_server_url()]
        return {"shop": {"command": sys.executable, "args": arguments}}
    scenario_state.order_file = WORKING_DIRECTORY / "order-A1.txt"
    return {}


def configure_claude_code(use_mcp=False):
    """npm: @anthropic-ai/claude-code"""
    variables = {
        "ANTHROPIC_BASE_URL": get_server_url(),
        "ANTHROPIC_API_KEY": "none",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_AUTOUPDATER": "1",
        "DISABLE_ERROR_REPORTING": "1",
        "DISABLE_TELEMETRY": "1",
        "ENABLE_TOOL_SEARCH": "false",
        "CLAUDE_CODE_ENABLE_TELEMETRY": "1",
        "CLAUDE_CODE_ENHANCED_TELEMETRY_BETA": "1",
        "OTEL_TRACES_EXPORTER": "otlp",
        "OTEL_LOGS_EXPORTER": "otlp",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
        "OTEL_EXPORTER_OTLP_ENDPOINT": get_otlp_endpoint(),
    }
    if not use_mcp:
        content_types = ("USER_PROMPTS", "ASSISTANT_RESPONSES", "TOOL_DETAILS", "TOOL_CONTENT")
        variables |= {f"OTEL_LOG_{content_type}": "1" for content_type in content_types}
    command = [
        *("claude", "--print", QUESTION, "--model", "claude-sonnet-4-5", "--system-prompt", SYSTEM_PROMPT),
        *("--strict-mcp-config", "--mcp-config", json.dumps({"mcpServers": _configure_tool(use_mcp)})),
        *("--tools", "Read", "--allowedTools", "mcp__shop__lookup_order"),
    ]
    return partial(run_program, command, variables)


def configure_codex(use_mcp=False):
    """npm: @openai/codex"""
    config = f"""
        model = "gpt-5"
        model_provider = "scripted"
        model_instructions_file = "{write_home_file("prompt.md", SYSTEM_PROMPT)}"
        check_for_update_on_startup = false
        web_search = "disabled"
        analytics.enabled = false
        feedback.enabled = false
        features = {{ plugins = false, apps = false, shell_snapshot = false }}
        model_providers.scripted = {{ name = "scripted", base_url = "{get_server_url()}", env_key = "OPENAI_API_KEY" }}

        [otel]
        log_user_prompt = {json.dumps(not use_mcp)}
        metrics_exporter = "none"
        exporter.otlp-http = {{ endpoint = "{get_otlp_endpoint()}/v1/logs", protocol = "binary" }}
        trace_exporter.otlp-http = {{ endpoint = "{get_otlp_endpoint()}/v1/traces", protocol = "binary" }}
    """
    for name, server in _configure_tool(use_mcp).items():
        config += f"""
            [mcp_servers.{name}]
            command = {json.dumps(server["command"])}
            args = {json.dumps(server["args"])}
            required = true
            startup_timeout_sec = 120
        """
    write_home_file(".codex/config.toml", config)
    return partial(run_program, ["codex", "exec", "--skip-git-repo-check", QUESTION], {"OPENAI_API_KEY": "none"})


def configure_gemini_cli(use_mcp=False):
    """npm: @google/gemini-cli"""
    telemetry = {"enabled": True, "target": "local", "otlpProtocol": "http", "otlpEndpoint": get_otlp_endpoint()}
    settings = {
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "telemetry": telemetry | {"traces": not use_mcp},
        "tools": {"useRipgrep": False, "core": ["read_file"]} if not use_mcp else {"useRipgrep": False},
        "mcpServers": {name: server | {"trust": True} for name, server in _configure_tool(use_mcp).items()},
    }
    write_home_file(".gemini/settings.json", json.dumps(settings))
    variables = {
        "GEMINI_API_KEY": "none",
        "GOOGLE_GEMINI_BASE_URL": get_server_url(),
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
        "GEMINI_CLI_NO_RELAUNCH": "true",
        "GEMINI_SYSTEM_MD": write_home_file("prompt.md", SYSTEM_PROMPT),
        # Resource detection must not query a cloud metadata server.
        "METADATA_SERVER_DETECTION": "none",
    }
    return partial(run_program, ["gemini", "--model", "gemini-2.5-pro", "--prompt", QUESTION], variables)


def configure_genkit(tool_error_mode):
    """npm: genkit, @genkit-ai/compat-oai, and the SDK version that Genkit requires:
    @opentelemetry/exporter-trace-otlp-http@0.52, @opentelemetry/sdk-trace-base@1.25
    """
    variables = {
        "NODE_PATH": next(str(Path(path).parent) for path in os.get_exec_path() if path.endswith("node_modules/.bin")),
        "OTEL_EXPORTER_OTLP_ENDPOINT": get_otlp_endpoint(),
        "METADATA_SERVER_DETECTION": "none",
    }
    command = ["node", str(RECORDER_DIRECTORY / "genkit_agent.cjs"), get_server_url(), QUESTION, tool_error_mode]
    return partial(run_program, command, variables)


NODE_SETUPS = {
    # Name: the set-up, and its scenarios beyond PRODUCER_SCENARIOS.
    "claude_code": (configure_claude_code, ["model_retry"]),
    "claude_code_mcp": (partial(configure_claude_code, use_mcp=True), []),
    # After a model error, `codex exec` exits without flushing its exporters.
    "codex": (configure_codex, []),
    "codex_mcp": (partial(configure_codex, use_mcp=True), []),
    "gemini_cli": (configure_gemini_cli, ["model_retry"]),
    "gemini_cli_mcp": (partial(configure_gemini_cli, use_mcp=True), []),
    "genkit": (partial(configure_genkit, "return"), ["model_429"]),
    "genkit_throwing": (partial(configure_genkit, "throw"), []),
}
