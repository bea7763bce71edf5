import pytest

from collector.testing import Timeline, agent, attributes_of, chat, judge, spans_of, step, tool

ORDER_A, ORDER_B = {"order": "A"}, {"order": "B"}
MODEL_CALL = chat(requests=["refund"])


def build_failed_call(arguments=ORDER_A, error="timed out", **options):
    return tool("refund", arguments, error=error, **options)


def build_successful_call(arguments=ORDER_A, **options):
    return tool("refund", arguments, "ok", **options)


def build_call_id_options(value):
    return {"attributes": {"gen_ai.tool.call.id": value}}


def build_failed_model_call(model="gpt-4o", **options):
    return chat(model=model, error="429 Too Many Requests", **options)


def get_retry_chains(*spans, **options):
    record = judge(agent(*spans), retry_collapser=options)
    return [f"{chain.kind} {chain.name} {chain.attempts} {chain.outcome}" for chain in record.retries]


RECOVERED_TOOL_CHAIN = ["tool refund 2 recovered"]

TOOLS = {
    "a second attempt works": ([build_failed_call(), build_successful_call()], RECOVERED_TOOL_CHAIN),
    "every attempt fails": ([build_failed_call()] * 3, ["tool refund 3 exhausted"]),
    "one failure": ([build_failed_call()], []),
    "two successes": ([build_successful_call(), build_successful_call()], []),
    "a failure after a success": ([build_successful_call(), build_failed_call()], []),
    "a success ends the chain": (
        [build_failed_call(), build_successful_call(), build_successful_call()],
        RECOVERED_TOOL_CHAIN,
    ),
    "two chains of one tool": (
        [build_failed_call(), build_successful_call(), build_failed_call(), build_successful_call()],
        RECOVERED_TOOL_CHAIN * 2,
    ),
    "interleaved chains": (
        [
            build_failed_call(ORDER_A),
            build_failed_call(ORDER_B),
            build_successful_call(ORDER_A),
            build_successful_call(ORDER_B),
        ],
        RECOVERED_TOOL_CHAIN * 2,
    ),
    "another tool": ([build_failed_call(), tool("credit", ORDER_A, "ok")], []),
    "model calls in between": (
        [build_failed_call(), MODEL_CALL, MODEL_CALL, build_successful_call()],
        RECOVERED_TOOL_CHAIN,
    ),
    "different parents": (
        [step("turn 1", build_failed_call()), step("turn 2", build_successful_call())],
        RECOVERED_TOOL_CHAIN,
    ),
    "different agents": ([agent(build_failed_call(), name="first"), agent(build_successful_call(), name="second")], []),
    "key order and white space": (
        [build_failed_call('{"a": 1, "b": 2}'), build_successful_call('{"b":2,"a":1}')],
        RECOVERED_TOOL_CHAIN,
    ),
    "clocks overlap by under 1 ms": (
        [build_failed_call(at=(0.1, 0.2506)), build_successful_call(at=(0.25, 0.4))],
        RECOVERED_TOOL_CHAIN,
    ),
    "they overlap by more": ([build_failed_call(at=(0.1, 0.252)), build_successful_call(at=(0.25, 0.4))], []),
    "they start together": ([build_failed_call(at=(0.1, 0.1005)), build_successful_call(at=(0.1, 0.4))], []),
    "an equal call id": (
        [
            build_failed_call(None, **build_call_id_options("1")),
            MODEL_CALL,
            build_successful_call(None, **build_call_id_options("1")),
        ],
        RECOVERED_TOOL_CHAIN,
    ),
    "different call ids": (
        [
            build_failed_call(None, **build_call_id_options("1")),
            build_successful_call(None, **build_call_id_options("2")),
        ],
        [],
    ),
    "no ids, one parent": ([build_failed_call(None), build_successful_call(None)], RECOVERED_TOOL_CHAIN),
    "no ids, a model call between": ([build_failed_call(None), MODEL_CALL, build_successful_call(None)], []),
    "no ids, two parents": ([step("turn 1", build_failed_call(None)), step("turn 2", build_successful_call(None))], []),
    "redacted arguments are not equal": (
        [build_failed_call("__REDACTED__"), MODEL_CALL, build_successful_call("__REDACTED__")],
        [],
    ),
    "a step": ([step("load", error="boom"), step("load")], ["step load 2 recovered"]),
    "another step": ([step("load", error="boom"), step("save")], []),
    "a step that only propagated the error": (
        [step("act", build_failed_call(), error="timed out"), step("act", build_successful_call())],
        RECOVERED_TOOL_CHAIN,
    ),
}


@pytest.mark.parametrize("match", ["auto", "same_input"])
@pytest.mark.parametrize(("spans", "expected"), TOOLS.values(), ids=TOOLS.keys())
def test_tool_and_step_retries(spans, expected, match):
    assert get_retry_chains(*spans, match=match) == expected


CORRECTIONS = {
    "a validation error": (build_failed_call(exception="ValidationError", error="1 validation error"), True),
    "a value error": (build_failed_call(exception="ValueError", error="nope"), True),
    "not found": (build_failed_call(error="order A was not found"), True),
    "a request to retry": (build_failed_call(exception="ModelRetry", error="Pick another."), True),
    "hidden text": (build_failed_call(error=""), True),
    "a timeout": (build_failed_call(error="timed out"), False),
    "a decline": (build_failed_call(error="The refund was declined"), False),
    "an outage": (build_failed_call(error="503 Service Unavailable"), False),
}


@pytest.mark.parametrize(("first", "joins"), CORRECTIONS.values(), ids=CORRECTIONS.keys())
def test_changed_arguments_join_chain_after_correctable_error(first, joins):
    assert get_retry_chains(first, MODEL_CALL, build_successful_call(ORDER_B)) == RECOVERED_TOOL_CHAIN * joins
    assert get_retry_chains(first, MODEL_CALL, build_successful_call(ORDER_B), match="same_input") == []


def test_call_requested_before_error_is_not_correction():
    assert get_retry_chains(MODEL_CALL, build_failed_call(error="not found"), build_successful_call(ORDER_B)) == []


def test_same_input_keeps_the_equal_part_of_a_corrected_chain():
    invalid_call = build_failed_call(error="not found")

    assert get_retry_chains(invalid_call, MODEL_CALL, invalid_call, MODEL_CALL, build_successful_call(ORDER_B)) == [
        "tool refund 3 recovered"
    ]
    assert get_retry_chains(
        invalid_call, MODEL_CALL, invalid_call, MODEL_CALL, build_successful_call(ORDER_B), match="same_input"
    ) == ["tool refund 2 exhausted"]


RECOVERED_MODEL_CHAIN = ["model gpt-4o 2 recovered"]
FALLBACK = [("gpt-4o", "gpt-4o-mini")]

MODELS = {
    "a second attempt": ([build_failed_model_call(), chat("Hi")], RECOVERED_MODEL_CHAIN, []),
    "every attempt fails": ([build_failed_model_call(), build_failed_model_call()], ["model gpt-4o 2 exhausted"], []),
    "a date suffix": ([build_failed_model_call("gpt-4o-2024-08-06"), chat("Hi")], RECOVERED_MODEL_CHAIN, []),
    "an unnamed failure": ([build_failed_model_call(None), chat("Hi")], RECOVERED_MODEL_CHAIN, []),
    "another model answers": ([build_failed_model_call(), chat("Hi", model="gpt-4o-mini")], [], FALLBACK),
    "another model fails too": ([build_failed_model_call(), build_failed_model_call("gpt-4o-mini")], [], []),
    "retries, then a fallback": (
        [build_failed_model_call(), build_failed_model_call(), chat("Hi", model="gpt-4o-mini")],
        ["model gpt-4o 2 exhausted"],
        FALLBACK,
    ),
    "two models that both answer": ([chat("Hi"), chat("Hi", model="gpt-4o-mini")], [], []),
    "parallel calls": ([build_failed_model_call(at=(0, 2)), chat("Hi", at=(1, 3))], [], []),
    "attempt spans inside": (
        [chat("Hi", step("POST", error="429"), step("POST", error="429"), step("POST"))],
        ["model gpt-4o 3 recovered"],
        [],
    ),
    "a client's calls inside a framework's": (
        [chat("Hi", build_failed_model_call(), chat("Hi"))],
        RECOVERED_MODEL_CHAIN,
        [],
    ),
}


@pytest.mark.parametrize(("spans", "retries", "fallbacks"), MODELS.values(), ids=MODELS.keys())
def test_model_retries_and_fallbacks(spans, retries, fallbacks):
    assert get_retry_chains(*spans) == retries
    assert [(fallback.failed_model, fallback.to) for fallback in judge(agent(*spans)).fallbacks] == fallbacks


def test_counts():
    record = judge(
        agent(
            build_failed_model_call(),
            chat("Hi"),
            build_failed_call(),
            build_failed_call(),
            build_successful_call(),
            build_successful_call(ORDER_B),
            tool("notify"),
        )
    )

    assert (record.retry_count, record.repeated_calls) == (3, 3)


def export_spans(*spans, **options):
    return Timeline(retry_collapser=options).send(spans_of(agent(*spans))).finish().spans


def test_attempts_are_numbered():
    first, second, root = export_spans(build_failed_call(), build_successful_call())

    chain = {"chain": first.span_id.hex(), "attempts": 2, "outcome": "recovered"}
    assert attributes_of(first, "triage.retry.") == {**chain, "attempt": 1}
    assert attributes_of(second, "triage.retry.") == {**chain, "attempt": 2}
    assert attributes_of(root)["run.retry_count"] == 1


def test_a_fallback_names_the_model_that_failed():
    _, answered, root = export_spans(build_failed_model_call(), chat("Hi", model="gpt-4o-mini"))

    assert attributes_of(answered) == {"fallback.from": "gpt-4o"}
    assert attributes_of(root)["run.fallback_count"] == 1


def test_attempt_released_early_has_no_outcome():
    timeline = Timeline().send(spans_of(agent(build_failed_call(), build_failed_call(), sent=False))).wait(31)

    assert [set(attributes_of(span, "triage.retry.")) for span in timeline.spans] == [{"chain", "attempt"}] * 2
    assert not any("recovered" in attributes_of(span) for span in timeline.spans)


class TestGroup:
    def test_one_span_is_added_above_the_attempts(self):
        exported = export_spans(
            build_failed_call(), build_failed_call(), build_successful_call(), tool("notify"), group=True
        )

        spans_by_name = {span.name: span for span in exported}
        group, root = spans_by_name["refund · 3 attempts · recovered"], spans_by_name["invoke_agent support"]
        attempts = [span for span in exported if span.name == "execute_tool refund"]
        assert len(exported) == 6
        assert [span.parent_span_id for span in attempts] == [group.span_id] * 3
        assert group.parent_span_id == spans_by_name["execute_tool notify"].parent_span_id == root.span_id
        assert group.start_time_unix_nano == attempts[0].start_time_unix_nano
        assert group.end_time_unix_nano == attempts[-1].end_time_unix_nano

    def test_grouping_is_disabled_by_default(self):
        assert len(export_spans(build_failed_call(), build_successful_call())) == 3

    def test_attempts_with_different_parents_are_not_reparented(self):
        spans = (step("turn 1", build_failed_call()), step("turn 2", build_successful_call()))

        parents = {span.span_id: span.parent_span_id for span in export_spans(*spans, group=True)}

        assert parents == {span.span_id: span.parent_span_id for span in spans_of(agent(*spans))}

    def test_no_span_is_orphaned_when_attempt_is_released_early(self):
        first, *rest = spans_of(agent(build_failed_call(), build_failed_call(), build_successful_call()))

        exported = Timeline(retry_collapser={"group": True}).send([first]).wait(31).send(rest).finish().spans

        assert {span.parent_span_id for span in exported} <= {b"", *(span.span_id for span in exported)}

    def test_a_second_sidecar_adds_no_second_group(self):
        once = export_spans(build_failed_call(), build_successful_call(), group=True)

        twice = Timeline(retry_collapser={"group": True}).send(once).finish()

        assert sorted(span.name for span in twice.spans) == sorted(span.name for span in once)
        assert twice.records[0].retry_count == 1
