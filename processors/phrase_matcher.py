"""Matches many phrases against a text, at a cost that depends on the text length and not the phrase count.

A phrase is a space-separated list of terms. `a|b` matches either word, `a?` is optional, `~` matches up to four
words within one sentence, `.` matches a sentence boundary, and `!a` excludes any text that contains that word. A
phrase is evaluated only if the text contains its keyword: the upper-case term, or else the longest.
"""

import re
from collections.abc import Iterable, Mapping
from functools import cache, cached_property
from string import ascii_lowercase, ascii_uppercase, punctuation, whitespace

# Paths, identifiers and decimals remain single tokens, so no word matches inside them.
_SEPARATORS = (whitespace + punctuation).translate(str.maketrans("", "", "./_-!?"))
_NORMALIZATION_TABLE = bytes.maketrans(
    f"{ascii_uppercase}!?{_SEPARATORS}".encode(), f"{ascii_lowercase}..{' ' * len(_SEPARATORS)}".encode()
)
_UNICODE_REPLACEMENTS = (("’", "'"), ("‘", "'"), ("“", " "), ("”", " "), ("—", " "), ("…", ". "), ("\xa0", " "))


def split_words(text: str) -> list[bytes]:
    """Return lower-case words without apostrophes, and `.` at sentence boundaries. Bytes split and hash faster."""
    if not text.isascii():
        for character, replacement in _UNICODE_REPLACEMENTS:
            text = text.replace(character, replacement)
    spaced = f". {text} . ".replace("'", "").encode("utf-8", "replace").translate(_NORMALIZATION_TABLE)
    return spaced.replace(b"...", b".").replace(b". ", b" . ").split()


class _Phrase:
    """One phrase. Its pattern is compiled on first use, since most phrases are never evaluated."""

    def __init__(self, source: str) -> None:
        included, _, excluded_words = source.replace("'", "").partition(" !")
        self.excluded_words = excluded_words.encode().replace(b"|", b" ").split()
        self._terms = included.split()
        required_terms = [term for term in self._terms if term not in ("~", ".") and not term.endswith("?")]
        required_terms.sort(key=lambda term: (term.isupper(), min(map(len, term.split("|")))), reverse=True)
        self.keywords, *self.required_words = (term.lower().encode().split(b"|") for term in required_terms)
        self.is_single_word = len(self._terms) == 1

    @cached_property
    def pattern(self) -> re.Pattern[bytes]:
        parts = [] if self._terms[0] == "." else [" "]
        for term in self._terms:
            alternatives = "|".join(map(re.escape, term.lower().removesuffix("?").split("|")))
            if term == "~":
                parts.append(r"(?:[^ .][^ ]* ){0,4}")
            else:
                parts.append(f"(?:(?:{alternatives}) )?" if term.endswith("?") else f"(?:{alternatives}) ")
        return re.compile("".join(parts).encode())


_parse_phrase = cache(_Phrase)
"""Matchers share their phrases, so that each pattern is compiled once."""


class PhraseMatcher[Label]:
    def __init__(self, phrases: Mapping[Label, Iterable[str]]) -> None:
        self._labels = list(phrases)
        self._phrases_by_keyword: dict[bytes, list[tuple[int, _Phrase]]] = {}
        for rank, group in enumerate(phrases.values()):
            for phrase in map(_parse_phrase, group):
                entry = rank, phrase
                for keyword in phrase.keywords:
                    self._phrases_by_keyword.setdefault(keyword, []).append(entry)
        self._keywords = frozenset(self._phrases_by_keyword)

    def find_labels(self, words: list[bytes]) -> list[Label]:
        """Return the labels that have a phrase matching `words`, in definition order."""
        keywords = self._keywords.intersection(words)
        if not keywords:
            return []
        present_words = set(words)
        ranks: list[int] = []
        text = b""
        for keyword in keywords:
            for rank, phrase in self._phrases_by_keyword[keyword]:
                for alternatives in phrase.required_words:
                    if present_words.isdisjoint(alternatives):
                        break
                else:
                    if rank in ranks or not present_words.isdisjoint(phrase.excluded_words):
                        continue
                    if phrase.is_single_word or phrase.pattern.search(text := text or b" ".join(words) + b" "):
                        ranks.append(rank)
        ranks.sort()
        return [self._labels[rank] for rank in ranks]


def join_alternatives(words: str) -> str:
    """Convert whitespace-separated `words` to one phrase term that matches any of them."""
    return "|".join(words.split())
