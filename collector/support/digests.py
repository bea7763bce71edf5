"""Digests by which arguments and results are compared."""

import re

from xxhash import xxh3_64_intdigest


def compute_digest(text: str | bytes) -> int:
    return xxh3_64_intdigest(text.encode() if isinstance(text, str) else text)


def compute_stable_digest(text: str) -> int:
    """Equal for texts that differ only in case, timestamps, durations and generated ids."""
    # A pattern runs only if a substring that it requires is present: a substring search is many times cheaper.
    text = text.lower()
    if text.count("-") >= 4:
        *leading_parts, last_part = _UUID_TAIL.split(text)
        text = "".join([part[:-8] for part in leading_parts]) + last_part
    if ":" in text and b"0:00" in text.encode().translate(_DIGITS_TO_ZERO):
        text = _TIME.sub("", text)
    for required_substrings, pattern in _VOLATILE_PATTERNS:
        for substring in required_substrings:
            if substring in text:
                text = pattern.sub("", text)
                break
    return compute_digest(text)


def _build_lookbehind(*words: str) -> str:
    return "(?:" + "|".join(rf"(?<=\b{word})" for word in words) + ")"


_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_UUID_TAIL = re.compile(r"-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}\b")
_TIME = re.compile(r"\d(?:\d{3}-\d\d-\d\d[t ]\d\d:\d\d[\d:.,]*|\d:(?<!\w\d\d:)\d\d:\d\d[\d.]*)", re.ASCII)
_VALUE = r"""\\?["']?\s?[:=]\s?\\?["']?[\w.:+-]+"""
_UNIT = r"(?:[_-]?(?:ms|s|time))?"
_ID_QUALIFIERS = ("request", "req", "trace", "span", "correlation", "call", "message", "response")
_ID_KEY = _build_lookbehind(
    *(f"{qualifier}{separator}id" for qualifier in _ID_QUALIFIERS for separator in ("", "[_-]"))
)
_ID_PREFIXES = ("req", "call", "toolu", "msg", "resp")
_ID_PREFIX = _build_lookbehind(*(f"{prefix}." for prefix in _ID_PREFIXES))

# Each pattern starts with a literal or a character class and then looks behind. `re` scans for that 20 times faster
# than for an alternation.
_VOLATILE_PATTERNS = [
    (required_substrings, re.compile(pattern, re.ASCII))
    for required_substrings, pattern in [
        (("id",), rf"id(?={_VALUE}){_ID_KEY}{_VALUE}"),
        (("id",), r"""id(?<=\bid)["']:\s?["'](?=[a-z_-]*\d)[\w-]{12,}"""),
        *(((key,), rf"{key}{_build_lookbehind(key)}{_VALUE}") for key in ("timestamp", "ts")),
        *(
            ((key,), rf"{key}{_build_lookbehind(key)}{_UNIT}{_VALUE}")
            for key in ("elapsed", "duration", "latency", "took")
        ),
        (_ID_PREFIXES, rf"[_-]{_ID_PREFIX}(?=[a-z]*\d)[a-z0-9]{{4,}}"),
        # Unix time, from seconds to nanoseconds.
        (("1",), r"1(?<!\w1)[5-9]\d{8}(?:\d{3}){0,3}(?:\.\d+)?\b"),
    ]
]
