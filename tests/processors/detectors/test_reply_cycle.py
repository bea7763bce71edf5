import pytest

from collector.testing import agent, chat, judge, step, tool

DRAFT = "Our new kettle boils a litre of water in under a minute."
REJECTION = "Rejected: the draft does not mention the warranty."


def build_round(draft=DRAFT, review=REJECTION, *calls):
    return [step("writer", chat(draft)), *calls, step("reviewer", chat(review))]


def list_signals(spans, **options):
    findings = judge(agent(*spans), detectors={"stuck_loop": options}).findings
    return [*finding.signals for finding in findings if finding.detector == "stuck_loop"]


REWORDED_ROUNDS = build_round() + build_round(DRAFT.replace("new", "fine")) + build_round(DRAFT.replace(".", "!"))
CASES = {
    "three rounds between graph nodes": (build_round() * 3, True),
    "one reply short of three rounds": ((build_round() * 3)[:-1], False),
    "three rounds between agents": ([agent(chat(DRAFT), name="a"), agent(chat(REJECTION), name="b")] * 3, True),
    "one author that alternates": ([chat(DRAFT), chat(REJECTION)] * 3, False),
    "three authors": ([*build_round(), step("editor", chat("Try again."))] * 3, True),
    "slightly reworded drafts": (REWORDED_ROUNDS, True),
    "different drafts": ([*build_round(text) for text in (DRAFT, "Tea, sooner.", "Steel body, quiet boil.")], False),
    "a round counter in one author's replies": ([*build_round(f"Draft {n}: {DRAFT}") for n in range(3)], True),
    "a list of items": ([*build_round(f"Invoice {n} is ready.", f"Invoice {n} is valid.") for n in range(3)], False),
    "an approval ends it": (build_round() * 3 + build_round(review="Approved."), False),
    "new tool calls between": ([*build_round(DRAFT, REJECTION, tool("read", {"n": n}, "x")) for n in range(4)], False),
    "uncaptured replies": (build_round(None, None) * 3, False),
    "concurrent replies": (
        [step(name, chat(DRAFT, at=(index / 10, 5))) for index, name in enumerate(["writer", "reviewer"] * 3)],
        False,
    ),
}


@pytest.mark.parametrize(("spans", "is_loop"), CASES.values(), ids=CASES)
def test_reply_cycle(spans, is_loop):
    assert list_signals(spans) == ["reply_cycle"] * is_loop


@pytest.mark.parametrize("options", [{"reply_cycle": False}, {"reply_similarity": 1}, {"cycle_repeats": 4}])
def test_option_suppresses_the_finding(options):
    assert list_signals(REWORDED_ROUNDS, **options) == []


def test_finding_fields():
    record = judge(agent(*build_round() * 7))

    (finding,) = record.findings
    assert (record.verdict, finding.severity, finding.tool, finding.evidence["repeats"]) == ("suspect", "high", None, 7)
    assert finding.title == "A cycle of 2 nearly identical replies repeated 7 times"
