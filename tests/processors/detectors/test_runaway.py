import pytest

from collector.testing import agent, chat, judge, tool

CALL = chat("Hi", model="acme-1", tokens=900, attributes={"gen_ai.usage.output_tokens": 100})
RUN = agent(CALL, tool("fetch"), CALL, at=(0, 60))
"""Three calls, 2,000 tokens, two dollars and a minute."""


def get_findings(tree=RUN, **limits):
    prices = {"acme-1": {"input": 1000, "output": 1000}}
    return judge(tree, cost_estimator={"prices": prices}, detectors={"runaway": limits}).findings


@pytest.mark.parametrize(
    ("option", "equal_limit", "exceeded_limit", "signal", "usage"),
    [
        ("max_calls", 3, 2, "calls", 3),
        ("max_tokens", 2000, 1999, "tokens", 2000),
        ("max_cost_usd", 2, 1.99, "cost", 2),
        ("max_duration", "1m", "59s", "duration", 60),
    ],
)
def test_finding_requires_usage_above_limit(option, equal_limit, exceeded_limit, signal, usage):
    (finding,) = get_findings(**{option: exceeded_limit})

    assert (finding.signals, finding.severity, finding.evidence[signal]) == ([signal], "high", usage)
    assert get_findings(**{option: equal_limit}) == []


def test_no_limit_is_set_by_default():
    assert get_findings(agent(*[tool("fetch")] * 500, chat("Hi", tokens=10**9), at=(0, 10**5))) == []


def test_multiple_exceeded_limits_produce_one_finding():
    (finding,) = get_findings(max_calls=2, max_tokens=1500)

    assert finding.title == (
        "The run took 3 calls, over its limit of 2 calls; 2,000 tokens, over its limit of 1,500 tokens"
    )


def test_sub_agents_share_run_budget():
    assert get_findings(agent(CALL, agent(CALL, name="reader")), max_tokens=1500)


def test_known_cost_counts_despite_unknown_price():
    assert get_findings(agent(CALL, chat("Bye", model="in-house", tokens=5)), max_cost_usd=0.5)
