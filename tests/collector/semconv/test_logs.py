"""Message content in log records."""

import json
import random

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from collector.semconv.convention import create_partial_span
from collector.semconv.logs import merge_log_attributes, read_log_attributes
from collector.testing import Timeline, agent, attributes_of, chat, spans_of, tool
from tests.support.backends import HttpBackend
from tests.support.scenarios import build_payload, load_scenarios, play_scenario, send_logs
from tests.support.sidecar import TIMEOUT_SECONDS, Sidecar, run_spantriage

SETUPS = ["openai_v2_logs", "openai_v2_details"]
TRACE = (1).to_bytes(16)


def split_records(logs):
    """Return one request per record."""
    requests = []
    for resource in ExportLogsServiceRequest.FromString(logs).resource_logs:
        for record in (record for scope in resource.scope_logs for record in scope.log_records):
            request = ExportLogsServiceRequest()
            request.resource_logs.add().scope_logs.add().log_records.append(record)
            requests.append(request.SerializeToString())
    return requests


def build_logs_request(*events, span_id=bytes(8), trace_id=TRACE):
    """`events` are (name, body), in the older format: the name is an attribute, and the body is JSON text."""
    request = ExportLogsServiceRequest()
    records = request.resource_logs.add().scope_logs.add().log_records
    for name, body in events:
        record = records.add(trace_id=trace_id, span_id=span_id, body={"string_value": json.dumps(body)})
        record.attributes.add(key="event.name", value={"string_value": name})
    return request.SerializeToString()


def build_tool_request(call_id, **arguments):
    call = {"id": call_id, "function": {"name": "fetch", "arguments": json.dumps(arguments)}}
    return "gen_ai.choice", {"finish_reason": "tool_calls", "message": {"tool_calls": [call]}}


def build_fetch_span(call_id):
    return tool("fetch", attributes={"gen_ai.tool.call.id": call_id})


@pytest.mark.parametrize("setup", SETUPS)
def test_run_without_its_logs_reports_missing_content(setup):
    (record,) = Timeline().send(build_payload(setup, "loop", "traces")).finish().records

    assert (record.findings, record.blind) == ([], ["tool_arguments", "tool_results", "model_output"])


@pytest.mark.parametrize("setup", SETUPS)
@pytest.mark.parametrize("scenario", ["loop", "other_orders", "tool_retry", "error_object", "cut_off"])
def test_record_order_and_duplicates_do_not_change_the_result(setup, scenario):
    expected = play_scenario(setup, scenario).records
    requests = [*split_records(build_payload(setup, scenario, "logs")) * 2, None]
    for seed in range(5):
        timeline = Timeline()
        for logs in random.Random(seed).sample(requests, len(requests)):
            send_logs(timeline, logs) if logs else timeline.send(build_payload(setup, scenario, "traces"))

        assert timeline.finish().records == expected
    assert expected[0].blind == []


def test_a_run_waits_for_the_batch_with_its_last_reply():
    first, *rest = split_records(build_payload("openai_v2_details", "empty_answer", "logs"))
    timeline = send_logs(Timeline(), first).send(build_payload("openai_v2_details", "empty_answer", "traces")).wait(5)

    send_logs(timeline, b"".join(rest)).wait(1)

    assert timeline.records == play_scenario("openai_v2_details", "empty_answer").records


@pytest.mark.parametrize("logs", ["all", "none"])
def test_run_without_pending_logs_closes_after_the_grace_period(logs):
    timeline = send_logs(Timeline(), build_payload("openai_v2_logs", "loop", "logs") if logs == "all" else b"")

    assert timeline.send(build_payload("openai_v2_logs", "loop", "traces")).wait(1).records


@pytest.mark.parametrize(
    ("call_ids", "pages", "is_loop"), [("abc", "111", True), ("abc", "123", False), ("aaa", "123", False)]
)
def test_reused_call_id_is_not_a_loop(call_ids, pages, is_loop):
    timeline = Timeline().send(spans_of(agent(*map(build_fetch_span, call_ids))))
    for call_id, page in zip(call_ids, pages, strict=True):
        send_logs(timeline, build_logs_request(build_tool_request(call_id, page=page)))

    (record,) = timeline.finish().records

    assert [finding.detector for finding in record.findings] == ["stuck_loop"] * is_loop
    assert ("tool_arguments" in record.blind) == (call_ids == "aaa")


def test_repeated_history_does_not_increase_estimated_bytes():
    logs = build_logs_request(("gen_ai.tool.message", {"id": "a", "content": "text"}))
    timeline = send_logs(Timeline(), logs)
    estimated_bytes = timeline.engine.estimated_bytes

    assert send_logs(timeline, logs).engine.estimated_bytes == estimated_bytes


PROMPT, STOP = ("gen_ai.user.message", {"content": "Hello"}), {"finish_reason": "stop"}
REPLIES = {
    "OpenAI": ([("gen_ai.choice", STOP | {"message": {"content": "Hi"}})], "Hi"),
    "Gemini": ([("gen_ai.choice", STOP | {"content": {"role": "model", "parts": [{"text": "Hi"}]}})], "Hi"),
    "elided": (
        [("gen_ai.user.message", {"content": "<elided>"}), ("gen_ai.choice", STOP | {"content": "<elided>"})],
        None,
    ),
    "content is off": ([("gen_ai.user.message", {}), ("gen_ai.choice", STOP | {"message": {}})], None),
    "content is on, and the reply is empty": ([PROMPT, ("gen_ai.choice", STOP | {"message": {}})], ""),
    "fields of other types": ([("gen_ai.choice", {"finish_reason": 1, "message": [], "content": 2})], None),
}


@pytest.mark.parametrize(("events", "text"), REPLIES.values(), ids=REPLIES.keys())
def test_reply(events, text):
    spans = spans_of(agent(chat()))
    timeline = send_logs(Timeline(), build_logs_request(*events, span_id=spans[0].span_id))

    assert timeline.send(spans).finish().runs[0].answer == text


def test_unrelated_records_are_ignored():
    assert (
        read_log_attributes(build_logs_request(("gen_ai.choice", "text"), ("checkout", {"content": "gen_ai."}))) == {}
    )
    assert read_log_attributes(build_logs_request(build_tool_request("a"), trace_id=b"")) == {}


@pytest.mark.parametrize("setup", SETUPS)
@pytest.mark.parametrize("name", ["a_logs.jsonl", "z_logs.jsonl"])
def test_analyze_joins_files_of_logs(setup, name, tmp_path):
    for request in load_scenarios(setup)["loop"]:
        with open(tmp_path / (name if "resourceLogs" in request else "spans.jsonl"), "a") as file:
            print(json.dumps(request), file=file)

    record = json.loads(run_spantriage("analyze", tmp_path, "--format", "json").stdout)

    assert ([finding["detector"] for finding in record["findings"]], record["blind"]) == (["stuck_loop"], [])


@pytest.mark.parametrize("signals", [("logs", "traces"), ("traces", "logs")], ids=["before", "after"])
def test_a_sidecar_reads_logs_and_forwards_them_unchanged(signals, tmp_path):
    # The stop closes the runs, so that a slow machine cannot close one between the two requests.
    service = {
        "runs": {"grace": "4m", "max_hold": "4m"},
        "shutdown_timeout": f"{TIMEOUT_SECONDS}s",
        "pipelines": {"logs": {"receivers": ["otlp"], "exporters": ["otlp_http"]}},
    }
    sent = {signal: b"".join(build_payload(setup, "loop", signal) for setup in SETUPS) for signal in signals}
    with (
        HttpBackend() as backend,
        Sidecar(tmp_path, {"otlp_http": {"endpoint": backend.url}}, service=service) as sidecar,
    ):
        assert [sidecar.post(sent[signal], signal) for signal in signals] == [200, 200]
        assert sidecar.stop() == 0

    roots = [attributes_of(span) for span in backend.list_spans() if not span.parent_span_id]
    assert [root["run.findings"] for root in roots] == [["stuck_loop"]] * 2
    assert b"".join(request.body for request in backend.requests if request.signal == "logs") == sent["logs"]


@pytest.mark.parametrize(("new_result", "expected_kind"), [("page 1", "tool"), ("page 2", "step")])
def test_a_stored_result_digest_conflicts_only_with_a_different_result(new_result, expected_kind):
    stored, new = create_partial_span("tool"), create_partial_span("tool")
    stored.result, new.result = "page 1", new_result
    stored.result_digest()

    assert merge_log_attributes(stored, new).kind == merge_log_attributes(new, stored).kind == expected_kind
    assert new.result == new_result
