"""Maps words to the language-independent classes in `word_classes.txt`."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

START_CLASS, END_CLASS = 0, 1
"""The ids of the classes that enclose every text."""

UNSPACED_SCRIPT = re.compile("[\u3040-\u9fff]")
_ELIDED_ARTICLE = re.compile(rb"^(?:[ldnms]|qu)'")
_MAX_STEM_LENGTH = 20

type ClassIds = tuple[int, ...]


class WordClasses(NamedTuple):
    names: list[bytes]
    """By class id."""
    by_word: dict[bytes, ClassIds]
    by_stem: dict[bytes, ClassIds]


def find_word_classes(word: bytes) -> ClassIds:
    """Return the classes of `word` or else of its longest stem, or none if it is unknown."""
    _, by_word, by_stem = load_word_classes()
    if b"'" in word and word not in by_word:
        word = _ELIDED_ARTICLE.sub(b"", word)
    if word in by_word:
        return by_word[word]
    stem = word[:_MAX_STEM_LENGTH]
    while stem and stem not in by_stem:
        stem = stem[:-1]
    return by_stem.get(stem, ())


def list_unspaced_classes(text: str) -> list[int]:
    """Return the classes of the known words in the normalized Chinese or Japanese `text`, in order."""
    return [*find_word_classes(word.encode()) for word in _compile_unspaced_pattern().findall(text)]


@cache
def load_word_classes() -> WordClasses:
    ids_by_name = {b"#start": START_CLASS, b"#end": END_CLASS}
    entries: dict[bytes, ClassIds] = {}
    class_ids: ClassIds = ()
    for line in Path(__file__).with_suffix(".txt").read_bytes().splitlines():
        if line.startswith(b"["):
            names = line.strip(b"[]").split()
            class_ids = tuple(ids_by_name.setdefault(b"#" + name, len(ids_by_name)) for name in names)
        elif not line.startswith(b"#"):
            entries |= dict.fromkeys(line.split(), class_ids)
    return WordClasses(
        list(ids_by_name),
        {word: class_ids for word, class_ids in entries.items() if not word.endswith(b"*")},
        {word[:-1]: class_ids for word, class_ids in entries.items() if word.endswith(b"*")},
    )


@cache
def _compile_unspaced_pattern() -> re.Pattern[str]:
    words = filter(UNSPACED_SCRIPT.search, map(bytes.decode, load_word_classes().by_word))
    return re.compile("|".join([*sorted(words, key=len, reverse=True), "[.!?:。]"]))
