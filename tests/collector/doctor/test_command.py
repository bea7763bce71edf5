import re

import pytest

from collector.cli import main
from collector.testing import agent, chat, request_of, spans_of, step
from tests.support.backends import HttpBackend
from tests.support.recordings import load_recordings
from tests.support.sidecar import Sidecar, find_free_port, run_spantriage, wait_until

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
CONTENT = ["tool arguments", "tool results", "model output"]

SETUPS = {
    # The convention, the missing facts, and part of the remediation.
    "pydantic_ai": ("OpenTelemetry GenAI, from Pydantic AI", [], None),
    "pydantic_ai_no_content": ("OpenTelemetry GenAI, from Pydantic AI", CONTENT, "include_content=True"),
    "langgraph_openinference": ("OpenInference, from LangChain", [], None),
    "langgraph_openinference_hidden": ("OpenInference, from LangChain", CONTENT, "OPENINFERENCE_HIDE_INPUTS=false"),
    "langgraph_openllmetry": ("OpenLLMetry, from LangChain", [], None),
    "openai_agents_openinference": ("from OpenAI Agents SDK", ["finish reasons"], "instrumentation-openai."),
    "openai_agents_openinference_doubled": ("OpenInference, from OpenAI client", [], None),
    "google_adk": ("from Google ADK", [], None),
    "google_adk_default": ("from Google ADK", CONTENT, f"{CAPTURE}=SPAN_ONLY"),
    "openai_v2_default": ("OpenTelemetry GenAI (app.agent)", CONTENT, f"gen_ai_latest_experimental and {CAPTURE}"),
    "anthropic_sdk": ("from Anthropic SDK", ["model output"], "ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE=content"),
    "langfuse": ("Langfuse, from Langfuse SDK", ["finish reasons"], "No setting adds them"),
    "smolagents_openinference": ("OpenInference, from smolagents", ["root span"], "never ends the agent's span"),
    "strands": ("from Strands Agents", [], None),
    "vercel_ai": ("OpenTelemetry GenAI, from Vercel AI SDK", [], None),
    "vercel_ai_legacy": ("Vercel AI, from Vercel AI SDK", [], None),
}


@pytest.fixture
def run_doctor(tmp_path, capsys):
    def run_on_payloads(*payloads):
        path = tmp_path / "spans.pb"
        path.write_bytes(b"".join(payloads))
        assert main(["doctor", str(path)]) == 0
        return capsys.readouterr().out

    return run_on_payloads


@pytest.mark.parametrize("setup", SETUPS)
def test_recorded_setups(setup, run_doctor):
    convention, missing, remediation = SETUPS[setup]
    recordings = [recording for name, recording in load_recordings().items() if name.startswith(f"{setup}/")]

    output = run_doctor(*(payload for recording in recordings for payload in recording.decode_payloads()))

    assert convention in output
    assert re.findall(r"No ([a-z ]+) in \d+ of .*\n    Blind", output) == missing
    assert remediation in output if remediation else "Fix:" not in output


def test_each_service_has_its_own_section(run_doctor):
    shop = request_of(spans_of(agent(chat("Done.", finish="stop"))), "shop")
    web = request_of(spans_of(step("GET /"), trace=2), "web")

    output = run_doctor(web, shop)

    assert output.startswith("shop: 1 run\n  Dialect: OpenTelemetry GenAI (unnamed scope)\n\n  No token counts in 1 of")
    assert "Blind: context_degradation (growth)" in output
    assert "web: 0 runs\n  Dialect: none recognised (unnamed scope)\n  No run was seen." in output


def test_control_characters_in_service_names_are_escaped(run_doctor):
    assert run_doctor(request_of(spans_of(step("GET /")), "a\x1b[2J\nb")).startswith("a\\x1b[2J\\nb: 0 runs")


def test_malformed_file_is_reported_and_other_files_are_analyzed(tmp_path, capsys):
    (tmp_path / "a.pb").write_bytes(request_of(spans_of(agent(chat("Done.")))))
    (tmp_path / "b.jsonl").write_text('{"resourceSpans": [')

    assert main(["doctor", str(tmp_path / "a.pb"), str(tmp_path / "b.jsonl")]) == 2

    output = capsys.readouterr()
    assert "shop: 1 run" in output.out
    assert "b.jsonl" in output.err


def test_sidecar_report_equals_the_file_report(tmp_path, run_doctor):
    payloads = [
        *load_recordings()["google_adk_default/healthy"].decode_payloads(),
        request_of(spans_of(step("GET /")), "web"),
    ]
    with Sidecar(tmp_path) as sidecar:
        assert "has had no spans" in run_spantriage("doctor", "--endpoint", sidecar.telemetry_endpoint).stdout
        for payload in payloads:
            assert sidecar.post(payload) == 200
        wait_until(lambda: sidecar.get_metric("spantriage_runs_total"))

        result = run_spantriage("doctor", "--config", tmp_path / "config.yaml")

    assert (result.returncode, result.stdout) == (0, run_doctor(*payloads))
    assert f"{CAPTURE}=SPAN_ONLY" in result.stdout


def test_invalid_endpoints_are_reported(capsys):
    with HttpBackend() as backend:
        expected_errors = {
            f"127.0.0.1:{backend.port}": "is not a sidecar's telemetry address",
            f"127.0.0.1:{find_free_port()}": "no sidecar answers",
            backend.url: "must be HOST:PORT",
        }
        for endpoint, message in expected_errors.items():
            assert main(["doctor", "--endpoint", endpoint]) == 2
            assert message in capsys.readouterr().err


@pytest.mark.parametrize(("key", "is_reported"), [("acme.prompt_tokens", True), ("acme.row_count", False)])
def test_unrecognized_spans_without_a_run(run_doctor, key, is_reported):
    report = run_doctor(request_of(spans_of(step("ask", attributes={key: 10}))))

    assert ("Unrecognised spans that look like model or tool calls" in report) == is_reported
