import pytest

from collector.testing import agent, chat, judge, step, tool

FAILED_CALL, SUCCESSFUL_CALL = tool("fetch", {"url": "a"}, error="timed out"), tool("fetch", {"url": "a"}, "ok")
ANSWER = chat("Here it is.")


def get_finding(tree, **options):
    record = judge(tree, detectors={"faulty_tool": options})
    return next((finding for finding in record.findings if finding.detector == "faulty_tool"), None)


SEVERITIES = {
    "nothing failed": (agent(SUCCESSFUL_CALL, ANSWER), None),
    "only a model failed": (agent(chat(error="overloaded"), ANSWER), None),
    "only a step failed": (agent(step("load", error="boom"), ANSWER), None),
    "a request inside a tool that succeeded": (agent(tool("fetch", {}, "ok", step("GET", error="boom"))), None),
    "a tool waits for approval": (agent(tool("refund", exception="ApprovalRequired")), None),
    "a step with a tool's code": (agent(step("crm", attributes={"error_code": "tool_error"}), ANSWER), "medium"),
    "recovered": (agent(FAILED_CALL, SUCCESSFUL_CALL, ANSWER), "low"),
    "recovered after three failures": (agent(FAILED_CALL, FAILED_CALL, FAILED_CALL, SUCCESSFUL_CALL, ANSWER), "low"),
    "recovered, in a run that failed": (agent(FAILED_CALL, SUCCESSFUL_CALL, ANSWER, error="boom"), "low"),
    "unrecovered": (agent(FAILED_CALL, ANSWER), "medium"),
    "two failures": (agent(FAILED_CALL, FAILED_CALL, ANSWER), "medium"),
    "three failures": (agent(FAILED_CALL, FAILED_CALL, FAILED_CALL, ANSWER), "high"),
    "three tools, once each": (agent(*(tool(name, error="boom") for name in "abc"), ANSWER), "medium"),
    "unrecovered in a failed run": (agent(FAILED_CALL, error="timed out"), "high"),
}


@pytest.mark.parametrize(("tree", "severity"), SEVERITIES.values(), ids=SEVERITIES.keys())
def test_severity(tree, severity):
    finding = get_finding(tree)

    assert (finding and finding.severity) == severity


def test_finding_names_unrecovered_tool():
    finding = get_finding(
        agent(FAILED_CALL, FAILED_CALL, SUCCESSFUL_CALL, tool("notify", {"to": "x"}, error="boom"), ANSWER)
    )

    assert (finding.tool, finding.signals) == ("notify", ["error"])
    assert finding.title == "notify failed, as did 1 other tool"
    assert (finding.evidence["failures"], finding.evidence["unrecovered"]) == (3, 1)


def test_high_failures_sets_severity_threshold():
    assert get_finding(agent(FAILED_CALL, FAILED_CALL, ANSWER), high_failures=2).severity == "high"


def test_ignore_tools_excludes_only_listed_tools():
    assert get_finding(agent(FAILED_CALL, ANSWER), ignore_tools=["fetch"]) is None
    assert (
        get_finding(agent(FAILED_CALL, tool("notify", error="boom"), ANSWER), ignore_tools=["fetch"]).tool == "notify"
    )
