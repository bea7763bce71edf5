from datetime import datetime

import pytest
from genai_prices import Usage, calc_price

from collector.testing import Timeline, agent, attributes_of, chat, judge, spans_of

PRICES = {"acme-1": {"input": 2, "output": 10, "cache_read": 0.5, "cache_write": 4}, "plain": {"input": 2}}


def build_call(model="acme-1", tokens=1_000_000, output=None, cache_read=None, cache_write=None, **options):
    usage = {"output_tokens": output, "cache_read.input_tokens": cache_read, "cache_write.input_tokens": cache_write}
    attributes = {f"gen_ai.usage.{key}": value for key, value in usage.items()}
    return chat("Hi", model=model, tokens=tokens, attributes=attributes, **options)


COSTS = {
    "input and output": ([build_call(output=100_000)], 3.0),
    "calls add up": ([build_call(), build_call()], 4.0),
    "cached tokens are part of the input": ([build_call(cache_read=600_000, cache_write=100_000)], 0.6 + 0.3 + 0.4),
    "cached tokens default to the input price": ([build_call("plain", cache_read=600_000)], 2.0),
    "a date suffix": ([build_call("acme-1-2026-05-13")], 2.0),
    "upper-case model name": ([build_call("ACME-1")], 2.0),
    "a longer name is another model": ([build_call("acme-1-mini")], None),
    "an unknown model": ([build_call("in-house")], None),
    "an unknown model beside a known one": ([build_call(), build_call("in-house")], None),
    "no token counts": ([build_call(tokens=None)], None),
    "a failed attempt that used nothing": (
        [build_call("in-house", tokens=None, error="overloaded"), build_call()],
        2.0,
    ),
    "a call instrumented twice": ([chat("Hi", build_call(), model="acme-1", tokens=1_000_000)], 2.0),
}


@pytest.mark.parametrize(("calls", "cost"), COSTS.values(), ids=COSTS.keys())
def test_cost_of_a_run(calls, cost):
    timeline = Timeline(cost_estimator={"prices": PRICES}).send(spans_of(agent(*calls))).finish()

    assert timeline.records[0].cost_usd == pytest.approx(cost)
    assert attributes_of(timeline.spans[-1]).get("run.cost_usd") == pytest.approx(cost)


def test_each_call_has_its_own_cost():
    timeline = (
        Timeline(cost_estimator={"prices": PRICES}).send(spans_of(agent(build_call(), build_call("in-house")))).finish()
    )

    assert [model_call.cost_usd for model_call in timeline.events[-1].model_calls] == [2.0, None]


def test_an_override_replaces_the_list_price():
    assert judge(build_call("gpt-4o"), cost_estimator={"prices": {"gpt-4o": {"input": 0}}}).cost_usd == 0


@pytest.mark.parametrize("model", ["gpt-4o", "gpt-4o-mini-2024-07-18", "claude-sonnet-4-5", "gemini-2.5-pro"])
@pytest.mark.parametrize("tokens", [5_000, 200_000, 200_001])
def test_list_prices_match_genai_prices(model, tokens):
    record = judge(build_call(model, tokens, output=700, cache_read=3000))

    usage = Usage(input_tokens=tokens, output_tokens=700, cache_read_tokens=3000)
    expected = calc_price(usage, model, genai_request_timestamp=datetime.fromisoformat(record.start))
    assert record.cost_usd == pytest.approx(float(expected.total_price), abs=1e-8)


MODEL_NAMES = {
    # The model, other attributes, and the cost of a million input tokens.
    "a route prefix": ("openai/gpt-4o", {}, 2.5),
    "a client prefix": ("openai:gpt-4o", {}, 2.5),
    "a configured model behind a route": ("gateway/acme-1", {}, 2.0),
    "a Bedrock model with no provider": ("us.amazon.nova-pro-v1:0", {}, 0.8),
    "a local provider": ("gpt-oss-20b", {"gen_ai.provider.name": "ollama"}, None),
    "a local route": ("hosted_vllm/gpt-oss-20b", {}, None),
    "an Ollama tag": ("deepseek-r1:8b", {}, None),
    "open weights at a private address": ("gpt-oss-20b", {"server.address": "10.0.0.7"}, None),
    "open weights at a public address": ("gpt-oss-20b", {"server.address": "api.example.com"}, 0.029),
    "closed weights behind a private gateway": ("gpt-4o", {"server.address": "localhost"}, 2.5),
    "audio tokens": ("gpt-realtime", {"gen_ai.usage.audio.input_tokens": 500_000}, 18.0),
}


@pytest.mark.parametrize(("model", "attributes", "cost"), MODEL_NAMES.values(), ids=MODEL_NAMES.keys())
def test_cost_by_model_name_and_host(model, attributes, cost):
    call = chat("Hi", model=model, tokens=1_000_000, attributes=attributes)

    assert judge(agent(call), cost_estimator={"prices": PRICES}).cost_usd == pytest.approx(cost)
