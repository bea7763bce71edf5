"""Finds the values of `redact.keys` in text that is not valid JSON: a repr, a query string or truncated JSON."""

import json
import re
from collections.abc import Iterator
from functools import partial

from collector.support.credential_fields import find_closing_quote
from collector.support.mask_rule import MaskRule, TextRange

_QUOTE = r"""\\*+["']"""
_WORD_START = r"(?:(?<![\w.-])|(?<=\\[nrt]))"
_STRING_START = re.compile(rf"b?(?P<quote>{_QUOTE})")
_DELIMITER = re.compile(rf"(?<![\\\w])b?(?P<quote>{_QUOTE})|[()\[\]{{}},;&\s]")


def create_removed_key_rule(key: str) -> MaskRule:
    """The rule masks the value in `'key': value`, `key=value` and `('key', value)`."""
    # JSON writers can escape `/` and non-ASCII characters, and each level of nesting doubles the backslash.
    spellings = sorted({key, json.dumps(key)[1:-1], key.replace("/", r"\/")})
    name = "|".join(r"\\+".join(map(re.escape, spelling.split("\\"))) for spelling in spellings)
    field = re.compile(
        rf"{_WORD_START}(?:{name})(?:{_QUOTE})?\]?[ \t]*+(?P<separator>=>|[:=])\s*+"
        rf"|\({_QUOTE}(?:{name}){_QUOTE},\s*+"
    )
    return MaskRule(name.encode(), partial(_find_values, field))


def _find_values(field: re.Pattern[str], text: str) -> Iterator[TextRange]:
    end = 0
    while match := field.search(text, end):
        if string := _STRING_START.match(text, match.end()):
            start = string.end()
            end = _find_string_end(text, start, string["quote"])
        else:
            start = match.end()
            end = _find_expression_end(text, start, ends_at_space=match["separator"] == "=")
        if start < end:
            yield start, end


def _find_string_end(text: str, start: int, quote: str) -> int:
    """Return the end of `text` if the closing quote is uncertain: a repr doubles the backslash of JSON's `\\"`."""
    end = find_closing_quote(text, start, quote)
    return end if text.startswith(quote, end) and text[end - 1] != "\\" else len(text)


def _find_expression_end(text: str, position: int, *, ends_at_space: bool) -> int:
    """Skip strings and balanced brackets up to a delimiter. A truncated value extends to the end of `text`."""
    depth = 0
    while match := _DELIMITER.search(text, position):
        position, delimiter = match.end(), match[0]
        if quote := match["quote"]:
            position = _find_string_end(text, position, quote) + len(quote)
        elif delimiter in "([{":
            depth += 1
        elif not depth and (delimiter != " " or ends_at_space):
            return match.start()
        elif delimiter in ")]}":
            depth -= 1
    return len(text)
