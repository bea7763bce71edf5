"""A cache for the hot path. A hit is one dict lookup, whereas `lru_cache` also reorders a list."""

from collections.abc import Callable


class BoundedCache[Key, Value](dict[Key, Value]):
    """`cache[key]` is `compute(key)`. The cache is cleared when it holds `max_size` entries."""

    __slots__ = ("_compute", "_max_size")

    def __init__(self, compute: Callable[[Key], Value], max_size: int) -> None:
        self._compute, self._max_size = compute, max_size

    def __missing__(self, key: Key) -> Value:
        if len(self) >= self._max_size:
            self.clear()
        value = self[key] = self._compute(key)
        return value
