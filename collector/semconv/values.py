"""Conversion of attribute values of any type to the type that a fact requires."""

import ast
import gc
import re
import warnings
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import isfinite
from string import ascii_letters, digits
from typing import Any

import msgspec

from collector.otlp.views import get_oneof_field, has_field

MAX_NESTING_DEPTH = 256
"""Keeps every recursive reader of parsed content far from the interpreter's recursion limit."""
_MAX_NAME_LENGTH = 256
_MAX_LITERAL_LENGTH = 8192
_MAX_COUNT = 10**12
_decode_json = msgspec.json.Decoder().decode
encode_canonical_json = msgspec.json.Encoder(order="sorted").encode
_JSON_START = re.compile(r"""(\[)?\s*\{\s*["']""")
_JSON_INITIALS = frozenset('{["-0123456789tfn \t\r\n')
_PLACEHOLDER_WORDS = ("redacted", "hidden", "masked", "omitted", "elided", "scrubbed", "not serializable", "n/a")
_PLACEHOLDER = re.compile(
    rf"[\W_]{{0,3}}+(?:{'|'.join(_PLACEHOLDER_WORDS)})\b(?: due to .{{0,60}})?[\W_]{{0,3}}|__redacted__|\*{{3,}}",
    re.IGNORECASE,
)
"""Text that instrumentations write in place of content."""
_CONTENT_INITIALS = frozenset(ascii_letters + digits) - {*word[0] + word[0].upper() for word in _PLACEHOLDER_WORDS}
"""Characters that start no placeholder. A failed match costs ten times as much as this lookup."""


class ValuesByKey(Mapping[str, Any]):
    """A span's attributes. Each `AnyValue` object is created on access, since it costs more than the lookup."""

    __slots__ = ("_value_indexes", "_values")

    def __init__(self, value_indexes: dict[str, int], values: Sequence[Any]) -> None:
        self._value_indexes, self._values = value_indexes, values

    def __getitem__(self, key: str) -> Any:
        return self._values[self._value_indexes[key]]

    def __contains__(self, key: object) -> bool:
        return key in self._value_indexes

    def __iter__(self) -> Iterator[str]:
        return iter(self._value_indexes)

    def __len__(self) -> int:
        return len(self._value_indexes)


def convert_any_value(value: Any, *, json_compatible: bool = False) -> Any:
    """Convert an `AnyValue` to Python data. With `json_compatible`, bytes (as Base64), NaN and infinity are strings."""
    if string := value.string_value:
        return string
    match get_oneof_field(value, "value"):
        case None:
            return None
        case "array_value":
            return [convert_any_value(item, json_compatible=json_compatible) for item in value.array_value.values[:]]
        case "kvlist_value":
            return convert_attributes(value.kvlist_value.values[:], json_compatible=json_compatible)
        case "bytes_value" if json_compatible:
            return b64encode(value.bytes_value).decode()
        case "double_value" if json_compatible and not isfinite(value.double_value):
            return str(value.double_value)
        case field_name:
            return getattr(value, field_name)


def convert_attributes(attributes: Iterable[Any], *, json_compatible: bool = False) -> dict[str, Any]:
    """Convert `KeyValue` messages to a dict, with `convert_any_value` for the values."""
    return {
        item.key: (value := item.value).string_value or convert_any_value(value, json_compatible=json_compatible)
        for item in attributes
    }


def read_text(value: Any) -> str:
    """Return a string value unchanged, and any other value as JSON."""
    if string := value.string_value:
        return string  # type: ignore[no-any-return]
    data = convert_any_value(value)
    return "" if data is None or data == "" else msgspec.json.encode(data).decode()


def format_canonical_text(data: Any) -> str:
    """Return a string unchanged, and any other data as JSON with sorted keys."""
    return data if type(data) is str else encode_canonical_json(data).decode()


def read_name(value: Any) -> str | None:
    name: str = value.string_value or read_text(value)
    if len(name) > _MAX_NAME_LENGTH:
        name = name[:_MAX_NAME_LENGTH]
    # MLflow encodes every attribute value as JSON.
    return (name.strip('"') if '"' in name else name) or None


def read_optional_name(values_by_key: Mapping[str, Any], key: str) -> str | None:
    return read_name(values_by_key[key]) if key in values_by_key else None


def read_count(value: Any) -> int | None:
    number: int = value.int_value
    if 0 < number < _MAX_COUNT or (not number and has_field(value, "int_value")):
        return number
    return coerce_count(convert_any_value(value))


def coerce_count(data: Any) -> int | None:
    try:
        number = int(data)
    except TypeError, ValueError, OverflowError:
        return None
    return number if 0 <= number < _MAX_COUNT else None


def map_values_by_key(columns: Any) -> dict[str, Any]:
    return dict(zip(columns.keys[:], columns.values[:], strict=False))


def parse_content(content: str) -> Any:
    """Parse JSON or a Python dict literal. Return `content` if it is neither, or exceeds `MAX_NESTING_DEPTH`."""
    if not content or content[0] not in _JSON_INITIALS:
        return content
    try:
        data = _decode_json(content)
    except msgspec.DecodeError, RecursionError:
        if not content.startswith("{'") or len(content) > _MAX_LITERAL_LENGTH:
            return content
        try:
            # Python's parser rejects more than 200 levels of brackets.
            with warnings.catch_warnings(action="ignore"):
                return _decode_json(msgspec.json.encode(ast.literal_eval(content), enc_hook=str))
        except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
            return content
    # Each level takes at least two characters.
    return content if len(content) > 2 * MAX_NESTING_DEPTH and _exceeds_max_depth(data) else data


def _exceeds_max_depth(data: Any) -> bool:
    level = [data]
    for _ in range(MAX_NESTING_DEPTH + 1):
        # The referents of decoded JSON are the items of its lists and dicts, which this collects without a Python loop.
        level = gc.get_referents(*level)
        if not level:
            return False
    return True


def filter_dicts(data: Any) -> list[dict[str, Any]]:
    """Return the dicts in `data`, or none if it is not a list."""
    return [item for item in data if type(item) is dict] if type(data) is list else []


def get_first_value(data: dict[str, Any], keys: Iterable[str], default: Any = None) -> Any:
    """Return the value of the first of `keys` that `data` has."""
    for key in keys:
        if key in data:
            return data[key]
    return default


def is_placeholder(content: str) -> bool:
    return 2 < len(content) < 90 and content[0] not in _CONTENT_INITIALS and _PLACEHOLDER.fullmatch(content) is not None


def is_truncated_json(content: str) -> bool:
    """Whether `content`, which is not valid JSON, is an object or a list of objects that a length limit cut."""
    if not (match := _JSON_START.match(content)):
        return False
    has_open_string = content.replace("\\\\", "").replace('\\"', "").count('"') % 2 == 1
    return has_open_string or not content.rstrip().endswith("}]" if match[1] else "}")


def truncate_middle(content: str, edge_length: int) -> str:
    """Keep the first and the last `edge_length` characters of `content`."""
    return content if len(content) <= 2 * edge_length else f"{content[:edge_length]} … {content[-edge_length:]}"
