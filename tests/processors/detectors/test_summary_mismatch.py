import pytest

from collector.testing import Timeline, agent, chat, judge, spans_of, step, tool

EVALUATOR = step("grade", attributes={"openinference.span.kind": "EVALUATOR"})


def build_run(*spans, **counts):
    return agent(*spans, attributes={f"triage.declared.{key}": value for key, value in counts.items()})


def get_titles(record):
    return [finding.title for finding in record.findings if finding.detector == "summary_mismatch"]


COUNTS = {
    "nothing declared": (build_run(chat("Hi")), []),
    "the spans and their root arrived": (build_run(chat("Hi"), span_count=2), []),
    "one is missing": (build_run(chat("Hi"), span_count=3), ["3 spans declared, 2 arrived"]),
    "one too many": (build_run(chat("Hi"), span_count=1), ["1 spans declared, 2 arrived"]),
    "a count as text": (build_run(chat("Hi"), span_count="3"), ["3 spans declared, 2 arrived"]),
    "a non-numeric count": (build_run(chat("Hi"), span_count="many"), []),
    "the evaluation arrived": (build_run(EVALUATOR, evaluation_count=1), []),
    "the evaluation is missing": (build_run(step("grade"), evaluation_count=1), ["1 evaluations declared, 0 arrived"]),
    "zero is a count": (build_run(EVALUATOR, evaluation_count=0), ["0 evaluations declared, 1 arrived"]),
    "only the root declares": (agent(build_run(chat("Hi"), span_count=9)), []),
}


@pytest.mark.parametrize(("tree", "expected"), COUNTS.values(), ids=COUNTS.keys())
def test_counts(tree, expected):
    assert get_titles(judge(tree)) == expected


def test_finding_fields():
    (finding,) = judge(build_run(chat("Hi"), span_count=3)).findings

    assert (finding.signals, finding.severity) == (["count"], "medium")
    assert finding.evidence["spans"] == {"declared": 3, "arrived": 2}


def test_finding_is_excluded_from_detector_counts():
    timeline = Timeline().send(spans_of(build_run(chat(""), span_count=3))).finish()

    counted = {change.finding.detector: change.counted for change in timeline.findings}
    assert counted == {"silent_failure": True, "summary_mismatch": False}


def test_evaluation_events_count_beside_evaluator_spans():
    spans = spans_of(build_run(chat("Hi"), EVALUATOR, evaluation_count=3))
    for _ in range(2):
        spans[0].events.add(name="gen_ai.evaluation.result")

    assert get_titles(Timeline().send(spans).finish().records[0]) == []


def test_late_span_retracts_the_finding():
    late_span, root = spans_of(build_run(chat("Hi"), span_count=2))
    timeline = Timeline().send([root]).wait(60)
    assert get_titles(timeline.records[-1]) == ["2 spans declared, 1 arrived"]

    assert get_titles(timeline.send([late_span]).finish().records[-1]) == []


def test_duplicate_span_counts_once():
    spans = spans_of(build_run(chat("Hi"), span_count=2))

    assert get_titles(Timeline().send(spans[:1]).send(spans).finish().records[0]) == []


def test_upstream_group_span_is_not_counted():
    spans = spans_of(build_run(tool("fetch", {}, error="boom"), tool("fetch", {}, "ok"), span_count=3))
    grouped = Timeline(retry_collapser={"group": True}).send(spans).finish().spans

    assert len(grouped) == 4
    assert get_titles(Timeline().send(grouped).finish().records[0]) == []
