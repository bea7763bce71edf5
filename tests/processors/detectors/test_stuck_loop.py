import pytest

from collector.testing import agent, chat, judge, step, tool

SEARCH_CALL = tool("search", {"q": "a"}, "nothing")
MODEL_CALL = chat(requests=["search"])


def build_distinct_call(number):
    return tool("read", {"page": number}, f"page {number}")


def build_polls(*results):
    return [tool("job_status", {"id": 7}, result) for result in results]


def build_spaced_calls(count, gap):
    """`count` identical calls, with `gap` different ones between each two."""
    return [
        call
        for turn in range(count)
        for call in (SEARCH_CALL, *(build_distinct_call(turn * gap + offset) for offset in range(gap)))
    ]


def get_finding(*spans, **options):
    record = judge(agent(*spans), detectors={"stuck_loop": options})
    return next((finding for finding in record.findings if finding.detector == "stuck_loop"), None)


def build_failed_call(error="timed out"):
    return tool("search", {"q": "a"}, error=error)


REPEAT = ["repeat"]

LOOPS = {
    "three in a row": ([SEARCH_CALL] * 3, REPEAT),
    "two in a row": ([SEARCH_CALL] * 2, None),
    "a different call resets the streak": ([SEARCH_CALL, SEARCH_CALL, build_distinct_call(1), SEARCH_CALL], None),
    "model calls do not reset the streak": ([MODEL_CALL, SEARCH_CALL] * 3, REPEAT),
    "different parents do not reset the streak": (
        [step(f"turn {number}", MODEL_CALL, SEARCH_CALL) for number in range(3)],
        REPEAT,
    ),
    "three sub-agents, one call each": ([agent(SEARCH_CALL, name=name) for name in "abc"], None),
    "other arguments": ([tool("search", {"q": q}, "nothing") for q in "abc"], None),
    "other tools": ([tool(name, {"q": "a"}, "nothing") for name in "abc"], None),
    "key order and white space": (
        [tool("edit", arguments, "no") for arguments in ('{"a":1,"b":2}', '{"b": 2, "a": 1}', ' {"a": 1,\n"b": 2}')],
        REPEAT,
    ),
    "no arguments captured": ([tool("read", None, "same")] * 5, None),
    "redacted arguments": ([tool("read", "__REDACTED__", "same")] * 5, None),
    "a tool without parameters": ([tool("list_jobs", {}, "same")] * 5, REPEAT),
    "one call under three span ids": ([tool("search", {"q": "a"}, "nothing", at=(1, 2))] * 3, None),
    "polling that progresses": (build_polls("10%", "45%", "80%", "done"), None),
    "polling that finishes": (build_polls("pending", "pending", "pending", "done"), None),
    "polling without progress": (build_polls("pending", "pending", "pending", "pending"), REPEAT),
    "polling that stalls": (build_polls("10%", "45%", "45%", "45%"), REPEAT),
    "only a timestamp changes": (build_polls(*(f"pending at 2027-01-04T10:00:0{n}Z" for n in range(3))), REPEAT),
    "only a request id changes": (
        build_polls(*({"state": "pending", "request_id": f"r{n}"} for n in range(3))),
        REPEAT,
    ),
    "a chain that never recovers": ([build_failed_call()] * 3, REPEAT),
    "a chain that recovers": ([build_failed_call()] * 4 + [SEARCH_CALL], None),
    "errors that differ": (
        [build_failed_call("timed out"), build_failed_call("connection reset"), build_failed_call("denied")],
        None,
    ),
    "five within ten": (build_spaced_calls(5, 1), ["window"]),
    "five within exactly ten": ([SEARCH_CALL, build_distinct_call(-1), *build_spaced_calls(5, 1)[1:]], ["window"]),
    "five within eleven": (
        [SEARCH_CALL, build_distinct_call(-1), build_distinct_call(-2), *build_spaced_calls(5, 1)[1:]],
        None,
    ),
    "four within ten": (build_spaced_calls(4, 1), None),
    "waits between polls that progress": (
        [call for n in range(5) for call in (*build_polls(n), tool("wait", {}, "ok"))],
        None,
    ),
    "two calls, three times": ([SEARCH_CALL, build_distinct_call(1)] * 3, ["cycle"]),
    "two calls, not quite three times": ([SEARCH_CALL, build_distinct_call(1)] * 2 + [SEARCH_CALL], None),
    "four calls, three times": ([build_distinct_call(number) for number in range(4)] * 3, ["cycle"]),
    "five calls, three times": ([build_distinct_call(number) for number in range(5)] * 3, None),
    "a cycle whose results change": ([call for n in range(3) for call in (SEARCH_CALL, *build_polls(n))], None),
    "one call per conversation turn": ([SEARCH_CALL, chat("Not yet.", finish="stop")] * 3, REPEAT),
    "calls three conversation turns apart": ([SEARCH_CALL, *[chat("Go on.", finish="stop")] * 3] * 3, None),
}


@pytest.mark.parametrize(("spans", "signals"), LOOPS.values(), ids=LOOPS.keys())
def test_detects_signal(spans, signals):
    finding = get_finding(*spans)

    assert (finding and finding.signals) == signals


@pytest.mark.parametrize(("count", "severity"), [(3, "medium"), (4, "medium"), (5, "high"), (6, "high")])
def test_finding_fields(count, severity):
    finding = get_finding(*[SEARCH_CALL] * count)

    assert finding.title == f"search called {count} times with the same arguments and result"
    assert (finding.severity, finding.tool, finding.evidence["repeats"]) == (severity, "search", count)
    assert len(finding.evidence["span_ids"]) == count


def test_uncaptured_results_are_reported_as_not_compared():
    finding = get_finding(*build_polls(None, None, None))

    assert finding.title == "job_status called 3 times with the same arguments"
    assert finding.evidence["results_compared"] is False


OPTIONS = {
    "enabled": ([SEARCH_CALL] * 3, {"enabled": False}, False),
    "more repeats": ([SEARCH_CALL] * 3, {"repeats": 4}, False),
    "fewer repeats": ([SEARCH_CALL] * 2, {"repeats": 2}, True),
    "a narrower window": (build_spaced_calls(5, 1), {"window": 8}, False),
    "fewer in a window": (build_spaced_calls(4, 1), {"window_repeats": 4}, True),
    "longer cycles": ([build_distinct_call(number) for number in range(5)] * 3, {"max_cycle_length": 5}, True),
    "fewer cycle repeats": ([SEARCH_CALL, build_distinct_call(1)] * 2, {"cycle_repeats": 2}, True),
    "any results": (build_polls("10%", "45%", "done"), {"require_same_result": False}, True),
    "an ignored tool": ([SEARCH_CALL] * 5, {"ignore_tools": ["search"]}, False),
    "an ignored tool between identical calls": (
        [SEARCH_CALL, build_distinct_call(1), SEARCH_CALL, build_distinct_call(2), SEARCH_CALL],
        {"ignore_tools": ["read"]},
        True,
    ),
}


@pytest.mark.parametrize(("spans", "options", "fires"), OPTIONS.values(), ids=OPTIONS.keys())
def test_option_changes_result(spans, options, fires):
    assert (bool(get_finding(*spans)), bool(get_finding(*spans, **options))) == (not fires, fires)


def test_high_repeats_sets_severity_threshold():
    assert get_finding(*[SEARCH_CALL] * 3, high_repeats=3).severity == "high"
