"""The recordings are scripted, so the expected text comes from tests/frameworks/recorder/scenarios.py."""

import json

import pytest

from collector.testing import Timeline, agent, chat, request_of, spans_of, tool
from collector.transcripts import build_transcripts
from tests.support.recordings import load_recordings
from tests.support.scenarios import PRODUCERS, SETUPS, build_payload, load_scenarios, play_scenario

ALL_SETUPS = [*SETUPS, *(f"producers/{name}" for name in PRODUCERS)]
QUESTION = "Where is order A1?"
ANSWER = "Order A1 has shipped and arrives on Friday."


def build_scenario(setup, scenario, **options):
    return build_transcripts(
        [build_payload(setup, scenario, "traces")], [build_payload(setup, scenario, "logs")], **options
    )


def build_transcript(run):
    (transcript,) = build_transcripts([request_of(spans_of(run))])
    return transcript


def build_history(*texts):
    roles = ["user", "assistant"] * len(texts)
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    return {"gen_ai.input.messages": json.dumps(messages)}


def check_against_records(transcripts, timeline):
    records = timeline.records
    assert {item.run_id for item in transcripts} == {record.run_id for record in records}
    runs = {run.first.id.hex(): run for run in timeline.runs}
    for record in records:
        run = runs[record.run_id]
        (transcript,) = (item for item in transcripts if item.run_id == record.run_id)
        calls = [step for step in transcript.steps if step.kind == "tool_call"]
        assert transcript.agent == record.agent
        tools = [call for call in run.tool_calls if call.role != "answer" or call.failure]
        assert [(call.span_id, call.tool, call.error is None) for call in calls] == [
            (span.id.hex(), span.subject, span.failure is None) for span in tools
        ]
        assert (transcript.answer or "")[:100] == (run.answer or "")[:100]
        if "tool_arguments" not in record.blind:
            assert all(
                call.arguments is not None
                for call in calls
                if "handoff" not in call.tool and "transfer" not in call.tool
            )


@pytest.mark.parametrize("setup", ALL_SETUPS)
def test_scenarios_agree_with_run_records(setup):
    for scenario in load_scenarios(setup):
        check_against_records(build_scenario(setup, scenario), play_scenario(setup, scenario))


def test_recordings_agree_with_run_records():
    for recording in load_recordings().values():
        payloads = recording.decode_payloads()
        check_against_records(build_transcripts(payloads), Timeline().send(b"".join(payloads)).finish())


@pytest.mark.parametrize("setup", ALL_SETUPS)
def test_exported_request_and_answer_are_found(setup):
    transcripts = build_scenario(setup, "healthy")
    exported = build_payload(setup, "healthy", "traces") + build_payload(setup, "healthy", "logs")

    # With traces off, Gemini CLI logs its prompt outside any span.
    has_request = QUESTION.encode() in exported and setup != "producers/gemini_cli_mcp"
    assert any(QUESTION in (item.request or "") for item in transcripts) == has_request
    assert (transcripts[-1].answer == ANSWER) == (ANSWER.encode() in exported and has_request)
    summaries = build_scenario(setup, "healthy", with_steps=False)
    assert [(item.request, item.answer, item.steps) for item in summaries] == [
        (item.request, item.answer, []) for item in transcripts
    ]


@pytest.mark.parametrize("setup", ["agno", "strands_events", "openai_v2_logs", "openai_v2_details"])
def test_attributes_events_and_logs_give_the_same_steps(setup):
    (transcript,) = build_scenario(setup, "healthy")

    assert [(step.kind, step.text, step.tool, step.arguments, step.result) for step in transcript.steps] == [
        ("request", QUESTION, None, None, None),
        ("tool_call", None, "lookup_order", '{"order_id":"A1"}', "shipped"),
        ("reply", ANSWER, None, None, None),
    ]


def test_long_content_is_complete():
    text = " ".join(map(str, range(3000)))

    transcript = build_transcript(agent(tool("read", {"text": text}, text), chat(text)))

    assert json.loads(transcript.steps[0].arguments) == {"text": text}
    assert transcript.steps[0].result == transcript.steps[1].text == transcript.answer == text


def test_later_user_turns_and_errors_are_steps():
    transcript = build_transcript(
        agent(
            chat("Which one?", attributes=build_history("Cancel my order.")),
            chat(requests=["cancel"], attributes=build_history("Cancel my order.", "Which one?", "7")),
            tool("cancel", {"order": 7}, error="already shipped"),
            chat(error="overloaded"),
        )
    )

    assert [(step.kind, int(step.span_id, 16), step.text, step.error) for step in transcript.steps] == [
        ("request", 2, "Cancel my order.", None),
        ("reply", 2, "Which one?", None),
        ("request", 3, "7", None),
        ("tool_call", 4, None, "already shipped"),
        ("reply", 5, None, "overloaded"),
    ]


def test_order_and_duplicates_do_not_change_the_transcript():
    spans = spans_of(agent(tool("find", {"id": 1}, tool_result := "found"), chat("Done.")))

    expected = build_transcripts([request_of(spans)])

    assert expected[0].steps[0].result == tool_result
    assert build_transcripts([request_of([span]) for span in [*reversed(spans), *spans]]) == expected
