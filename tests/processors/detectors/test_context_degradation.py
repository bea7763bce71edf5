import pytest

from collector.testing import agent, chat, judge, tool

REPEATED_TEXT = "I am still looking for the invoice in the archive, attempt {}."


def build_calls(*counts):
    return [chat(tokens=count) for count in counts]


def build_cached_call(tokens, cache_read_tokens):
    return chat(tokens=tokens, attributes={"gen_ai.usage.cache_read.input_tokens": cache_read_tokens})


def build_similar_replies(count):
    return [chat(REPEATED_TEXT.format(number)) for number in range(count)]


def build_overlapping_replies(percent):
    return [chat("x" * percent + letter * (100 - percent)) for letter in "abc"]


def get_finding(*spans, **options):
    record = judge(agent(*spans), detectors={"context_degradation": options})
    return next((finding for finding in record.findings if finding.detector == "context_degradation"), None)


TRUNCATED_CALL = chat(finish="length")

SIGNALS = {
    "tripled to 30,000": (build_calls(10_000, 20_000, 30_000), "growth"),
    "just under the growth factor": (build_calls(10_001, 20_000, 30_000), None),
    "just under min_tokens": (build_calls(1000, 15_000, 29_999), None),
    "large from the start": (build_calls(90_000, 95_000), None),
    "growth then shrinkage": (build_calls(10_000, 25_000, 40_000, 12_000), None),
    "a step of over 20,000": (build_calls(50_000, 70_001, 50_000), "growth"),
    "a step of 20,000": (build_calls(50_000, 70_000), None),
    "unknown counts are skipped": (build_calls(None, 10_000, None, 30_000, None), "growth"),
    "an unknown count is not zero": (build_calls(None, 40_000), None),
    "each agent has its own context": ([*build_calls(1000), agent(*build_calls(40_000), name="reader")], None),
    "growth in a sub-agent": ([agent(*build_calls(1000, 40_000), name="reader")], "growth"),
    "model call inside a tool has a separate context": (
        [*build_calls(1000), tool("summarise", {}, "ok", *build_calls(40_000))],
        None,
    ),
    "input count excludes cached tokens": (
        [build_cached_call(7, 10_000), build_cached_call(9, 22_000), build_cached_call(8, 34_000)],
        "growth",
    ),
    "the cache expired": ([build_cached_call(7, 25_000), *build_calls(25_400)], None),
    "cached tokens already in the count": ([*build_calls(11_000), build_cached_call(21_000, 11_000)], None),
    "a compaction": ([chat(attributes={"gen_ai.conversation.compacted": True})], "truncation"),
    "no compaction": ([chat(attributes={"gen_ai.conversation.compacted": False})], None),
    "a context limit": ([chat(error="prompt is too long: 214290 tokens > 200000 maximum")], "truncation"),
    "too many tokens a day": ([chat(error="Too many tokens per day", exception="ThrottlingException")], None),
    "an error about truncation": ([chat(error="input was truncated")], "truncation"),
    "an error about compaction": ([tool("memory", error="compaction failed")], "truncation"),
    "a truncated file": ([tool("unzip", error="archive is truncated")], None),
    "two stops for length": ([TRUNCATED_CALL, chat(finish="stop"), TRUNCATED_CALL], "truncation"),
    "one stop for length": ([TRUNCATED_CALL], None),
    "three similar replies": (build_similar_replies(3), "repetition"),
    "two similar replies": (build_similar_replies(2), None),
    "85% similarity": (build_overlapping_replies(85), "repetition"),
    "84% similarity": (build_overlapping_replies(84), None),
    "different reply resets the streak": (
        [*build_similar_replies(2), chat("Found it."), *build_similar_replies(2)],
        None,
    ),
    "same reply from three agents": ([agent(*build_similar_replies(1), name=name) for name in "abc"], None),
    "tool requests without text": ([chat("", requests=["search"])] * 3, None),
    "uncaptured replies": ([chat()] * 3, None),
    "redacted replies": ([chat("__REDACTED__")] * 3, None),
}


@pytest.mark.parametrize(("spans", "signal"), SIGNALS.values(), ids=SIGNALS.keys())
def test_detects_signal(spans, signal):
    finding = get_finding(*spans)

    assert (finding and (*finding.signals, finding.severity)) == (signal and (signal, "medium"))


def test_growth_with_repetition_is_high():
    finding = get_finding(*(chat(REPEATED_TEXT.format(n), tokens=n * 10_000) for n in (1, 2, 3)))

    assert (finding.signals, finding.severity) == (["growth", "repetition"], "high")
    assert (finding.evidence["from_tokens"], finding.evidence["to_tokens"]) == (10_000, 30_000)


def test_growth_with_truncation_is_medium():
    assert get_finding(*build_calls(1000, 40_000), TRUNCATED_CALL, TRUNCATED_CALL).severity == "medium"


OPTIONS = {
    "growth_factor": (build_calls(20_000, 40_000), 2),
    "min_tokens": (build_calls(1000, 3000), 3000),
    "max_step_tokens": (build_calls(1000, 2001), 1000),
    "length_stops": ([TRUNCATED_CALL], 1),
    "similar_replies": (build_similar_replies(2), 2),
    "similarity": (build_overlapping_replies(80), 0.8),
}


@pytest.mark.parametrize(("option", "spans", "value"), [(key, *case) for key, case in OPTIONS.items()], ids=OPTIONS)
def test_lower_threshold_produces_finding(option, spans, value):
    assert get_finding(*spans) is None
    assert get_finding(*spans, **{option: value})
