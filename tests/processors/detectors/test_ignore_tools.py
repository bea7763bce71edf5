import pytest

from collector.errors import UserError
from collector.processor import Detector
from collector.run import Finding
from collector.testing import agent, chat, judge, step, tool
from processors.detectors.registry import load_detector_classes

ANSWER = chat("The order ships on Friday.", finish="stop")
POLL = tool("poll", {"job": 1}, "pending")
FAILED_POLL = tool("poll", {"job": 1}, None, step("query", error="timed out"), error="timed out")
SEARCH = tool("search", {"text": "a"}, "nothing")


def list_detectors(tree, **detectors):
    return [finding.detector for finding in judge(tree, detectors=detectors).findings]


CASES = {
    "a loop": ([POLL] * 3 + [ANSWER], ["stuck_loop"], []),
    "another tool's loop": ([SEARCH, POLL] * 3 + [ANSWER], ["stuck_loop"], ["stuck_loop"]),
    "a failure": ([FAILED_POLL, ANSWER], ["faulty_tool", "silent_failure"], []),
    "a failure before an empty answer": (
        [FAILED_POLL, chat("", finish="stop")],
        ["faulty_tool", "silent_failure"],
        ["silent_failure"],
    ),
    "a request that never ran": ([chat(requests=["poll"])], ["silent_failure"], []),
    "a run that ends on the tool's result": ([chat(requests=["poll"]), POLL], [], []),
}


@pytest.mark.parametrize(("spans", "by_default", "when_ignored"), CASES.values(), ids=CASES)
def test_ignored_tool_causes_no_finding(spans, by_default, when_ignored):
    assert list_detectors(agent(*spans)) == by_default
    assert list_detectors(agent(*spans), ignore_tools=["poll"]) == when_ignored


def test_ignored_call_still_supports_a_claim():
    claim = chat("I have refunded your order.", finish="stop")

    assert list_detectors(agent(claim), ignore_tools=["refund"]) == ["silent_failure"]
    assert list_detectors(agent(tool("refund", {"id": 7}, "done"), claim), ignore_tools=["refund"]) == []


def test_ignored_calls_do_not_count_towards_a_budget():
    tree, runaway = agent(POLL, POLL, ANSWER), {"max_calls": 2}

    assert list_detectors(tree, runaway=runaway) == ["runaway"]
    assert list_detectors(tree, runaway=runaway, ignore_tools=["poll"]) == []


def test_ignored_error_still_determines_the_verdict():
    assert judge(agent(FAILED_POLL, ANSWER), detectors={"ignore_tools": ["poll"]}).verdict == "unrecovered"


def test_agent_override_applies_to_that_agents_calls():
    tree = agent(agent(POLL, POLL, POLL, name="worker"), ANSWER)

    assert list_detectors(tree, agents={"worker": {"ignore_tools": ["poll"]}}) == []
    assert list_detectors(tree, agents={"other": {"ignore_tools": ["poll"]}}) == ["stuck_loop"]


class AnyToolCall(Detector):
    marks_suspect = True

    def detect(self, run):
        if not run.tool_calls:
            return None
        return Finding(title="a tool ran", signals=["call"], severity="medium", spans=run.tool_calls)


def test_plugin_detector_is_filtered_and_can_mark_suspect(monkeypatch):
    classes = {**load_detector_classes(), "any_tool_call": AnyToolCall}
    for module in ("processors.detectors", "processors.detectors.options"):
        monkeypatch.setattr(f"{module}.load_detector_classes", lambda: classes)

    assert judge(agent(POLL, ANSWER), detectors={"ignore_tools": ["search"]}).verdict == "suspect"
    assert judge(agent(POLL, ANSWER), detectors={"ignore_tools": ["poll"]}).verdict == "ok"


def test_invalid_value_names_the_option():
    with pytest.raises(UserError, match=r"processors\.detectors\.ignore_tools"):
        list_detectors(agent(ANSWER), ignore_tools={"poll": True})
