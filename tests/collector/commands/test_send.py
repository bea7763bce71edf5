import pytest

from collector.otlp.json_codec import encode_json_request
from collector.testing import request_of, spans_of
from tests.support.backends import GrpcBackend, HttpBackend, Reply
from tests.support.sample_runs import RUNS
from tests.support.sidecar import run_spantriage

SPANS = spans_of(RUNS["recovered"])


@pytest.fixture
def trace_file(tmp_path):
    path = tmp_path / "traces.jsonl"
    path.write_bytes(b"".join(encode_json_request("traces", request_of([span])) + b"\n" for span in SPANS))
    return path


@pytest.mark.parametrize(("backend_class", "scheme"), [(GrpcBackend, "grpc"), (HttpBackend, "http")])
def test_files_arrive_unchanged_and_in_order(trace_file, backend_class, scheme):
    with backend_class() as backend:
        url = f"{scheme}://127.0.0.1:{backend.port}"
        result = run_spantriage("send", trace_file, "--endpoint", url, "--header", "x-team=a=b")

        assert (result.returncode, result.stderr) == (0, "sent 5 items\n")
        assert backend.wait_for_spans(5) == SPANS
        assert backend.requests[0].headers["x-team"] == "a=b"


def test_rejection_is_reported_without_the_token(trace_file):
    with HttpBackend() as backend:
        backend.always = Reply(401, "hunter2-secret is wrong")
        url = f"http://127.0.0.1:{backend.port}"
        result = run_spantriage("send", trace_file, "--endpoint", url, "--header", "authorization=hunter2-secret")

    assert result.returncode == 2
    assert "401" in result.stderr
    assert "any later input was not sent" in result.stderr
    assert "hunter2" not in result.stderr


def test_malformed_line_is_reported_and_other_lines_are_sent(trace_file):
    trace_file.write_bytes(b"{oops\n" + trace_file.read_bytes())
    with HttpBackend() as backend:
        result = run_spantriage("send", trace_file, "--endpoint", f"http://127.0.0.1:{backend.port}")

        assert result.returncode == 2
        assert "line 1" in result.stderr
        assert backend.wait_for_spans(5) == SPANS
