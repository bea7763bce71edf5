"""Types and errors for a component's options, which are the fields of a frozen, keyword-only dataclass."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NewType

Duration = NewType("Duration", float)
"""Seconds. A file writes it as `500ms` or `1m30s`."""


@dataclass(frozen=True)
class Secret:
    """A string that `str` and `repr` mask."""

    value: str = field(repr=False)

    def __str__(self) -> str:
        return "[hidden]"


class ConfigError(Exception):
    """One option is invalid. Raise it from `__post_init__`; the loader adds the file and the line."""

    def __init__(self, key: str | tuple[str | int, ...], message: str) -> None:
        super().__init__(message)
        self.path = (key,) if isinstance(key, str) else key
        self.message = message


class ConfigErrors(Exception):
    """All errors of one section, with paths relative to that section."""

    def __init__(self, errors: Iterable[ConfigError]) -> None:
        self.errors = list(errors)
        super().__init__("; ".join(f"{'.'.join(map(str, error.path))}: {error.message}" for error in self.errors))


def require_at_least(options: object, **minimums: float) -> None:
    """Raise `ConfigError` for an option below its minimum. None is accepted."""
    for key, minimum in minimums.items():
        value = getattr(options, key)
        if value is not None and value < minimum:
            raise ConfigError(key, f"must be {minimum} or more, got {value}")


def require_positive_durations(options: object, *keys: str) -> None:
    for key in keys:
        if (seconds := getattr(options, key)) <= 0:
            raise ConfigError(key, f"must be longer than 0s, got {seconds:g}s")


def require_fractions(options: object, *keys: str) -> None:
    for key in keys:
        if not 0 <= (value := getattr(options, key)) <= 1:
            raise ConfigError(key, f"must be between 0 and 1, got {value:g}")
