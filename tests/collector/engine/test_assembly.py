"""Which spans make a run, in valid trees and in broken ones."""

import pytest

from collector.testing import Timeline, agent, attributes_of, chat, judge, judge_all, spans_of, step, tool

RETRIED = (tool("a", {"q": 1}, error="refused"), tool("a", {"q": 1}, "found"))

RUNS = {
    "a server span above an agent is not the run": (
        [step("POST /chat", agent(chat("Hi.")))],
        ["invoke_agent support"],
    ),
    "two invocations under one request are two runs": (
        [step("POST /chat", agent(chat("Hi."), name="a"), agent(chat("Hi."), name="b"))],
        ["invoke_agent a", "invoke_agent b"],
    ),
    "a sub-agent is part of its caller's run": (
        [agent(tool("ask", None, None, agent(chat("Hi."), name="helper")))],
        ["invoke_agent support"],
    ),
    "calls with no agent are one run": ([step("job", chat("Hi."), tool("a"))], ["job"]),
    "plain steps are no run": ([step("job", step("query"))], []),
    "plain steps with an error are one": ([step("job", step("query", error="refused"))], ["job"]),
    "a tool under a remote parent is a fragment": ([step("POST /mcp", tool("a", error="refused"), remote=True)], []),
    "a model under a remote parent is a run": ([step("POST /ask", chat("Hi."), remote=True)], ["POST /ask"]),
    "spans with a missing parent are a run": ([agent(chat("Hi."), tool("a"), sent=False)], ["chat gpt-4o"]),
    "a run under a missing remote parent joins the trace's first run if it lies within it": (
        [agent(chat("Hi."), step("client", agent(chat("Hi."), name="peer", remote=True), sent=False), chat("Bye."))],
        ["invoke_agent support"],
    ),
    "but not a concurrent run under another remote parent": (
        [agent(name="a", remote=True, at=(0, 9)), step("client", agent(name="b", remote=True, at=(1, 2)), sent=False)],
        ["invoke_agent a", "invoke_agent b"],
    ),
    "orphans that lie within a run join it": (
        [agent(chat("Hi."), step("lost", tool("a"), sent=False), chat("Bye."))],
        ["invoke_agent support"],
    ),
}


@pytest.mark.parametrize(("trees", "names"), RUNS.values(), ids=RUNS)
def test_runs(trees, names):
    timeline = Timeline().send(spans := spans_of(*trees)).finish()

    assert [record.name for record in timeline.records] == names
    assert sorted(span.span_id for span in timeline.spans) == sorted(span.span_id for span in spans)


@pytest.mark.parametrize("under", [[agent(*RETRIED)], RETRIED], ids=["with an agent", "without"])
def test_a_top_span_with_a_remote_parent_closes_promptly(under):
    if len(under) > 1:
        under = [chat(requests=["a"]), *under]
    timeline = Timeline().send(spans_of(step("POST /chat", *under, remote=True))).wait(1)

    assert [(record.verdict, record.guess) for record in timeline.records] == [("recovered", False)]
    assert attributes_of(timeline.spans[-1])["run.verdict"] == "recovered"


def test_a_fragment_is_classified_and_has_no_verdict():
    timeline = Timeline().send(spans_of(step("POST /mcp", tool("a", error="timed out"), remote=True))).finish()

    assert [attributes_of(span).get("error.class") for span in timeline.spans] == ["timeout", None]
    assert not any(attributes_of(span, "triage.run.") for span in timeline.spans)
    assert timeline.findings == []


def test_a_local_root_carries_its_worst_run():
    tree = step("POST /chat", agent(chat("Hi."), name="a"), agent(error="gave out", name="b"), agent(*RETRIED))
    attributes = {span.name: attributes_of(span) for span in Timeline().send(spans_of(tree)).finish().spans}

    assert attributes["POST /chat"]["run.verdict"] == "failed"
    assert attributes["invoke_agent a"]["run.verdict"] == "ok"


def test_a_span_takes_the_nearest_agents_name_and_else_the_services():
    nested = judge(agent(agent(step("work", tool("a", error="refused")), name="inner"), name="outer"))

    assert (nested.agent, nested.errors[0].agent) == ("outer", "inner")
    assert judge(step("job", chat("Hi."))).agent == "shop"


def create_parent_cycle(spans):
    spans[-1].parent_span_id = spans[0].span_id


def set_own_parent(spans):
    spans[0].parent_span_id = spans[0].span_id


def reverse_timestamps(spans):
    for span in spans:
        span.start_time_unix_nano, span.end_time_unix_nano = span.end_time_unix_nano, span.start_time_unix_nano


def clear_timestamps(spans):
    for span in spans:
        span.start_time_unix_nano = span.end_time_unix_nano = 0


def maximize_timestamps(spans):
    for span in spans:
        span.start_time_unix_nano = span.end_time_unix_nano = 2**64 - 1


def drop_attributes(spans):
    for span in spans:
        span.dropped_attributes_count = len(span.attributes)
        del span.attributes[:]


def add_empty_attributes(spans):
    for span in spans:
        span.attributes.add(key="no value")
        span.attributes.add().value.string_value = "no key"


def set_wrong_types(spans):
    for attribute in (each for span in spans for each in span.attributes if each.key != "gen_ai.operation.name"):
        attribute.value.kvlist_value.values.add(key="k").value.bytes_value = b"\xff"


def duplicate_span_id(spans):
    spans[1].span_id = spans[0].span_id


CORRUPTIONS = [
    create_parent_cycle,
    set_own_parent,
    reverse_timestamps,
    clear_timestamps,
    maximize_timestamps,
    drop_attributes,
    add_empty_attributes,
    set_wrong_types,
    duplicate_span_id,
]


@pytest.mark.parametrize("corrupt_spans", CORRUPTIONS)
def test_a_broken_tree_is_judged_as_far_as_it_can_be_and_harms_no_other(corrupt_spans):
    tree = agent(*RETRIED, chat("Done.", tokens=10))
    broken, valid = spans_of(tree, trace=2), spans_of(tree)
    corrupt_spans(broken)

    timeline = Timeline().send([*broken, *valid]).finish()

    assert len(timeline.spans) == 8
    valid_records = [record for record in timeline.records if int(record.trace_id, 16) == 1]
    assert valid_records == judge_all(tree)
    # Of two spans with one id, the one that ends later counts, and that is the successful retry.
    assert sum(len(record.errors) for record in timeline.records) == (1 if corrupt_spans is duplicate_span_id else 2)


def test_a_very_deep_tree_has_its_error_counted_once():
    template, root = spans_of(agent(step("layer", error="refused"), error="refused"))
    spans = [root]
    for depth in range(2, 20_002):
        spans.append(span := type(template)())
        span.CopyFrom(template)
        span.span_id, span.parent_span_id = (10 + depth).to_bytes(8), spans[-2].span_id

    (record,) = Timeline().send(reversed(spans)).finish().records

    assert (record.verdict, record.span_count, len(record.errors)) == ("failed", 20_001, 1)
