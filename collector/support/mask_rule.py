"""One kind of sensitive text: a cheap test for it, and an exact search."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

type TextRange = tuple[int, int]
type Finder = Callable[[str], Iterable[TextRange]]


class MaskRule(NamedTuple):
    trigger: bytes
    """Matches the UTF-8 of all text that the rule applies to, also inside JSON or protobuf. If empty, it always does.

    A Hyperscan expression, which ignores case and has no lookarounds. Newlines enclose the scanned data.
    """
    find_ranges: Finder


def create_finder(pattern: re.Pattern[str], group: int = 0) -> Finder:
    return lambda text: [match.span(group) for match in pattern.finditer(text) if match[group]]


def create_rule(trigger: bytes, pattern: str) -> MaskRule:
    """The rule masks the group `value` of each match, or the whole match if `pattern` has no such group."""
    compiled = re.compile(pattern)
    return MaskRule(trigger, create_finder(compiled, compiled.groupindex.get("value", 0)))
