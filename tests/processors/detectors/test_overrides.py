"""Per-agent overrides and option validation."""

import msgspec
import pytest

from collector.errors import UserError
from collector.testing import Timeline, agent, chat, judge, tool

LOOP = [tool("search", {"q": "a"}, "nothing")] * 3
DISABLED = {"stuck_loop": {"enabled": False}}

OVERRIDES = {
    "matching agent": (agent(*LOOP, name="poller"), {"agents": {"poller": DISABLED}}, []),
    "another agent": (agent(*LOOP), {"agents": {"poller": DISABLED}}, ["support"]),
    "nested under the detector": (
        agent(*LOOP, name="poller"),
        {"stuck_loop": {"agents": {"poller": {"repeats": 4}}}},
        [],
    ),
    "enabled for one agent": (
        agent(*LOOP, name="poller"),
        {**DISABLED, "agents": {"poller": {"stuck_loop": {"enabled": True}}}},
        ["poller"],
    ),
    "omitted options inherit the default": (
        agent(*LOOP, name="poller"),
        {"stuck_loop": {"repeats": 4}, "agents": {"poller": {"stuck_loop": {"window": 20}}}},
        [],
    ),
    "sub-agent override": (agent(agent(*LOOP, name="poller")), {"agents": {"poller": DISABLED}}, []),
    "sub-agent override does not apply to the caller": (
        agent(agent(*LOOP, name="poller"), *LOOP),
        {"agents": {"poller": DISABLED}},
        ["support"],
    ),
    "sub-agent inherits the run's override": (
        agent(agent(*LOOP, name="poller")),
        {"agents": {"support": DISABLED}},
        [],
    ),
    "a budget for one agent": (agent(*LOOP[:2]), {"agents": {"support": {"runaway": {"max_calls": 1}}}}, ["support"]),
}


@pytest.mark.parametrize(("tree", "detectors", "expected_agents"), OVERRIDES.values(), ids=OVERRIDES.keys())
def test_overrides(tree, detectors, expected_agents):
    assert [finding.agent for finding in judge(tree, detectors=detectors).findings] == expected_agents


SECRET = "4111-1111"
RUN_WITH_ALL_FINDINGS = agent(
    *[tool("charge", {"card": SECRET}, error=f"card {SECRET} timed out")] * 3,
    *[chat(f"I couldn't charge {SECRET}.")] * 3,
    attributes={"triage.declared.span_count": 1},
)
DETECTORS = ["context_degradation", "faulty_tool", "runaway", "silent_failure", "stuck_loop", "summary_mismatch"]


@pytest.mark.parametrize("name", DETECTORS)
def test_each_detector_can_be_disabled(name):
    detectors = {"runaway": {"max_calls": 1}}
    detectors[name] = {**detectors.get(name, {}), "enabled": False}

    findings = judge(RUN_WITH_ALL_FINDINGS, detectors=detectors).findings

    assert sorted(finding.detector for finding in findings) == [detector for detector in DETECTORS if detector != name]


def test_findings_contain_no_span_content():
    findings = judge(RUN_WITH_ALL_FINDINGS, detectors={"runaway": {"max_calls": 1}}).findings

    assert len(findings) == len(DETECTORS)
    assert SECRET.encode() not in msgspec.json.encode(findings)


INVALID_OPTIONS = {
    "unknown detector": ({"detectors": {"stuck_lop": {}}}, "stuck_loop"),
    "unknown option": ({"detectors": {"stuck_loop": {"repeat": 4}}}, "repeats"),
    "unknown option in an override": ({"detectors": {"agents": {"a": {"runaway": {"max_call": 4}}}}}, "max_calls"),
    "too few repeats": ({"detectors": {"stuck_loop": {"repeats": 1}}}, "must be 2 or more"),
    "similarity above 1": ({"detectors": {"context_degradation": {"similarity": 85}}}, "at most 1"),
    "rule without patterns": ({"error_classifier": {"rules": [{"match": {}, "class": "none"}]}}, "needs one of"),
    "unknown error class": ({"error_classifier": {"rules": [{"match": {"code": "1"}, "class": "timeot"}]}}, "timeout"),
    "a negative price": ({"cost_estimator": {"prices": {"m": {"input": -1}}}}, "must be 0 or more"),
}


@pytest.mark.parametrize(("processors", "expected_message"), INVALID_OPTIONS.values(), ids=INVALID_OPTIONS.keys())
def test_invalid_option_error_suggests_fix(processors, expected_message):
    with pytest.raises(UserError, match=expected_message):
        Timeline(**processors)
