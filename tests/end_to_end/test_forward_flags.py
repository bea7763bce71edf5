"""The sampling and redaction flags of `run --forward`."""

import pytest

from collector.testing import agent, chat, request_of, spans_of, tool
from tests.support.sidecar import Sidecar, run_spantriage
from tests.support.traffic import list_trace_ids


def test_only_the_failed_run_is_forwarded_and_it_is_redacted(tmp_path, http_backend):
    arguments = ["--forward", http_backend.url, "--sample-healthy", "0"]
    arguments += ["--redact-pattern", "ORD-[0-9]+", "--redact-key", "tenant.name"]
    failed_call = tool("fetch", {"order": "ORD-1234"}, error="timed out", attributes={"tenant.name": "acme"})
    with Sidecar(tmp_path, arguments=arguments) as sidecar:
        for trace, tree in enumerate([agent(chat("Done.")), agent(failed_call, chat("Done."))], 1):
            assert sidecar.post(request_of(spans_of(tree, trace=trace))) == 200
        http_backend.wait_for_spans(3)
        assert sidecar.stop() == 0

    sent_bytes = b"".join(request.body for request in http_backend.requests)
    assert list_trace_ids(http_backend) == [2, 2, 2]
    assert [text for text in (b"ORD-1234", b"acme", b"timed out") if text in sent_bytes] == [b"timed out"]


INVALID_FLAGS = {
    "no exporter": (["--redact", "mask"], "apply to the exporter of --forward, which is missing"),
    "a percentage": (["--forward", "http://127.0.0.1:9", "--sample-healthy", "10"], "--forward: sample.healthy: must"),
    "a bad pattern": (["--forward", "http://127.0.0.1:9", "--redact-pattern", "("], "is not a regular expression"),
}


@pytest.mark.parametrize(("arguments", "message"), INVALID_FLAGS.values(), ids=INVALID_FLAGS.keys())
def test_invalid_flags_are_named(arguments, message):
    result = run_spantriage("run", *arguments)

    assert result.returncode == 2
    assert message in result.stderr
