"""The prefilter: one pass over text, JSON or protobuf finds the rules that may apply to it."""

import threading
from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import accumulate

lazy import hyperscan

from collector.support.mask_rule import Finder, MaskRule

_scan_lock = threading.Lock()
"""A database has one scratch space, which concurrent scans must not share."""


class RuleScanner:
    def __init__(self, rules: Sequence[MaskRule]) -> None:
        self._unconditional_finders = {rule.find_ranges for rule in rules if not rule.trigger}
        self._rules = [rule for rule in rules if rule.trigger]

    @cached_property
    def _database(self) -> hyperscan.Database:
        """Compiled at the first scan, because the compiler takes 5 MiB."""
        return _compile_triggers(tuple(rule.trigger for rule in self._rules))

    def select_finders(self, items: Sequence[bytes]) -> dict[int, set[Finder]]:
        """Return the finders of the rules that may apply, by index in `items`. An item with none is omitted."""
        finders = {index: {*self._unconditional_finders} for index in range(len(items)) if self._unconditional_finders}
        end_offsets: list[int] = []

        def record_match(rule_index: int, _start: int, end: int, _flags: int, _context: object) -> None:
            if not end_offsets:
                end_offsets.extend(accumulate(len(item) + 1 for item in items))
            finders.setdefault(bisect_left(end_offsets, end - 1), set()).add(self._rules[rule_index].find_ranges)

        if self._rules and items:
            with _scan_lock:
                self._database.scan(b"\n".join([b"", *items, b""]), record_match)
        return finders


@lru_cache(maxsize=16)
def _compile_triggers(triggers: tuple[bytes, ...]) -> hyperscan.Database:
    database = hyperscan.Database()
    database.compile(expressions=list(triggers), ids=list(range(len(triggers))), flags=hyperscan.HS_FLAG_CASELESS)
    return database
