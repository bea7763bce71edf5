"""Parses the scalar values of a config file as the types that options declare.

String options may be secrets, so an error quotes the value only for a number, boolean, duration or choice.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from collector.options import ConfigError, Duration, Secret
from collector.support.endpoint import Endpoint

_SECONDS_PER_UNIT = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_DECIMAL = r"[0-9]+(?:\.[0-9]*)?|\.[0-9]+"
_DURATION_PART = re.compile(rf"({_DECIMAL})({'|'.join(_SECONDS_PER_UNIT)})")
_DURATION = re.compile(rf"(?:{_DURATION_PART.pattern})++")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_QUOTABLE = re.compile(r"[\w .,+-]{0,20}")


class _NumberLiteral:
    """A number that keeps its source text, so that a string option receives `0042` or `1.10` unchanged."""

    text: str


class _IntLiteral(_NumberLiteral, int):
    pass


class _FloatLiteral(_NumberLiteral, float):
    pass


def resolve_scalar(text: str) -> object:
    """Resolve an unquoted scalar. As in YAML 1.2, `no`, `12:30` and dates remain strings."""
    if text in ("true", "True", "TRUE", "false", "False", "FALSE"):
        return text.lower() == "true"
    number: _NumberLiteral
    if re.fullmatch(r"[-+]?[0-9](_?[0-9]){0,30}", text):
        number = _IntLiteral(text)
    elif re.fullmatch(rf"[-+]?({_DECIMAL})([eE][-+]?[0-9]+)?", text):
        number = _FloatLiteral(text)
    else:
        return text
    number.text = text
    return number


def create_type_error(expected: str, raw: object, *, quote: bool = False) -> ConfigError:
    if raw is None:
        actual = "nothing"
    elif isinstance(raw, Mapping):
        actual = "a mapping"
    elif isinstance(raw, list | tuple):
        actual = "a list"
    elif quote and _QUOTABLE.fullmatch(parse_string(raw)):
        actual = f'"{parse_string(raw)}"'
    elif isinstance(raw, str) and "\N{NO-BREAK SPACE}" in raw:
        actual = "a single value that contains a no-break space (U+00A0); replace it with a space"
    else:
        actual = "a single value"
    return ConfigError((), f"must be {expected}, got {actual}")


def parse_string(raw: object) -> str:
    if isinstance(raw, _NumberLiteral):
        return raw.text
    if isinstance(raw, bool):
        return str(raw).lower()
    if isinstance(raw, str | int | float | Path):
        return str(raw)
    raise create_type_error("text", raw)


def parse_choice(choices: Sequence[Any], raw: object) -> Any:
    by_name = {parse_string(choice): choice for choice in choices}
    if isinstance(raw, str | int | float) and parse_string(raw) in by_name:
        return by_name[parse_string(raw)]
    raise create_type_error(f"one of {', '.join(by_name)}", raw, quote=True)


def _parse_bool(raw: object) -> bool:
    if isinstance(raw, bool | str) and (value := _BOOLEANS.get(str(raw).lower())) is not None:
        return value
    raise create_type_error("true or false", raw, quote=True)


def _parse_float(raw: object, expected: str = "a number") -> float:
    number = resolve_scalar(raw) if isinstance(raw, str) else raw
    if isinstance(number, bool) or not isinstance(number, int | float) or not math.isfinite(number):
        raise create_type_error(expected, raw, quote=True)
    return float(number)


def _parse_int(raw: object) -> int:
    number = _parse_float(raw, "an integer")
    if not number.is_integer():
        raise create_type_error("an integer", raw, quote=True)
    return int(raw if isinstance(raw, int) else number)


def _parse_duration(raw: object) -> float:
    text = parse_string(raw) if isinstance(raw, str | int | float) else ""
    if text == "0":
        return 0.0
    parts = _DURATION_PART.findall(text) if _DURATION.fullmatch(text) else []
    seconds = sum(float(amount) * _SECONDS_PER_UNIT[unit] for amount, unit in parts)
    if not parts or not math.isfinite(seconds):
        raise create_type_error("a duration in ms, s, m or h, such as 500ms or 1m30s", raw, quote=True)
    return seconds


def _parse_path(raw: object) -> Path:
    text = parse_string(raw)
    if not text or "\0" in text:
        raise ConfigError((), "must be the path of a file or directory")
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise ConfigError((), "starts with the home directory of an unknown user") from None


def _parse_pattern(raw: object) -> re.Pattern[str]:
    try:
        return re.compile(parse_string(raw))
    except (re.error, OverflowError) as error:
        raise ConfigError((), f"is not a regular expression: {error}") from None


SCALAR_PARSERS: dict[Any, Callable[[object], object]] = {
    str: parse_string,
    bool: _parse_bool,
    int: _parse_int,
    float: _parse_float,
    Duration: _parse_duration,
    Secret: lambda raw: Secret(parse_string(raw)),
    Path: _parse_path,
    re.Pattern: _parse_pattern,
    Endpoint: lambda raw: Endpoint.parse(parse_string(raw), key=()),
}
