import pytest

from processors.phrase_matcher import PhraseMatcher, split_words

CASES = {
    "any case and punctuation": ("timed out", "It TIMED, out!", True),
    "not inside an identifier": ("timeout", "timeout_ms in timeout.py", False),
    "an apostrophe": ("can't open", "I can’t open it", True),
    "either word": ("rate limit|limits", "rate limits", True),
    "an optional word": ("access is? denied", "access denied", True),
    "a gap": ("no ~ found", "no such red car found", True),
    "too wide a gap": ("no ~ found", "no a b c d e found", False),
    "a gap stays in its sentence": ("no ~ found", "No. It was found", False),
    "a whole sentence": (". timeout .", "Failed. Timeout.", True),
    "part of a sentence": (". timeout .", "Set the timeout.", False),
    "an excluded word": ("quota exceeded !disk", "Disk full: quota exceeded", False),
}


@pytest.mark.parametrize(("phrase", "text", "matches"), CASES.values(), ids=CASES.keys())
def test_phrase_syntax(phrase, text, matches):
    assert PhraseMatcher({"hit": [phrase]}).find_labels(split_words(text)) == (["hit"] if matches else [])


def test_labels_are_unique_and_in_definition_order():
    matcher = PhraseMatcher({"first": ["beta", "gamma"], "second": ["alpha"]})

    assert matcher.find_labels(split_words("alpha beta gamma")) == ["first", "second"]
