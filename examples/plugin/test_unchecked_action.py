import pytest

from collector.testing import agent, chat, judge, tool

DETECTORS = {"unchecked_action": {"checks": {"refund": "get_order"}}}
CHECK, REFUND = tool("get_order", {"id": 7}, "paid"), tool("refund", {"id": 7}, "done")
FOUND = ["refund ran without get_order before it"]

CASES = {
    "no check": (agent(REFUND, chat("Refunded.")), FOUND),
    "a check that came too late": (agent(REFUND, CHECK, chat("Refunded.")), FOUND),
    "a check that failed": (agent(tool("get_order", error="timed out"), REFUND, chat("Refunded.")), FOUND),
    "a check first": (agent(CHECK, REFUND, chat("Refunded.")), []),
    "an action that failed": (agent(tool("refund", error="declined"), chat("Sorry.")), []),
    "a run with spans missing": (agent(REFUND, chat("Refunded."), sent=False), []),
}


@pytest.mark.parametrize(("run", "titles"), CASES.values(), ids=CASES.keys())
def test_unchecked_action(run, titles):
    findings = judge(run, detectors=DETECTORS).findings

    assert [finding.title for finding in findings if finding.detector == "unchecked_action"] == titles
