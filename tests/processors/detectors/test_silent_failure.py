"""Silent failure signals. `test_answers` covers the classification of answer text."""

import json
from collections import defaultdict
from pathlib import Path

import pytest

from collector.testing import agent, chat, judge, step, tool

READ_CALL, WRITE_CALL = tool("get_order", {"id": 1}, "open"), tool("cancel_order", {"id": 1}, "ok")
FAILED_CALL = tool("cancel_order", {"id": 1}, error="timed out")
READ_REQUEST = chat(requests=["get_order"], finish="tool_calls")
ESCALATION_CALL = tool("escalate_case", {"id": 1}, "ok")
CLAIM = "I've cancelled your order."
HANDOFF_ANSWER = "I have transferred you to a colleague."
CITATION = "According to our documentation, the warranty lasts 5 years."


def build_reply(text, finish="stop"):
    return chat(text, finish=finish)


def build_finish_options(reason):
    return {"attributes": {"gen_ai.response.finish_reasons": (reason,)}}


def build_write_calls(count):
    return [tool("update_order", {"id": number}, "ok") for number in range(count)]


def build_retrieval(*documents):
    output = json.dumps({"documents": [{"content": document} for document in documents]})
    return step("retrieve", attributes={"openinference.span.kind": "RETRIEVER", "output.value": output})


def build_later_reply(text, *earlier_tools):
    """Build a reply whose input has an earlier turn, in which `earlier_tools` succeeded."""
    messages = [{"role": "user", "parts": [{"type": "text", "content": "Order 1, please."}]}]
    for name in earlier_tools:
        messages += [
            {"role": "assistant", "parts": [{"type": "tool_call", "id": name, "name": name}]},
            {"role": "tool", "parts": [{"type": "tool_call_response", "id": name, "response": "ok"}]},
        ]
    messages += [
        {"role": "assistant", "parts": [{"type": "text", "content": "Anything else?"}]},
        {"role": "user", "parts": [{"type": "text", "content": "Is it cancelled?"}]},
    ]
    return chat(text, finish="stop", attributes={"gen_ai.input.messages": json.dumps(messages)})


def list_findings(tree, **options):
    record = judge(tree, detectors={"silent_failure": options})
    return [finding for finding in record.findings if finding.detector == "silent_failure"]


def get_signal(tree, **options):
    return ",".join(signal for finding in list_findings(tree, **options) for signal in finding.signals) or None


CASES = {
    "an answer": (agent(READ_CALL, build_reply("It is open.")), None),
    "an empty answer": (agent(READ_CALL, build_reply("")), "empty_answer"),
    "white space": (agent(READ_CALL, build_reply(" \n")), "empty_answer"),
    "only a reasoning block": (agent(READ_CALL, build_reply("<think>It is open.</think>")), "empty_answer"),
    "an uncaptured answer": (agent(READ_CALL, build_reply(None)), None),
    "a redacted answer": (agent(READ_CALL, build_reply("__REDACTED__")), None),
    "an empty intermediate reply": (agent(build_reply(""), build_reply("It is open.")), None),
    "an empty reply inside a tool": (
        agent(build_reply("It is open."), tool("get_tags", {}, "ok", build_reply(""))),
        None,
    ),
    "an empty answer tool": (agent(READ_CALL, tool("final_answer", {"answer": ""})), "empty_answer"),
    "ends on a tool result": (agent(READ_REQUEST, READ_CALL), None),
    "root finish reason is tool_calls": (
        agent(READ_REQUEST, READ_CALL, **build_finish_options("tool_calls")),
        "empty_answer",
    ),
    "root finish reason is max_turns": (
        agent(READ_REQUEST, READ_CALL, **build_finish_options("max_turns")),
        "empty_answer",
    ),
    "truncated": (agent(build_reply("It is", "length")), "cut_off"),
    "truncated, text uncaptured": (agent(build_reply(None, "max_tokens")), "cut_off"),
    "filtered": (agent(build_reply("It is", "content_filter")), "cut_off"),
    "a malformed call": (agent(build_reply("It is", "MALFORMED_FUNCTION_CALL")), "cut_off"),
    "a stop sequence": (agent(build_reply("It is open.", "stop_sequence")), None),
    "truncated, then continued": (agent(build_reply("It is", "length"), build_reply(" open.")), None),
    "a request that never ran": (agent(READ_REQUEST), "unanswered_tool_call"),
    "an unexecuted request after an executed one": (
        agent(READ_REQUEST, READ_CALL, READ_REQUEST),
        "unanswered_tool_call",
    ),
    "a call written as text": (
        agent(build_reply('<tool_call>{"name": "get_order"}</tool_call>')),
        "unanswered_tool_call",
    ),
    "a request that was a handoff": (agent(READ_REQUEST, step("route", exception="ParentCommand")), None),
    "tool request without an agent span": (READ_REQUEST, None),
    "uninstrumented tools": (agent(READ_REQUEST, READ_REQUEST), None),
    "structured output requested as a tool": (agent(chat(requests=["WeatherReport"])), None),
    "a failure unrecovered": (agent(FAILED_CALL, build_reply("That is all.")), "unrecovered_tool"),
    "a failure recovered": (agent(FAILED_CALL, WRITE_CALL, build_reply(CLAIM)), None),
    "a failed step is no tool": (agent(step("load", error="boom"), build_reply("That is all.")), None),
    "reports inability": (agent(READ_CALL, build_reply("I was unable to cancel the order.")), "gave_up"),
    "promise without an action": (agent(READ_CALL, build_reply("I'll cancel the order.")), "gave_up"),
    "a promise after the work": (agent(WRITE_CALL, build_reply("Cancelled. I'll send a receipt.")), None),
    "inability in an intermediate reply": (
        agent(build_reply("I couldn't find it."), READ_CALL, build_reply("It is open.")),
        None,
    ),
    "a clarifying question": (agent(READ_CALL, build_reply("Which of the two orders do you mean?")), None),
    "a refusal on policy": (agent(READ_CALL, build_reply("I can't cancel it: our policy excludes sale items.")), None),
    "it asks for an internal id": (agent(build_reply("Please provide the file ID.")), "gave_up"),
    "it asks for an order number": (agent(build_reply("Please provide the order ID.")), None),
    "a human handoff": (agent(*build_write_calls(4), ESCALATION_CALL, build_reply(HANDOFF_ANSWER)), None),
    "a claim with no call": (agent(build_reply(CLAIM)), "unbacked_claim"),
    "a claim after only reading": (agent(READ_CALL, build_reply(CLAIM)), "unbacked_claim"),
    "a claim after only a message": (agent(tool("send_email", {}, "ok"), build_reply(CLAIM)), "unbacked_claim"),
    "a passive claim with no call": (agent(build_reply("Your order has been cancelled.")), "unbacked_claim"),
    "state read by a tool": (agent(READ_CALL, build_reply("Your order has been cancelled.")), None),
    "state read by a retrieval": (agent(step("retrieve"), build_reply("Your order has been cancelled.")), None),
    "a claim that a call backs": (agent(WRITE_CALL, build_reply(CLAIM)), None),
    "a claim after a tool with no known verb": (agent(tool("orders", {}, "ok"), build_reply(CLAIM)), None),
    "a claim backed by a sub-agent": (agent(agent(WRITE_CALL, name="clerk"), build_reply(CLAIM)), None),
    "a claim after an uninstrumented tool": (agent(chat(requests=["cancel_order"]), build_reply(CLAIM)), None),
    "a claim without an agent span": (build_reply(CLAIM), None),
    "a claim after that call failed": (agent(FAILED_CALL, build_reply(CLAIM)), "unbacked_claim"),
    "a passive claim after that call failed": (
        agent(READ_CALL, FAILED_CALL, build_reply("Your order has been cancelled.")),
        "unbacked_claim",
    ),
    "a claim and a message after that call failed": (
        agent(FAILED_CALL, tool("send_email", {}, "ok"), build_reply(CLAIM)),
        "unbacked_claim",
    ),
    "a claim of another action that succeeded": (
        agent(FAILED_CALL, tool("update_address", {}, "ok"), build_reply("I've updated your address.")),
        "unrecovered_tool",
    ),
    "a claim after a failed lookup": (
        agent(tool("get_order", {"id": 2}, error="timed out"), WRITE_CALL, build_reply(CLAIM)),
        "unrecovered_tool",
    ),
    "a recap of an earlier turn's action": (agent(build_later_reply(CLAIM, "cancel_order")), None),
    "a claim after an earlier turn that only read": (agent(build_later_reply(CLAIM, "get_order")), "unbacked_claim"),
    "a claim in a later turn with uncaptured history": (
        agent(build_reply(CLAIM), attributes={"pydantic_ai.new_message_index": 4}),
        None,
    ),
    "a claim in a first turn": (
        agent(build_reply(CLAIM), attributes={"pydantic_ai.new_message_index": 0}),
        "unbacked_claim",
    ),
    "an answer after an empty retrieval": (agent(build_retrieval(), build_reply(CITATION)), "empty_retrieval"),
    "an empty retrieval inside a tool": (
        agent(tool("search_docs", {}, "[]", build_retrieval()), build_reply(CITATION)),
        "empty_retrieval",
    ),
    "a retrieval with a document": (agent(build_retrieval("5 years"), build_reply(CITATION)), None),
    "one of two retrievals is empty": (
        agent(build_retrieval(), build_retrieval("5 years"), build_reply(CITATION)),
        None,
    ),
    "uncaptured documents": (
        agent(step("retrieve", attributes={"openinference.span.kind": "RETRIEVER"}), build_reply(CITATION)),
        None,
    ),
    "the answer reports the empty retrieval": (
        agent(build_retrieval(), build_reply("There are no articles about warranties.")),
        None,
    ),
    "another source after an empty retrieval": (
        agent(build_retrieval(), tool("web_search", {}, "5 years"), build_reply(CITATION)),
        None,
    ),
    "an empty reply that paused its turn": (agent(build_reply("", "pause_turn")), "cut_off"),
    "empty_answer precedes cut_off": (agent(build_reply("", "length")), "empty_answer"),
    "cut_off precedes unrecovered_tool": (agent(FAILED_CALL, build_reply("It is", "length")), "cut_off"),
    "unrecovered_tool precedes gave_up": (
        agent(FAILED_CALL, build_reply("I was unable to cancel it.")),
        "unrecovered_tool",
    ),
    "the run failed": (agent(build_reply(""), error="boom"), None),
    "the run paused": (agent(READ_REQUEST, step("review", exception="GraphInterrupt")), None),
    "the run was cancelled": (agent(READ_REQUEST, exception="CancelledError"), None),
    "the run has no root": (agent(FAILED_CALL, build_reply(""), sent=False), None),
}


@pytest.mark.parametrize(("tree", "signal"), CASES.values(), ids=CASES.keys())
def test_detects_signal(tree, signal):
    assert get_signal(tree) == signal


def test_labelled_answers_meet_minimum_rates():
    """A regression check. The answers are model-written, model-labelled and also training data."""
    signals = defaultdict(list)
    for line in (Path(__file__).parents[2] / "data" / "answers.jsonl").read_text().splitlines():
        case = json.loads(line)
        calls = [tool(name, {"id": 1}, "open") for name in case["tool_calls"]]
        signals[case["signal"]].append(get_signal(agent(*calls, build_reply(case["answer"]))))
    rates = {expected: actual.count(expected) / len(actual) for expected, actual in signals.items()}

    assert rates["gave_up"] >= 0.85
    assert rates["unbacked_claim"] >= 0.85
    assert rates[None] >= 0.9


def test_only_claim_after_failed_call_is_high():
    [false_claim] = list_findings(agent(FAILED_CALL, build_reply(CLAIM)))
    [admission] = list_findings(agent(FAILED_CALL, build_reply("Sorry, I couldn't cancel it, the system is down.")))
    [claim_without_call] = list_findings(agent(READ_CALL, build_reply(CLAIM)))

    assert (false_claim.severity, false_claim.tool) == ("high", "cancel_order")
    assert (admission.severity, claim_without_call.severity) == ("medium", "medium")


@pytest.mark.parametrize(
    ("answer", "verdict", "is_blind"),
    [
        ("Sorry, I could not reach the billing system.", "suspect", False),
        ("Leider konnte ich das Abrechnungssystem nicht erreichen.", "suspect", False),
        ("Your order is open.", "ok", False),
        ("Het is helaas niet gelukt om het systeem te bereiken.", "ok", True),
    ],
)
def test_verdict_and_language_blind_spot(answer, verdict, is_blind):
    record = judge(agent(READ_CALL, build_reply(answer)))

    assert (record.verdict, "language" in record.blind) == (verdict, is_blind)


POSITIVE_CASES = {name: case for name, case in CASES.items() if case[1]}


@pytest.mark.parametrize(("tree", "signal"), POSITIVE_CASES.values(), ids=POSITIVE_CASES.keys())
def test_signal_can_be_disabled(tree, signal):
    assert get_signal(tree, **{signal: False}) != signal


def test_unattended_reports_question_as_gave_up():
    question = build_reply("Which of the two orders do you mean?")

    assert get_signal(agent(question), unattended=True) == "gave_up"
    assert get_signal(agent(tool("list_orders", {}, []), question), unattended=True) == "gave_up"
    assert get_signal(agent(READ_CALL, question), unattended=True) is None
    assert get_signal(agent(WRITE_CALL, question), unattended=True) is None
    assert get_signal(agent(build_reply("It is open. Anything else?")), unattended=True) is None


@pytest.mark.parametrize(("action_count", "minimum", "signal"), [(0, 0, "gave_up"), (3, 4, None), (4, 4, "gave_up")])
def test_actions_before_escalation_reports_late_handoff(action_count, minimum, signal):
    tree = agent(*build_write_calls(action_count), ESCALATION_CALL, build_reply(HANDOFF_ANSWER))

    assert get_signal(tree, actions_before_escalation=minimum) == signal
