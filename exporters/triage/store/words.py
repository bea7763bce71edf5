"""Tokenizes text for the full-text index and for queries on it."""

import re
import unicodedata

MAX_WORD_LENGTH = 40

_UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
"""Thai, kana, Han and Hangul, in which a search term is usually a part of a longer sequence."""
_WORD = re.compile(rf"[^\W_{_UNSPACED}]+")
_UNSPACED_SEQUENCE = re.compile(rf"[{_UNSPACED}]+")
_DIACRITIC = re.compile(r"[\u0300-\u036f]")


def split_words(text: str) -> list[str]:
    """Return the distinct words without case or diacritics. A script without spaces gives overlapping bigrams."""
    text = text.casefold()
    bigrams: list[str] = []
    if not text.isascii():
        text = unicodedata.normalize("NFC", _DIACRITIC.sub("", unicodedata.normalize("NFKD", text))).casefold()
        bigrams = [part[index : index + 2] for part in _UNSPACED_SEQUENCE.findall(text) for index in range(len(part))]
    return [word[:MAX_WORD_LENGTH] for word in dict.fromkeys(_WORD.findall(text) + bigrams)]
