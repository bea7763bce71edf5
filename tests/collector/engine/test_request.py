"""A span that a backend would refuse is repaired or left out, and costs no other."""

import pytest

from collector.engine.request import TraceRequest
from collector.support.faults import FaultCounter
from collector.testing import Timeline, agent, chat, request_of, spans_of


def build_spans():
    reply, root = spans_of(agent(chat("Done.", attributes={"a key": "a value"}, exception="AnError")))
    reply.trace_state, reply.status.message = "a state", "a status"
    reply.links.add(trace_id=b"t" * 16, span_id=b"s" * 8).attributes.add(key="a link").value.int_value = 1
    return reply, root


@pytest.mark.parametrize("text", [b"a key", b"a value", b"a state", b"a status", b"a link", b"exception.type", b"shop"])
def test_text_that_is_not_utf8_is_repaired(text):
    timeline = Timeline().send(request_of(build_spans()).replace(text, b"\xff" + text[1:])).finish()

    assert len(timeline.spans) == 2
    assert "\ufffd" in timeline.records[0].service + "".join(
        span.SerializeToString().decode(errors="ignore") for span in timeline.spans
    )


BAD_IDS = [("trace_id", b"short"), ("trace_id", bytes(16)), ("span_id", b"short"), ("span_id", bytes(8))]


@pytest.mark.parametrize(("name", "value"), BAD_IDS)
def test_a_span_with_an_invalid_id_is_reported(name, value):
    reply, root = build_spans()
    setattr(reply, name, value)
    timeline = Timeline()

    result = timeline.engine.accept_request(request_of([reply, root]), 0)

    assert result.export_result.rejected == 1
    assert [span.name for span in timeline.collect(result).finish().spans] == [root.name]


def test_a_span_with_an_invalid_link_id_is_reported():
    reply, root = build_spans()
    reply.links[0].span_id = b"short"
    reply.links.add()
    timeline = Timeline()

    result = timeline.engine.accept_request(request_of([reply, root]), 0)

    assert result.export_result.rejected == 1
    assert [span.name for span in timeline.collect(result).finish().spans] == [root.name]


def test_traces_and_spans_are_ordered_by_end_time_whatever_their_order_in_the_request():
    spans = [*spans_of(agent(chat("One."), chat("Two.")), trace=1), *spans_of(agent(chat("Three.")), trace=2)]
    for span, end_offset in zip(spans, (30, 20, 40, 10, 50), strict=True):
        span.start_time_unix_nano, span.end_time_unix_nano = 1, 1 + end_offset

    for ordered_spans in (spans, spans[::-1]):
        request = TraceRequest(request_of(ordered_spans), FaultCounter())

        ends = [[request.spans[index].end for index in indexes] for indexes in request.by_trace.values()]
        assert ends == [[11, 51], [21, 31, 41]]
