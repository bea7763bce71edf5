"""Converts text to hashed n-grams of words (of characters in Chinese and Japanese) and of their word classes.

A change to the features or the word classes invalidates every trained model: increment `FEATURE_VERSION` with it.
"""

import re
import string
from array import array
from functools import cache
from itertools import chain, repeat
from operator import and_
from zlib import crc32
lazy import unicodedata

from collector.support.text_model.word_classes import (
    END_CLASS,
    START_CLASS,
    UNSPACED_SCRIPT,
    ClassIds,
    find_word_classes,
    list_unspaced_classes,
    load_word_classes,
)

FEATURE_VERSION = 1
BLOCK_SIZE = 1 << 19
"""The first block of indexes holds the n-grams of the text, and the second those of its word classes."""
FEATURE_COUNT = 2 * BLOCK_SIZE

type Features = set[int]
"""Indexes below `FEATURE_COUNT`. Combine the features of several texts with `|`."""

_INDEX_MASK = BLOCK_SIZE - 1
_MAX_CHARACTER_NGRAM_LENGTH = 4
_MAX_CACHED_WORDS = 4096

_UNSPACED_CHARACTER = re.compile("([\u2000-\U0010ffff¿¡«»])")
_SEPARATORS = string.punctuation.translate(str.maketrans("", "", ".,?!:'"))
_ASCII_TABLE = bytes.maketrans(
    f"{string.ascii_uppercase}{string.digits}!{_SEPARATORS}".encode(),
    f"{string.ascii_lowercase}{'0' * 10}.{' ' * len(_SEPARATORS)}".encode(),
)


class _Namespace:
    """Hashes n-grams with one seed. Continuing a CRC hashes an n-gram without building it."""

    def __init__(self, name: str) -> None:
        seed = self._seed = crc32(name.encode(errors="replace"))
        self._start_hash = crc32(b"^", seed)
        self._words: dict[bytes, tuple[int, int, ClassIds]] = {}
        """A cache of each word's hash, feature index and classes."""

        # There are few classes, so the indexes of all their n-grams are computed in advance.
        class_names = load_word_classes().names

        def list_class_indexes(prefix_hash: int) -> array[int]:
            return array("I", [crc32(name, prefix_hash) & _INDEX_MASK | BLOCK_SIZE for name in class_names])

        self._class_unigrams = list_class_indexes(seed)
        self._class_pairs = [
            (list_class_indexes(crc32(name, seed)), list_class_indexes(crc32(name, seed ^ 1))) for name in class_names
        ]
        """By the id of the first class: the indexes of its bigrams and of its skip-grams, by the id of the second."""

    def add_word_ngrams(self, indexes: list[int], tokens: list[bytes]) -> list[int]:
        """Append the unigrams and bigrams of `tokens` to `indexes`, and return the classes of `tokens`."""
        words, previous_hash = self._words, self._start_hash
        class_ids: list[int] = []
        indexes.append(previous_hash & _INDEX_MASK)
        for token in (*tokens, b"$"):
            indexes.append(crc32(token, previous_hash) & _INDEX_MASK)
            try:
                previous_hash, index, word_class_ids = words[token]
            except KeyError:
                previous_hash, index, word_class_ids = self._cache_word(token)
            indexes.append(index)
            class_ids += word_class_ids
        return class_ids

    def add_class_ngrams(self, indexes: list[int], class_ids: list[int]) -> None:
        """Append unigrams, bigrams and skip-grams: pairs with one or two classes between, to tolerate word order."""
        pairs = self._class_pairs
        # Where no class precedes at that distance, the unigram is repeated, which adds no feature.
        unigrams = bigrams = distance_1 = distance_2 = distance_3 = self._class_unigrams
        for class_id in (START_CLASS, *class_ids, END_CLASS):
            indexes += unigrams[class_id], bigrams[class_id], distance_2[class_id], distance_3[class_id]
            distance_3, distance_2 = distance_2, distance_1
            bigrams, distance_1 = pairs[class_id]

    def _cache_word(self, word: bytes) -> tuple[int, int, ClassIds]:
        if len(self._words) >= _MAX_CACHED_WORDS:
            self._words.clear()
        word_hash = crc32(word, self._seed)
        entry = self._words[word] = word_hash, word_hash & _INDEX_MASK, find_word_classes(word)
        return entry


_get_namespace = cache(_Namespace)


def extract_features(text: str, namespace: str = "") -> Features:
    """Return the n-grams of `text`. The same n-gram in another `namespace` is another feature."""
    is_unspaced = False
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).lower().replace("’", "'")
        is_unspaced = UNSPACED_SCRIPT.search(text) is not None
    hasher = _get_namespace(namespace)
    indexes: list[int] = []
    class_ids = hasher.add_word_ngrams(indexes, _split_tokens(text))
    hasher.add_class_ngrams(indexes, list_unspaced_classes(text) if is_unspaced else class_ids)
    return set(indexes)


def extract_character_features(text: str) -> Features:
    """Return the n-grams of up to 4 characters, which identify a language better than words do."""
    characters = list(map(str.encode, f" {text.lower()} ", repeat("utf-8"), repeat("replace")))
    hashes = [list(map(crc32, characters))]
    for offset in range(1, _MAX_CHARACTER_NGRAM_LENGTH):
        hashes.append(list(map(crc32, characters[offset:], hashes[-1], strict=False)))
    return set(map(and_, chain(*hashes), repeat(_INDEX_MASK)))


def _split_tokens(text: str) -> list[bytes]:
    """Split `text` into UTF-8 words and punctuation marks, with ASCII in lower case and every digit replaced by 0."""
    if not text.isascii():
        text = " ".join(_UNSPACED_CHARACTER.split(text))
    data = text.encode("utf-8", "replace").translate(_ASCII_TABLE)
    return data.replace(b".", b" . ").replace(b",", b" , ").replace(b"?", b" ? ").replace(b":", b" : ").split()
