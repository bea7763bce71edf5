"""Each example, started as its docstring says, against a running sidecar."""

import os

import pytest

from collector.testing import attributes_of
from tests.support.backends import HttpBackend
from tests.support.programs import run_uv
from tests.support.project import ROOT
from tests.support.sidecar import TIMEOUT_SECONDS, Sidecar, run_spantriage, wait_until

FRAMEWORK_NAMES = {"pydantic_ai": "Pydantic AI", "langgraph": "LangChain", "openai_agents": "OpenAI Agents SDK"}


@pytest.mark.parametrize("example", FRAMEWORK_NAMES)
def test_example(example, tmp_path):
    with HttpBackend() as backend, Sidecar(tmp_path, {"otlp_http": {"endpoint": backend.url}}) as sidecar:
        command = [
            "run",
            "--isolated",
            "--python=3.15",
            "--no-project",
            "--with-requirements",
            "requirements.txt",
            "agent.py",
        ]
        variables = os.environ | {"OTEL_EXPORTER_OTLP_ENDPOINT": sidecar.http_url}
        answers = run_uv(*command, cwd=ROOT / "examples" / example, env=variables)

        def list_run_attributes():
            spans = sorted(backend.list_spans(), key=lambda span: span.start_time_unix_nano)
            return [attributes_of(span, "triage.run.") for span in spans if not span.parent_span_id]

        backend.wait_for(lambda: len(list_run_attributes()) == 3, TIMEOUT_SECONDS)
        wait_until(lambda: sidecar.get_metric("spantriage_runs_total", agent="support") == 3)
        advice = run_spantriage("doctor", "--endpoint", sidecar.telemetry_endpoint).stdout

    assert len(answers.splitlines()) == 3
    assert [(run["verdict"], run["retry_count"], sorted(run["findings"])) for run in list_run_attributes()] == [
        ("recovered", 1, ["faulty_tool"]),
        ("unrecovered", 0, ["faulty_tool", "silent_failure"]),
        ("suspect", 0, ["stuck_loop"]),
    ]
    assert f"from {FRAMEWORK_NAMES[example]}" in advice
    assert "Nothing is missing" in advice
