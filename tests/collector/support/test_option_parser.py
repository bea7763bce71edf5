import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import pytest

from collector.options import ConfigErrors, Duration, Secret, require_at_least
from collector.support.endpoint import Endpoint
from collector.support.option_parser import parse_options
from collector.support.tls import ClientTls

type Mode = Literal["auto", "1.3"]


@dataclass(frozen=True, kw_only=True)
class Limits:
    low: int = 1
    high: int = 9

    def __post_init__(self):
        require_at_least(self, low=0)


@dataclass(frozen=True, kw_only=True)
class Rule:
    pattern: re.Pattern[str]
    kind: str = field(default="other", metadata={"key": "class"})


@dataclass(frozen=True, kw_only=True)
class Options:
    name: str = "a"
    count: int = 1
    cap: int | None = 5
    ratio: float = 0.5
    on: bool = True
    mode: Mode = "auto"
    wait: Duration = field(default=Duration(1.0))
    secret: Secret | None = None
    path: Path | None = None
    listen: Endpoint | None = None
    tools: frozenset[str] = frozenset()
    rules: tuple[Rule, ...] = ()
    prices: dict[str, float] = field(default_factory=dict)
    limits: Limits = field(default_factory=lambda: Limits(high=20))
    extra: Limits | None = None
    either: int | list[int] = 0
    anything: Any = None


VALID_VALUES = {
    "a number as text": ("name", 12, "12"),
    "a quoted number": ("count", "12", 12),
    "an integral float": ("count", 1e3, 1000),
    "a bare key keeps the default": ("count", None, 1),
    "null unsets an optional value": ("cap", None, None),
    "no is false": ("on", "no", False),
    "a choice that looks like a number": ("mode", 1.3, "1.3"),
    "milliseconds": ("wait", "500ms", 0.5),
    "several units": ("wait", "1m30s", 90),
    "a fraction of an hour": ("wait", "1.5h", 5400),
    "zero needs no unit": ("wait", 0, 0),
    "a secret": ("secret", "abc", Secret("abc")),
    "a home-relative path": ("path", "~/x", Path.home() / "x"),
    "a name and port": ("listen", "localhost:1", Endpoint("localhost", 1)),
    "IPv6": ("listen", "[::1]:4317", Endpoint("::1", 4317)),
    "every interface": ("listen", ":4317", Endpoint("", 4317)),
    "a set": ("tools", ["a", "a", "b"], frozenset("ab")),
    "a renamed key": ("rules", [{"pattern": "x+", "class": "t"}], (Rule(pattern=re.compile("x+"), kind="t"),)),
    "a mapping": ("prices", {"m": 2}, {"m": 2.0}),
    "a section keeps the rest of its default": ("limits", {"low": 2}, Limits(low=2, high=20)),
    "a bare key enables a section": ("extra", None, Limits()),
    "the second type of a union": ("either", [1], [1]),
    "anything": ("anything", {"a": [1]}, {"a": [1]}),
}

INVALID_VALUES = {
    "a fraction": ({"count": 1.5}, 'count: must be an integer, got "1.5"'),
    "true as a number": ({"count": True}, "count: must be an integer"),
    "infinity": ({"ratio": "1e999"}, "ratio: must be a number"),
    "a number as a boolean": ({"on": 1}, "on: must be true or false"),
    "a wrong choice": ({"mode": "fast"}, 'mode: must be one of auto, 1.3, got "fast"'),
    "a duration with no unit": ({"wait": 5}, "wait: must be a duration"),
    "days": ({"wait": "1d"}, "wait: must be a duration"),
    "a negative duration": ({"wait": "-1s"}, "wait: must be a duration"),
    "a URL to listen on": ({"listen": "http://localhost:1"}, "listen: must be host:port"),
    "a port alone": ({"listen": 4317}, "listen: must be host:port"),
    "a port too high": ({"listen": "a:65536"}, "listen: the port must be"),
    "text for a list": ({"tools": "abc"}, "tools: must be a list"),
    "a bad pattern": ({"rules": [{"pattern": "("}]}, "rules.0.pattern: is not a regular expression"),
    "a missing key": ({"rules": [{}]}, "rules.0.pattern: is required"),
    "a misspelt key is not also missing": ({"rules": [{"patern": "a"}]}, "rules.0.patern: unknown option; did you"),
    "a section's own check": ({"limits": {"low": -1}}, "limits.low: must be 0 or more"),
    "neither type": ({"either": "x"}, "either: must be an integer, or must be a list"),
}


@pytest.mark.parametrize(("key", "raw", "value"), VALID_VALUES.values(), ids=VALID_VALUES.keys())
def test_valid_values_are_converted(key, raw, value):
    assert getattr(parse_options(Options, {key: raw}), key) == value


@pytest.mark.parametrize(("raw", "message"), INVALID_VALUES.values(), ids=INVALID_VALUES.keys())
def test_invalid_values_are_rejected(raw, message):
    with pytest.raises(ConfigErrors) as raised:
        parse_options(Options, raw)

    assert len(raised.value.errors) == 1
    assert str(raised.value).startswith(message)


def test_all_errors_are_reported_together():
    with pytest.raises(ConfigErrors) as raised:
        parse_options(Options, {"nmae": 1, "count": "x", "prices": {"a": "x", "b": "y"}})

    assert [error.path for error in raised.value.errors] == [("nmae",), ("count",), ("prices", "a"), ("prices", "b")]


def test_missing_keys_come_from_the_base():
    base = Options(count=7, limits=Limits(low=3, high=4))

    assert parse_options(Options, {"limits": {"high": 5}}, base) == Options(count=7, limits=Limits(low=3, high=5))
    assert parse_options(Options, None, base) == base


def test_type_error_names_a_no_break_space_without_quoting_the_value():
    with pytest.raises(ConfigErrors, match=r"got a single value that contains a no-break space \(U\+00A0\); replace"):
        parse_options(ClientTls, "ca_file:\N{NO-BREAK SPACE}ca.pem")
