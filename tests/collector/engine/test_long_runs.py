"""Runs have no length limit."""

from collector.testing import Timeline, agent, attributes_of, chat, spans_of, tool


def send_spans(spans, timeline, per_second=250):
    for first in range(0, len(spans), per_second):
        timeline.send(spans[first : first + per_second]).wait(1)
    return timeline


def test_an_endless_loop_is_reported_early_and_once_and_holds_no_span():
    spans = spans_of(agent(*[tool("poll", {"job": 7}, "pending")] * 50_000, sent=False))
    timeline = send_spans(spans[:250], Timeline())
    assert [(each.state, each.finding.severity, each.finding.live) for each in timeline.findings] == [
        ("opened", "high", True)
    ]

    send_spans(spans[250:], timeline)

    assert (len(timeline.spans), timeline.engine.held_spans) == (50_000, 0)
    assert len({each.finding.id for each in timeline.findings}) == 1
    assert "retracted" not in {each.state for each in timeline.findings}


def test_a_loop_at_the_very_end_of_a_long_run_is_found_live():
    *spans, root = spans_of(agent(*build_read_calls(range(5000)), *[tool("read", {"page": 0}, "gone")] * 4))
    timeline = send_spans(spans[:5000], Timeline())
    assert timeline.findings == []

    (live,) = send_spans(spans[5000:], timeline).findings
    assert (live.finding.detector, live.finding.live) == ("stuck_loop", True)

    (record,) = timeline.send([root]).finish().records
    assert (record.span_count, [finding.id for finding in record.findings]) == (5005, [live.finding.id])


def build_read_calls(pages):
    return [tool("read", {"page": page}, f"page {page}") for page in pages]


def test_spans_that_leave_a_long_run_early_know_their_whole_chain():
    refused, paid = tool("pay", {"id": 1}, error="refused"), tool("pay", {"id": 1}, "paid")
    helper = agent(tool("ask", {"q": 1}, error="timed out"), *build_read_calls(range(-300, 0)), name="helper")
    work = [
        *build_read_calls(range(6000)),
        refused,
        *build_read_calls(range(6000, 6400)),
        refused,
        *build_read_calls(range(6400, 6800)),
        paid,
        helper,
    ]
    *spans, root = spans_of(agent(*work, chat("Paid.")))
    timeline = send_spans(spans[:6000], Timeline(runs={"max_hold": "2s"}), 1000)

    send_spans(spans[6000:], timeline, 50).wait(3)

    attributes = [(span.name, attributes_of(span)) for span in timeline.spans]
    attempts = [each for name, each in attributes if name == "execute_tool pay"]
    assert [each.get("retry.attempt") for each in attempts] == [None, 2, 3]
    assert attempts[-1]["retry.outcome"] == "recovered"
    assert dict(attributes)["invoke_agent helper"]["run.error_count"] == 1
    assert timeline.send([root]).finish().records[0].retry_count == 2
