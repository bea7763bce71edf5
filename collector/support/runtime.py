"""Settings of the interpreter and its allocator, for a process that handles many requests."""

import ctypes
import gc

_GC_THRESHOLD = 50_000
"""Allocations between garbage collections. Span facts have no cycles, so frequent collections would free nothing."""

_MIB = 1024 * 1024
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_mallopt, _malloc_trim = (getattr(ctypes.CDLL(None), name, lambda *_: 0) for name in ("mallopt", "malloc_trim"))
"""Only glibc has these functions, or needs them."""


def tune_allocator() -> None:
    """Call before any thread starts.

    Buffers of a typical request are reused, since page faults cost more than the copy itself. Larger buffers are
    unmapped immediately, and all threads share one arena, so that no thread retains its own peak allocation.
    """
    _mallopt(_M_MMAP_THRESHOLD, 4 * _MIB)
    _mallopt(_M_TRIM_THRESHOLD, 8 * _MIB)
    _mallopt(_M_ARENA_MAX, 1)


def release_free_memory() -> None:
    """Return the free pages inside the heap to the system; `free` returns only those at its end."""
    _malloc_trim(0)


def tune_garbage_collection() -> None:
    """Call once everything is imported."""
    gc.freeze()
    gc.set_threshold(_GC_THRESHOLD)
