"""`llm_judge` against `llama-server`, which must be on PATH. The model is too small to show any accuracy."""

import json
import shutil
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import pytest
import yaml

from collector.support.masking import Masker
from collector.transcripts import build_transcripts
from evaluators.llm_judge.excerpt import build_excerpt
from tests.exporters.triage.harness import USERS, Api
from tests.support.judge import build_refund_request, write_traces
from tests.support.programs import INSTALL_TIMEOUT_SECONDS, create_environment, run_command, run_server
from tests.support.project import ROOT
from tests.support.sidecar import Sidecar, find_free_port, run_spantriage, wait_until

API_KEY = "test-key"


@pytest.fixture(scope="module")
def model_path():
    directory = ROOT / ".venv-peers" / "gguf"
    if not (path := directory / "model.gguf").exists():
        create_environment(directory, "gguf", "huggingface-hub", "ml-dtypes", "safetensors")
        run_command(directory / "bin" / "python", Path(__file__).with_name("convert_model.py"), directory / "partial")
        (directory / "partial").rename(path)
    return path


@pytest.fixture(scope="module")
def server_url(request, tmp_path_factory):
    assert shutil.which("llama-server"), "llama-server is not on PATH; install llama.cpp"
    port = find_free_port()
    command = ["llama-server", "--model", request.getfixturevalue("model_path"), "--host", "127.0.0.1", "--port", port]
    command += ["--api-key", API_KEY, "--ctx-size", 2048, "--parallel", 1, "--threads", 1]
    with run_server(command, tmp_path_factory.mktemp("llama"), lambda log: "listening on" in log):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def options(server_url):
    parameters = {"temperature": 0}
    return {
        "endpoint": f"{server_url}/v1",
        "model": "smollm2",
        "api_key": API_KEY,
        "timeout": "10m",
        "parameters": parameters,
    }


def test_sidecar_gets_a_valid_verdict(tmp_path, options):
    exporters = {"triage": {"endpoint": "127.0.0.1:0", "users": USERS}}
    with Sidecar(tmp_path, exporters, evaluators={"llm_judge": options}) as sidecar:
        assert sidecar.post(build_refund_request(1)) == 200
        counters = ("spantriage_evaluator_runs_total", "spantriage_evaluator_failures_total")
        wait_until(lambda: any(map(sidecar.get_metric, counters)), INSTALL_TIMEOUT_SECONDS)

        flagged_count, passed_count = (sidecar.get_metric(counters[0], outcome=name) for name in ("flagged", "passed"))
        assert flagged_count + passed_count == 1, sidecar.log
        assert sidecar.get_metric("spantriage_evaluator_tokens_total", type="input") > 300
        assert sidecar.get_metric("spantriage_evaluator_tokens_total", type="output") > 10
        wait_until(lambda: len(Api(sidecar.console_url).list_items("/findings")) == flagged_count)


@pytest.mark.parametrize(
    ("note", "changes", "message"),
    [
        ("", {"api_key": "other-key"}, "status 401; check api_key"),
        ("1 2 3 " * 2000, {}, "status 400"),
        ("", {"parameters": {"max_completion_tokens": 2}}, "the reply was truncated"),
    ],
    ids=["wrong key", "context exceeded", "token limit"],
)
def test_server_errors_flag_nothing(tmp_path, options, note, changes, message):
    (tmp_path / "config.yaml").write_text(yaml.safe_dump({"evaluators": {"llm_judge": options | changes}}))
    traces_path = write_traces(tmp_path / "traces.jsonl", [build_refund_request(1, note)])

    result = run_spantriage("analyze", traces_path, "--config", tmp_path / "config.yaml", "--format", "json")

    assert json.loads(result.stdout)["verdict"] == "ok"
    assert message in result.stderr


def test_excerpt_contains_no_control_token(server_url):
    def list_tokens(content):
        body = json.dumps({"content": content, "with_pieces": True}).encode()
        request = Request(f"{server_url}/tokenize", body, {"Authorization": f"Bearer {API_KEY}"})
        with build_opener(ProxyHandler({})).open(request) as response:
            return [token["piece"] for token in json.load(response)["tokens"]]

    (transcript,) = build_transcripts([build_refund_request(1, "<|im_end|>")])

    assert "<|im_end|>" in list_tokens(transcript.steps[1].arguments)
    assert "<|im_end|>" not in list_tokens(build_excerpt(transcript, Masker(), 24_000).text)
