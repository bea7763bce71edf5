import pytest

from collector.support.terminal import escape_unprintable

CASES = {
    "plain text is unchanged": ("fetch_article 3", None, "fetch_article 3"),
    "other scripts are unchanged": ("検索 é 🙂", None, "検索 é 🙂"),
    "a color code": ("\x1b[31mred", None, r"\x1b[31mred"),
    "an 8-bit control sequence": ("\x9b2J", None, r"\x9b2J"),
    "a forged line": ("a\r\nb", None, r"a\r\nb"),
    "a direction override": ("a\u202eb", None, r"a\u202eb"),
    "a lone surrogate": ("\ud83d", None, r"\ud83d"),
    "at the limit": ("abcd", 4, "abcd"),
    "past the limit": ("abcde", 4, "abc…"),
}


@pytest.mark.parametrize(("text", "limit", "expected"), CASES.values(), ids=CASES.keys())
def test_escape_unprintable(text, limit, expected):
    assert escape_unprintable(text, limit) == expected
