"""Replaces sensitive parts of text and of JSON values with `MASK`."""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from itertools import pairwise
from typing import Any

import msgspec

from collector.support.cache import BoundedCache
from collector.support.credential_fields import (
    FIELD_TRIGGERS,
    MAX_NAME_LENGTH,
    classify_field,
    find_field_values,
    is_credential_value,
    is_header_name,
)
from collector.support.credential_formats import FORMAT_RULES
from collector.support.mask_rule import MaskRule, TextRange, create_finder
from collector.support.personal_data import PERSONAL_DATA_RULES, PERSONAL_FIELD
from collector.support.removed_keys import create_removed_key_rule
from collector.support.rule_scanner import RuleScanner

MASK = "[REDACTED]"

_CREDENTIAL_RULES = (*(MaskRule(trigger, find_field_values) for trigger in FIELD_TRIGGERS), *FORMAT_RULES)
_MAX_CACHED_LENGTH = 128
_JSON_START = re.compile(r'\s*+[{\["]')
_SCHEMA_TYPES = ("string", "integer", "number", "boolean", "array", "object")


class Masker:
    """JSON stays valid unless a pattern matches its syntax, and is re-encoded only if something in it is masked."""

    def __init__(
        self,
        *,
        credentials: bool = True,
        personal_data: bool = False,
        patterns: Iterable[re.Pattern[str]] = (),
        removed_keys: Collection[str] = (),
    ) -> None:
        self._credentials = credentials
        self._personal_data = personal_data
        self._removed_keys = frozenset(removed_keys)
        self._patterns = tuple(patterns)
        rules = (
            *(_CREDENTIAL_RULES if credentials else ()),
            *(PERSONAL_DATA_RULES if personal_data else ()),
            *(MaskRule(b"", create_finder(pattern)) for pattern in self._patterns),
            *map(create_removed_key_rule, removed_keys),
        )
        self.scanner = RuleScanner(rules)
        self._cache = BoundedCache[str, str](self._mask_text, 4096)
        self._is_sensitive_name = BoundedCache[str, bool](self._is_sensitive_field, 4096)

    def mask_text(self, text: str) -> str:
        return self._cache[text] if len(text) <= _MAX_CACHED_LENGTH else self._mask_text(text)

    def mask_value(self, value: Any) -> Any:
        """Return a masked copy of a decoded JSON or OTLP value."""
        match value:
            case str():
                return self.mask_text(value)
            case bytes():
                return self.mask_text(value.decode(errors="surrogateescape")).encode(errors="surrogateescape")
            case dict():
                return self._mask_object(value)
            case list():
                return self._mask_array(value)
            case int() if self._personal_data and self.mask_text(digits := str(value)) != digits:
                return MASK
        return value

    def mask_field(self, name: str, value: Any) -> Any:
        """Like `mask_value`, for the value of a field, whose `name` can mark it as sensitive."""
        if not self._is_sensitive_name[name[-MAX_NAME_LENGTH:]]:
            return self.mask_value(value)
        match value:
            case None | bool():
                return value
            case list():
                return [self.mask_field(name, item) for item in value]
            case dict() if value.get("type") in _SCHEMA_TYPES:
                return self._mask_object(value)
            case dict():
                return self._mask_leaves(name, self._mask_object(value))
        return MASK if self._is_sensitive_value(name, value) else self.mask_value(value)

    def _is_sensitive_field(self, name: str) -> bool:
        return bool(
            (self._credentials and classify_field(name)) or (self._personal_data and PERSONAL_FIELD.search(name[-32:]))
        )

    def _is_sensitive_value(self, name: str, value: object) -> bool:
        kind = classify_field(name)
        return is_credential_value(kind, str(value)) if kind else any(map(str.isdigit, str(value)))

    def _mask_leaves(self, name: str, value: Any) -> Any:
        match value:
            case None | bool():
                return value
            case list():
                return [self._mask_leaves(name, item) for item in value]
            case dict():
                return {key: self._mask_leaves(name, item) for key, item in value.items()}
        return MASK if self._is_sensitive_value(name, value) else value

    def _mask_object(self, members: dict[str, Any]) -> dict[str, Any]:
        # Headers and environment variables are often written as {"name": …, "value": …}.
        label = members.get("name", members.get("key"))
        value_name = label if type(label) is str else "value"
        return {
            self.mask_text(key): self.mask_field(name, item)
            for key, item in members.items()
            if self._removed_keys.isdisjoint((key, name := value_name if key == "value" else key))
        }

    def _mask_array(self, items: list[Any]) -> list[Any]:
        """An item is named by the one before it in a command line, and in a (header, value) pair."""
        return [
            self.mask_field(previous, item)
            if type(previous) is str and (previous.startswith("-") or (len(items) == 2 and is_header_name(previous)))
            else self.mask_value(item)
            for previous, item in pairwise([None, *items])
        ]

    def _mask_text(self, text: str) -> str:
        finders = self.scanner.select_finders([text.encode(errors="replace")]).get(0)
        if not finders:
            return text
        if _JSON_START.match(text):
            text = _replace_ranges(text, sorted(self._find_contextual_matches(text)))
            try:
                value = msgspec.json.decode(text)
                masked = self.mask_value(value)
                encoded = msgspec.json.encode(masked).decode()
                # Decoding drops the earlier values of a repeated key, with their colons. They were not masked.
                return text if masked == value and encoded.count(":") == text.count(":") else encoded
            except msgspec.DecodeError, UnicodeError, RecursionError:
                pass
        return _replace_ranges(text, sorted([*find_ranges(text) for find_ranges in finders]))

    def _find_contextual_matches(self, json_text: str) -> Iterator[TextRange]:
        """Yield the matches that depend on JSON syntax, such as of `"id": "\\d+"`. No decoded string has them."""
        for pattern in self._patterns:
            for match in pattern.finditer(json_text):
                if match[0] and not pattern.search(match[0].partition('"')[0]):
                    yield match.span()


def _replace_ranges(text: str, ranges: list[TextRange]) -> str:
    parts: list[str] = []
    position = 0
    for start, end in ranges:
        if start >= position:
            parts += (text[position:start], MASK)
        position = max(position, end)
    return "".join([*parts, text[position:]])


@cache
def _get_credential_masker() -> Masker:
    return Masker()


def mask_credentials(text: str) -> str:
    return _get_credential_masker().mask_text(text)
