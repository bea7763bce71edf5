"""Checks the syntax, size and depth of JSON text without building its values."""

import re
from itertools import accumulate

import msgspec

MAX_JSON_DEPTH = 256
"""Protobuf parsers accept 100 nested messages, and a message takes at most two levels of JSON."""

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
_BRACKETS_TO_BRACES = bytes.maketrans(b"[]", b"{}")
_NON_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_DEPTH_CHANGES = {ord("{"): 1, ord("}"): -1}


def exceeds_delimiter_count(limit: int, delimiters: bytes, text: bytes | msgspec.Raw) -> bool:
    """Whether the bytes in `delimiters` occur more than `limit` times outside strings."""
    if len(text) <= limit or sum(map(bytes(text).count, delimiters)) <= limit:
        return False
    escaped = re.escape(delimiters)
    return bool(re.match(rb'(?:(?:[^"%b]++|"(?:[^"\\]++|\\.)*+")*+[%b]){%d}+' % (escaped, escaped, limit + 1), text))


def exceeds_max_depth(text: bytes | msgspec.Raw) -> bool:
    """Whether `text`, which may be invalid, nests deeper than `MAX_JSON_DEPTH`. Too slow to call on every request."""
    return MAX_JSON_DEPTH + 1 in accumulate(map(_DEPTH_CHANGES.__getitem__, extract_brackets(bytes(text))))


def is_valid_json(text: bytes) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except msgspec.DecodeError, RecursionError:
        return False
    return True


def extract_brackets(text: bytes) -> bytes:
    """Return the brackets and braces that are outside strings, all as braces."""
    return _STRING.sub(b"", text).translate(_BRACKETS_TO_BRACES, _NON_BRACKETS)
