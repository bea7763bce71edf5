import pytest

from collector.otlp.enrich import encode_span_event
from collector.testing import Timeline, agent, chat, spans_of, tool

TOOL_INDEX, REPLY_INDEX, ROOT_INDEX = range(3)


def judge_with_results(labels, span_index=REPLY_INDEX, **options):
    spans = spans_of(agent(tool("get_order", {"id": 7}, "paid"), chat("The order ships on Friday.")))
    for name, label in labels.items():
        attributes = {"gen_ai.evaluation.name": name, "gen_ai.evaluation.score.label": label}
        spans[span_index].MergeFromString(encode_span_event("gen_ai.evaluation.result", 1, attributes))
    (record,) = Timeline(detectors={"failed_evaluation": options}).send(spans).finish().records
    return record


CASES = {
    "a failing label": ({"relevance": "fail"}, ["Failed evaluation: relevance"]),
    "a passing label": ({"relevance": "pass"}, []),
    "a label whose meaning depends on the evaluator": ({"toxicity": "false"}, []),
    "one of two fails": ({"tone": "pass", "accuracy": "incorrect"}, ["Failed evaluation: accuracy"]),
    "many fail": (dict.fromkeys("edcba", "fail"), ["Failed evaluations: a, b, c and 2 more"]),
}


@pytest.mark.parametrize(("labels", "titles"), CASES.values(), ids=CASES)
def test_labels(labels, titles):
    record = judge_with_results(labels)

    assert [finding.title for finding in record.findings] == titles
    assert record.verdict == ("suspect" if titles else "ok")


@pytest.mark.parametrize("span_index", [TOOL_INDEX, REPLY_INDEX, ROOT_INDEX])
def test_result_counts_on_any_span(span_index):
    (finding,) = judge_with_results({"relevance": "fail"}, span_index).findings

    assert (finding.signals, finding.severity, len(finding.evidence["span_ids"])) == (["result"], "medium", 1)


def test_ignore_evaluations():
    assert judge_with_results({"tone": "fail"}, ignore_evaluations=["tone"]).findings == []
    (finding,) = judge_with_results({"tone": "fail", "accuracy": "fail"}, ignore_evaluations=["tone"]).findings
    assert finding.title == "Failed evaluation: accuracy"
