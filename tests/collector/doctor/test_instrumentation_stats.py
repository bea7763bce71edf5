import pytest

from collector.doctor import token_bucket
from collector.doctor.instrumentation_stats import (
    MAX_RECENT_RUNS,
    MAX_SERVICES,
    GapCount,
    InstrumentationStats,
    RecentInstrumentationStats,
)
from collector.testing import Timeline, agent, chat, request_of, run_of, spans_of, step, tool

COMPLETE = agent(chat("Done.", tokens=10, finish="stop"))
NO_TOKENS = agent(chat("Done.", finish="stop"))


@pytest.fixture
def clock(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr(token_bucket, "monotonic", lambda: now[0])
    return now


def test_gap_is_attributed_to_the_service_of_the_span():
    spans = spans_of(agent(chat(requests=["fetch"], tokens=10, finish="tool_calls"), tool("fetch", None, "text")))
    timeline = Timeline()
    for span in spans:
        timeline.send(request_of([span], "tools" if "fetch" in span.name else "shop"))
    stats = InstrumentationStats()

    stats.add_run(*timeline.finish().runs)

    gaps = {service.name: service.gaps for service in stats.list_services()}
    assert gaps == {"shop": [], "tools": [GapCount("tool_arguments", "", 1)]}


def test_remediated_gap_expires(clock):
    stats, complete_run = RecentInstrumentationStats(), run_of(COMPLETE)
    stats.add_run(run_of(NO_TOKENS))

    for _ in range(MAX_RECENT_RUNS - 1):
        clock[0] += 1
        stats.add_run(complete_run)
    assert stats.list_services()[0].gaps == [GapCount("tokens", "", 1)]
    stats.add_run(complete_run)
    assert (stats.list_services()[0].runs, stats.list_services()[0].gaps) == (MAX_RECENT_RUNS, [])


def test_burst_is_sampled_and_sampling_resumes(clock):
    stats, complete_run, incomplete_run = RecentInstrumentationStats(), run_of(COMPLETE), run_of(NO_TOKENS)
    for _ in range(1000):
        stats.add_run(complete_run)

    clock[0] += 5
    for _ in range(1000):
        stats.add_run(incomplete_run)

    assert stats.list_services()[0].gaps[0].runs in (5, 6)


def test_a_sidecar_keeps_a_bounded_number_of_services(clock):
    stats = RecentInstrumentationStats()

    for number in range(MAX_SERVICES + 10):
        clock[0] += 1
        stats.add_request(request_of(spans_of(step("GET /")), f"service-{number}"))

    assert len(stats.list_services()) == MAX_SERVICES
