"""Backends that are down, slow or reject requests, and disk and memory limits."""

import os
import resource
import subprocess
from contextlib import suppress
from email.utils import formatdate
from itertools import count, pairwise, takewhile
from pathlib import Path

import grpc
import pytest

from collector.testing import agent, chat, request_of, spans_of, tool
from tests.support.backends import SERVICES, GrpcBackend, HttpBackend, Reply
from tests.support.invalid_requests import JSON
from tests.support.scenarios import build_payload
from tests.support.sidecar import COMMAND, Sidecar, build_grpc_exporter_config, wait_until
from tests.support.traffic import (
    FAST_RETRY_OPTIONS,
    build_large_request,
    build_log_request,
    build_looping_run,
    list_trace_ids,
)
from tests.support.wire import parse_spans

MIB = 1 << 20
SMALL_STORAGE = {"storage": {"max_size_mib": 4}}


def fill_storage(sidecar, first_trace_id=1):
    """Send until a request is rejected, and return the acknowledged trace ids."""
    acknowledged = list(
        takewhile(
            lambda trace: sidecar.post(build_large_request(trace)) == 200, range(first_trace_id, first_trace_id + 1000)
        )
    )
    assert len(acknowledged) < 1000
    return acknowledged


def get_journal_bytes(directory):
    total_bytes = 0
    for path in directory.glob("pipelines/*/*.log"):
        with suppress(FileNotFoundError):
            total_bytes += path.stat().st_size
    return total_bytes


def test_large_prompts_arrive_and_only_a_span_over_the_backend_limit_is_saved_as_rejected(tmp_path):
    def build_chat(size):
        return chat("Hi.", attributes={"gen_ai.input.messages": "x" * size})

    sixty_spans = spans_of(agent(*(build_chat(100_000) for _ in range(60)), sent=False))
    twelve_megabytes = spans_of(agent(*(build_chat(100_000) for _ in range(120))), trace=2)
    (oversized_span,) = spans_of(agent(build_chat(5 * MIB), sent=False), trace=3)
    with GrpcBackend(max_bytes=4 * MIB) as grpc_backend, HttpBackend(max_bytes=MIB) as http_backend:
        exporters = {"otlp_grpc": build_grpc_exporter_config(grpc_backend), "otlp_http": {"endpoint": http_backend.url}}
        with Sidecar(tmp_path, exporters) as sidecar:
            for spans in (
                *(sixty_spans[first_trace_id::6] for first_trace_id in range(5)),
                [oversized_span, *sixty_spans[5::6]],
                twelve_megabytes,
            ):
                assert sidecar.post(request_of(spans)) == 200
            for backend in (grpc_backend, http_backend):
                backend.wait_for_spans(181)
                assert sorted(list_trace_ids(backend)) == [1] * 60 + [2] * 121
            wait_until(lambda: sidecar.get_metric("spantriage_exporter_dropped_items_total", reason="too_large") == 2)

    assert [parse_spans(path.read_bytes()) for path in sidecar.storage.glob("rejected/*/*")] == [[oversized_span]] * 2
    assert "spans not delivered (1)" in sidecar.log


def test_throttling_is_obeyed_and_a_400_is_counted_and_not_retried(tmp_path, http_backend, sink):
    dated_reply = Reply(
        503, retry_after=formatdate(1_000_002, usegmt=True), headers={"Date": formatdate(1e6, usegmt=True)}
    )
    for server in (http_backend, sink):
        server.queue_replies(Reply(429, retry_after=2), dated_reply, Reply(), Reply(400))
    webhook = {"endpoint": sink.url, "group_wait": "10ms", **FAST_RETRY_OPTIONS}
    with Sidecar(
        tmp_path, {"otlp_http": {"endpoint": http_backend.url, **FAST_RETRY_OPTIONS}, "webhook": webhook}
    ) as sidecar:
        assert sidecar.post(request_of(build_looping_run()[:-1])) == 200
        for server in (http_backend, sink):
            attempts = server.wait_for_attempts(3)
            assert len({(attempt.body, attempt.headers.get("webhook-id")) for attempt in attempts}) == 1
            assert attempts[1].time - attempts[0].time > 1.9
        assert all(later.time - earlier.time > 1.9 for earlier, later in pairwise(http_backend.attempts))

        assert sidecar.post(request_of(build_looping_run()[-1:])) == 200
        wait_until(lambda: sidecar.get_metric("spantriage_exporter_dropped_items_total", reason="bad_data") == 1)
        wait_until(lambda: sidecar.get_metric("spantriage_webhook_notices_total", outcome="refused") == 1)
        assert sidecar.stop() == 0
    assert (len(http_backend.attempts), len(sink.attempts)) == (4, 4)
    assert "otlp_http: 1 spans were permanently rejected" in sidecar.log


def test_full_storage_rejects_requests_then_drains_and_frees_its_space(tmp_path, backend):
    backend.stop()
    with Sidecar(
        tmp_path, {"otlp_grpc": build_grpc_exporter_config(backend, **FAST_RETRY_OPTIONS)}, service=SMALL_STORAGE
    ) as sidecar:
        acknowledged = fill_storage(sidecar)
        assert 2 * MIB < get_journal_bytes(sidecar.storage) < 4 * MIB
        assert sidecar.post(build_large_request(999)) == 503
        with grpc.insecure_channel(sidecar.grpc_endpoint) as channel, pytest.raises(grpc.RpcError) as error:
            channel.unary_unary(f"/{SERVICES['traces']}/Export")(build_large_request(999))
        assert error.value.code() == grpc.StatusCode.UNAVAILABLE
        assert (sidecar.get("/healthz")[0], sidecar.get("/readyz")[0]) == (200, 200)
        assert sidecar.log.count("export queue full") == 1

        backend.start()
        wait_until(lambda: get_journal_bytes(sidecar.storage) < MIB)
        assert sidecar.post(build_large_request(1000)) == 200
        backend.wait_for_spans(len(acknowledged) + 1)
        assert list_trace_ids(backend) == [*acknowledged, 1000]


def test_a_stalled_webhook_and_second_backend_do_not_block_the_pipeline_and_the_oldest_spans_are_dropped(
    tmp_path, backend, http_backend, sink
):
    sink.always = http_backend.always = Reply(stall=True)
    exporters = {
        "otlp_grpc": build_grpc_exporter_config(backend),
        "otlp_http": {"endpoint": http_backend.url, "required": False, "timeout": "1h", **FAST_RETRY_OPTIONS},
        "webhook": {"endpoint": sink.url, "group_wait": "10ms", "timeout": "1h"},
    }
    with Sidecar(tmp_path, exporters, service=SMALL_STORAGE) as sidecar:
        assert sidecar.post(request_of(build_looping_run(1000))) == 200
        sink.wait_for_attempts(1)
        for trace in range(1, 101):
            assert sidecar.post(build_large_request(trace)) == 200
            backend.wait_for_spans(8 + trace)
        assert "backlog exceeds its share" in sidecar.log

        http_backend.stop()
        http_backend.always = None
        http_backend.start()
        wait_until(lambda: 100 in list_trace_ids(http_backend))
        dropped_count = sidecar.get_metric(
            "spantriage_exporter_dropped_items_total", exporter="otlp_http", reason="shed"
        )
        assert 80 < dropped_count == 108 - len(http_backend.list_spans())


def test_a_failing_logs_backend_leaves_storage_for_traces(tmp_path, backend, http_backend):
    http_backend.always = Reply(503)
    exporters = {"otlp_grpc": build_grpc_exporter_config(backend), "otlp_http": {"endpoint": http_backend.url}}
    pipelines = {"traces": {"exporters": ["otlp_grpc"]}, "logs": {"receivers": ["otlp"], "exporters": ["otlp_http"]}}
    with Sidecar(tmp_path, exporters, service=SMALL_STORAGE | {"pipelines": pipelines}) as sidecar:
        assert [sidecar.post(build_log_request("x" * 100_000), "logs", JSON) for _ in range(30)][-1] == 503
        backend.stop()
        assert len(fill_storage(sidecar)) >= 10


def test_log_records_that_describe_spans_cannot_overfill_the_traces_journal(tmp_path, backend):
    backend.stop()
    logs = build_payload("openai_v2_logs", "healthy", "logs")
    with Sidecar(tmp_path, {"otlp_grpc": build_grpc_exporter_config(backend)}, service=SMALL_STORAGE) as sidecar:
        fill_storage(sidecar)
        assert any(sidecar.post(logs * 20, "logs") == 503 for _ in range(300))
        assert get_journal_bytes(sidecar.storage) < 4 * MIB


def test_a_run_that_stays_open_does_not_pin_the_journal(tmp_path, backend):
    failure, *remaining_spans = spans_of(
        agent(tool("fetch", {}, error="timed out"), tool("fetch", {}, "fine")), trace=1000
    )
    service = SMALL_STORAGE | {"runs": {"max_hold": "1h", "idle": "1h"}}
    with Sidecar(tmp_path, {"otlp_grpc": build_grpc_exporter_config(backend)}, service=service) as sidecar:
        assert sidecar.post(request_of([failure])) == 200
        for trace in range(1, 61):
            assert sidecar.post(build_large_request(trace)) == 200
            backend.wait_for_spans(trace)
        wait_until(lambda: get_journal_bytes(sidecar.storage) < MIB)
        sidecar.kill()
        assert sidecar.start().post(request_of(remaining_spans)) == 200
        wait_until(lambda: list_trace_ids(backend).count(1000) == 3)


def test_over_the_memory_limit_runs_move_to_disk_and_stay_open(tmp_path, backend, sink):
    tree = agent(tool("fetch", {}, error="timed out"), tool("fetch", {}, "fine"), chat("Done."))
    webhook = {"endpoint": sink.url, "group_wait": "10ms", "runs": ["recovered"]}
    service = {"memory_limit_mib": 1, "runs": {"max_hold": "1h", "idle": "1h"}}
    with Sidecar(
        tmp_path, {"otlp_grpc": build_grpc_exporter_config(backend), "webhook": webhook}, service=service
    ) as sidecar:
        for first_trace_id in range(1, 1001, 50):
            assert (
                sidecar.post(
                    request_of(spans_of(tree, trace=trace)[0] for trace in range(first_trace_id, first_trace_id + 50))
                )
                == 200
            )
            assert sidecar.get_metric("spantriage_open_runs_bytes") < MIB
        assert sidecar.get_metric("spantriage_runs_closed_early_total") == 0
        assert sidecar.get_metric("spantriage_open_traces") == sidecar.get_metric("spantriage_held_spans") == 1000

        assert sidecar.post(request_of(spans_of(tree)[1:])) == 200
        (run,) = wait_until(lambda: [run for run in sink.list_entries("runs") if not run["guess"]])
        assert (run["span_count"], run["retry_count"]) == (4, 1)
        assert sidecar.stop() == 0
    assert len(backend.list_spans()) == 1003


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux, to limit another process's file size")
@pytest.mark.parametrize(
    ("limit", "expected_log"), [(1 << 17, "cannot write the journal"), (1 << 21, "cannot use the state store")]
)
def test_while_writes_fail_nothing_is_acknowledged_and_ingestion_resumes_afterwards(
    tmp_path, backend, limit, expected_log
):
    """Journal files stay under the larger limit, so only the checkpoint of the held spans exceeds it."""

    def build_held_request(trace):
        failure = tool("fetch", error="timed out", attributes={"padding": "x" * 100_000})
        return request_of(spans_of(agent(failure, sent=False), trace=trace))

    service = SMALL_STORAGE | {"runs": {"max_hold": "1h"}}
    with Sidecar(tmp_path, {"otlp_grpc": build_grpc_exporter_config(backend)}, service=service) as sidecar:
        resource.prlimit(sidecar.process.pid, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
        acknowledged = list(takewhile(lambda trace: sidecar.post(build_held_request(trace)) == 200, range(1, 200)))
        assert expected_log in sidecar.log

        resource.prlimit(sidecar.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        wait_until(lambda: sidecar.post(build_held_request(1000)) == 200)
        assert sidecar.stop() == 0
    rejected_trace_id = len(acknowledged) + 1
    assert sorted(trace for trace in list_trace_ids(backend) if trace != rejected_trace_id) == [*acknowledged, 1000]
    assert "Traceback" not in sidecar.log


@pytest.fixture
def small_disk(tmp_path):
    """A private file system of 8 MiB. Yields the `Sidecar` options that use it, and its path from this process."""
    (disk := tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=8m none "$0" && echo mounted && exec cat'
    try:
        namespace_process = subprocess.Popen(["unshare", "-rm", "sh", "-c", script, disk], stdin=-1, stdout=-1)
    except FileNotFoundError:
        pytest.skip("needs unshare (util-linux)")
    with namespace_process:
        if not namespace_process.stdout.readline():
            pytest.skip("needs user namespaces, to mount a small file system")
        (command := tmp_path / "inside").write_text(
            f'#!/bin/sh\nexec nsenter -t {namespace_process.pid} -U -m --preserve-credentials "{COMMAND}" "$@"\n'
        )
        command.chmod(0o700)
        service = {"storage": {"directory": str(disk)}, "runs": {"max_hold": "1h"}}
        yield {"executable": command, "service": service}, Path(f"/proc/{namespace_process.pid}/root{disk}")


def fill_disk(disk):
    """Allocate every free block, as another program would."""
    with (disk / "filler").open("ab", buffering=0) as filler, pytest.raises(OSError, match="No space"):
        for _ in count():
            filler.write(os.urandom(4096))


def test_a_full_disk_rejects_requests_loses_nothing_and_needs_no_restart(tmp_path, backend, small_disk):
    backend.stop()
    exporters = {"otlp_grpc": build_grpc_exporter_config(backend, **FAST_RETRY_OPTIONS)}
    with Sidecar(tmp_path, exporters, **small_disk[0]) as sidecar:
        acknowledged = fill_storage(sidecar)
        assert "the disk is full" in sidecar.log

        backend.start()
        wait_until(lambda: sidecar.post(build_large_request(1000)) == 200)
        backend.wait_for_spans(len(acknowledged) + 1)
        assert list_trace_ids(backend) == [*acknowledged, 1000]


def test_a_disk_that_another_program_fills_does_not_prevent_start_up_and_loses_nothing(tmp_path, backend, small_disk):
    backend.stop()
    exporters = {"otlp_grpc": build_grpc_exporter_config(backend, **FAST_RETRY_OPTIONS)}
    options, disk = small_disk
    *calls, root = spans_of(agent(tool("fetch", {}, error="timed out"), chat("Sorry.")), trace=2)
    with Sidecar(tmp_path, exporters, **options) as sidecar:
        assert sidecar.post(build_large_request(1) + request_of(calls)) == 200
        sidecar.kill()
        fill_disk(disk)
        backend.start()
        assert sidecar.start().post(request_of([root])) == 503
        backend.wait_for_spans(2)

        (disk / "filler").unlink()
        wait_until(lambda: sidecar.post(request_of([root])) == 200)
        backend.wait_for_spans(4)
        assert sidecar.stop() == 0
    assert list_trace_ids(backend) == [1, 2, 2, 2]
    assert "Traceback" not in sidecar.log
