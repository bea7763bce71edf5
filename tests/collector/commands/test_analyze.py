import gzip
import json
import os
import subprocess

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from collector.otlp.json_codec import decode_json_request, encode_json_request
from collector.testing import Timeline, agent, attributes_of, chat, request_of, spans_of, step, tool
from tests.support.sample_runs import RUNS
from tests.support.sidecar import COMMAND, run_spantriage


def encode_json_line(spans):
    return encode_json_request("traces", request_of(spans)).decode() + "\n"


@pytest.fixture
def trace_file(tmp_path):
    path = tmp_path / "traces.jsonl"
    path.write_text("".join(encode_json_line(spans_of(tree, trace=n)) for n, tree in enumerate(RUNS.values(), 1)))
    return path


def parse_verdicts(result):
    return [json.loads(line)["verdict"] for line in result.stdout.splitlines()]


def test_text_has_a_row_per_run_and_a_tree_per_run_with_errors(trace_file):
    result = run_spantriage("analyze", trace_file)

    assert (result.returncode, result.stderr) == (0, "")
    assert [line.split()[0] for line in result.stdout.splitlines()[:4]] == ["VERDICT", *RUNS]
    assert result.stdout.count("invoke_agent support") == 2
    assert "attempt 2/3  ✗ timeout: timed out" in result.stdout
    assert result.stdout.endswith("3 runs: 1 ok, 1 recovered, 1 unrecovered (1 with status failed)\n")


def test_text_counts_the_answers_in_an_unsupported_language():
    answers = ["К сожалению, мне не удалось получить счёт.", "청구서를 가져올 수 없습니다.", "The invoice is attached."]
    lines = [encode_json_line(spans_of(agent(chat(answer)), trace=trace)) for trace, answer in enumerate(answers, 1)]

    output = run_spantriage("analyze", "-", stdin="".join(lines)).stdout

    assert output.endswith("3 runs: 3 ok\nAnswers not checked because their language is unsupported: 2\n")


def test_trace_is_joined_across_file_formats_in_a_directory(tmp_path):
    first, second, *rest = spans_of(RUNS["recovered"])
    (tmp_path / "deeper").mkdir()
    (tmp_path / "a.json").write_text(encode_json_line(rest))
    (tmp_path / "b.pb").write_bytes(request_of([second]))
    (tmp_path / "deeper" / "c.jsonl.gz").write_bytes(gzip.compress(encode_json_line([first]).encode()))

    (line,) = run_spantriage("analyze", tmp_path, "--format", "json").stdout.splitlines()

    assert json.loads(line)["retries"][0]["attempts"] == 3


def test_standard_input(trace_file):
    assert parse_verdicts(run_spantriage("analyze", "-", "--format", "json", stdin=trace_file.read_text())) == [*RUNS]


def test_otlp_output_equals_the_sidecar_output(trace_file):
    lines = run_spantriage("analyze", trace_file, "--format", "otlp").stdout.splitlines()
    timeline = Timeline()
    for line in trace_file.read_bytes().splitlines():
        timeline.send(decode_json_request("traces", line))

    def index_attributes(spans):
        return {(span.trace_id, span.span_id): attributes_of(span, "") for span in spans}

    output = ExportTraceServiceRequest.FromString(
        b"".join(decode_json_request("traces", line.encode()) for line in lines)
    )
    spans = [span for resource in output.resource_spans for scope in resource.scope_spans for span in scope.spans]
    assert index_attributes(spans) == index_attributes(timeline.finish().spans)


DECLARED_FAILURE = {"triage.declared.status": "failed"}
FAIL_ON_CASES = {
    "a healthy run passes": (RUNS["ok"], "low", 0),
    "a recovered run has a low finding": (RUNS["recovered"], "low", 1),
    "a low finding passes a medium threshold": (RUNS["recovered"], "medium", 0),
    "an unrecovered run is medium": (RUNS["unrecovered"], "medium", 1),
    "a failed run with no finding is high": (agent(chat(error="timed out"), error="timed out"), "high", 1),
    "a suspect run is medium": (agent(chat("", finish="stop")), "medium", 1),
    "a suspect run passes a high threshold": (agent(chat("", finish="stop")), "high", 0),
    "a declared failure is high": (agent(chat("", finish="stop"), attributes=DECLARED_FAILURE), "high", 1),
    "an input with no run": (step("GET /health"), "high", 2),
}


@pytest.mark.parametrize(("tree", "severity", "exit_code"), FAIL_ON_CASES.values(), ids=FAIL_ON_CASES)
def test_fail_on(tree, severity, exit_code):
    assert (
        run_spantriage("analyze", "-", "--fail-on", severity, stdin=encode_json_line(spans_of(tree))).returncode
        == exit_code
    )


def test_input_with_no_run_passes_without_fail_on():
    assert run_spantriage("analyze", "-", stdin=encode_json_line(spans_of(step("GET /health")))).returncode == 0


def test_text_shows_a_declared_status():
    tree = agent(chat("Here it is."), attributes=DECLARED_FAILURE)

    lines = run_spantriage("analyze", "-", stdin=encode_json_line(spans_of(tree))).stdout.splitlines()

    assert (lines[1].split()[:2], lines[-1]) == (["ok", "failed"], "1 run: 1 ok (1 with status failed)")


def test_options_come_from_the_config(trace_file, tmp_path):
    (config := tmp_path / "config.yaml").write_text("processors: {detectors: {faulty_tool: {enabled: false}}}\n")

    assert "faulty_tool" in run_spantriage("analyze", trace_file).stdout
    assert "faulty_tool" not in run_spantriage("analyze", trace_file, "--config", config).stdout


def test_malformed_line_is_reported_and_other_runs_are_analyzed(trace_file):
    first, *rest = trace_file.read_text().splitlines(keepends=True)
    trace_file.write_text("".join([first, '{"resourceSpans": [{"scopeS\n', *rest]))

    result = run_spantriage("analyze", trace_file, "--format", "json")

    assert (result.returncode, parse_verdicts(result)) == (2, [*RUNS])
    assert f"{trace_file}, line 2: not valid JSON" in result.stderr
    assert "Traceback" not in result.stderr


def test_non_otlp_file_is_reported_once_and_other_files_are_analyzed(trace_file, tmp_path):
    (tmp_path / "a.json").write_text("plain text\n" * 500)

    result = run_spantriage("analyze", tmp_path, "--format", "json")

    assert (result.returncode, parse_verdicts(result)) == (2, [*RUNS])
    assert len(result.stderr.splitlines()) == 1


def test_missing_file_is_reported_before_any_output(trace_file, tmp_path):
    result = run_spantriage("analyze", tmp_path / "absent.json", trace_file, "--format", "json")

    assert (result.returncode, result.stdout) == (2, "")
    assert "absent.json" in result.stderr
    assert "Traceback" not in result.stderr


def test_control_characters_in_spans_are_escaped():
    tree = step("job\x1b[2J", tool("a\x1b]0;x\x07", error="bad\x1b[31m\rnews"))

    output = run_spantriage("analyze", "-", stdin=encode_json_line(spans_of(tree))).stdout

    assert "news" in output
    assert not {"\x1b", "\x07", "\r"} & set(output)


def test_corrupt_metrics_file_is_reported(tmp_path):
    (tmp_path / "a.metrics.pb").write_bytes(b"\n\x04\x12\x7f\xff\xff")

    result = run_spantriage("analyze", tmp_path)

    assert result.returncode == 2
    assert "a.metrics.pb" in result.stderr


@pytest.mark.parametrize(("options", "expected_code"), [([], 0), (["--fail-on", "low"], 141)])
def test_closed_output_pipe_fails_only_a_gate(options, expected_code):
    read_end, write_end = os.pipe()
    os.close(read_end)
    with open(write_end, "wb") as output:
        payload = request_of(spans_of(RUNS["recovered"]))
        result = subprocess.run(
            [COMMAND, "analyze", "-", *options], input=payload, stdout=output, stderr=subprocess.PIPE
        )

    assert (result.returncode, result.stderr) == (expected_code, b"")
