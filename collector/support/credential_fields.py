"""Credentials that a field name identifies, such as `password=…`, `"api_key": "…"` and `--token …`."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal

from collector.support.mask_rule import TextRange

type FieldKind = Literal["authorization", "cookie", "secret", "token", "ambiguous"]
"""A `token` can be a count. An `ambiguous` name can also hold a word (a model's token) or a path (`PWD`)."""

_KEY_QUALIFIERS = (
    *("api", "access", "secret", "private", "auth", "account", "license", "master"),
    *("signing", "encryption", "subscription", "routing", "write", "application", "admin"),
)
_KEYWORD = (
    r"(?P<authorization>authorization)|(?P<cookie>cookies?)"
    r"|(?P<secret>pass(?:w(?:or)?d|phrase)(?:[-_]?(?:confirm(?:ation)?|hash|\d))?"
    rf"|secret|(?:{'|'.join(_KEY_QUALIFIERS)})[-_. ]?key)"
    r"|(?P<token>(?<=[\w.-])(?:token|pwd)|(?<=[_.-])pass)"
    r"|(?P<ambiguous>token|pwd|credentials?|(?<![a-z])(?:auth|pass))"
)
FIELD_TRIGGERS = (
    # The affixes exclude common text: `tokens`, `token limit`, `time_to_first_token`, `passed`, `author`.
    rb"(?:[^_]|(?:[^t]|[^s]t|[^r]st|[^i]rst|[^f]irst)_)token(?:[^sid_ ]| [^a-z])",
    rb"-[\w-]*token ",
    rb"pass(?:[^_aeis ]| (?:[^a-z]|[a-z]{1,7}[^a-z ]|[a-z]{8}))",
    rb"auth(?:oriz|[^eo_(.]|\.(?:[^p]|p[^y]))",
    rf"(?:{'|'.join(_KEY_QUALIFIERS)}).?key".encode(),
    *(rb"cookie", rb"pwd", rb"secret", rb"credential"),
)

MAX_NAME_LENGTH = 48
_MAX_RESCANNED_QUOTE_LENGTH = 8
_NAME_SUFFIX = re.compile(rf"(?:{_KEYWORD})\Z", re.IGNORECASE | re.ASCII)
_NON_CREDENTIAL_NAME = re.compile(
    r"(?:page|next|continuation|cancellation|first|last|per|[eb]os|pad|stop|max|unexpected)[-_. ]?token\Z",
    re.IGNORECASE,
)
_FLAG = re.compile(r"(?<![\w-])--?[\w-]*+\Z")
_OPENING_TAG = re.compile(r"<[\w:.-]++\Z")
_FIELD = re.compile(
    rf"""(?:{_KEYWORD})(?P<name_quote>\\*+["'])?+(?:\]|\*\*)?+"""
    r"""(?P<separator>[ \t]*+(?:=>|:=|[:=,>])[ \t]*+|[ ]is:?[ ]|[ ]++)"""
    r"(?:(?<=:)\*\*[ ]++)?+"  # The end of a bold Markdown label.
    r"""(?:\[?+b?+(?P<quote>\\*+["']))?""",
    re.IGNORECASE | re.ASCII,
)
_KEYWORD_START = re.compile(rb"a(?=uth)|c(?=ookie|redential)|p(?=ass|wd)|s(?=ecret)|t(?=oken)|k(?=ey)")
_MAX_QUALIFIER_LENGTH = max(map(len, _KEY_QUALIFIERS)) + 1
_QUOTE_OR_NEWLINE = re.compile(r"""(?<!\\)\\*+["']|\n""")
_AFTER_STRING = re.compile(r"""[ ]?(?:[}\])]|,[ ]?\\*+["'{\[]|\Z)""")
_AFTER_PAIR = re.compile(r"""\\*+["'][\])]""")
_WORD = r"""(?:(?![&;,][\w .-]{1,32}=|</)[^\s"'\\]|\\(?![nrtu"'\\]))++"""
_BARE_WORD = re.compile(rf"""(?![{{\[]++[\s"'\\\]}}])(?P<value>{_WORD})""")
_BARE_VALUES = {
    "authorization": re.compile(rf"(?i)(?P<value>(?:digest|oauth|aws4\S*+) [^\r\n]++|(?:[a-z-]{{3,16}} )?{_WORD})"),
    "cookie": re.compile(r"""(?P<value>[\w.%-]{1,64}=(?:="[^"\s]*+"|[^\r\n"'\\])*+)"""),
}
_NON_VALUE = re.compile(
    r"(?i)(?:none|null|nil|true|false|undefined|str|string|required|missing|invalid|expired|incorrect|denied|failed"
    r"|please|the|\[?redacted\]?|\*+|)"
)
_NON_TOKEN = r".{0,5}|\d{1,9}|-?\d++\.[\de-]++"
_NON_VALUES_BY_KIND = {
    "token": re.compile(_NON_TOKEN),
    "ambiguous": re.compile(rf"(?s){_NON_TOKEN}|.{{0,7}}|[/~].*|[A-Z]?[a-z]{{1,15}}|\S*+\s.*"),
}


@lru_cache(maxsize=4096)
def _classify_suffix(suffix: str) -> FieldKind | None:
    match = _NAME_SUFFIX.search(suffix)
    return match.lastgroup if match and not _NON_CREDENTIAL_NAME.search(suffix) else None  # type: ignore[return-value]


def classify_field(name: str) -> FieldKind | None:
    """Return the kind of credential that a field called `name` holds, if any."""
    return _classify_suffix(name[-MAX_NAME_LENGTH:])


def is_credential_value(kind: FieldKind, value: str) -> bool:
    return not _NON_VALUES_BY_KIND.get(kind, _NON_VALUE).fullmatch(value) and not _NON_VALUE.fullmatch(value)


def is_header_name(name: str) -> bool:
    """Whether `name` can be the first item of a (name, value) pair, unlike the one in `["password", "email"]`."""
    return "-" in name or classify_field(name) in ("authorization", "cookie")


def find_field_values(text: str) -> Iterator[TextRange]:
    position = 0
    lower_case = text.encode("ascii", "replace").lower()
    while match := _search_field(text, lower_case, position):
        position = start = match.end()
        name_end = match.start("name_quote" if match["name_quote"] else "separator")
        name = text[max(name_end - MAX_NAME_LENGTH, 0) : name_end].removesuffix("**")
        kind = classify_field(name)
        if kind is None or not _is_assignment(match, name):
            continue
        if quote := match["quote"]:
            if not match["name_quote"] and _AFTER_STRING.match(text, start):
                continue
            end = position = find_closing_quote(text, start, quote)
        elif value := _BARE_VALUES.get(kind, _BARE_WORD).match(text, start):
            position = value.end()
            end = start + len(value[0].rstrip(",;.)]}"))
        else:
            continue
        if is_credential_value(kind, text[start:end]) and _fits_context(match, name, text, end):
            yield start, end
        elif end - start < MAX_NAME_LENGTH or (quote and len(quote) <= _MAX_RESCANNED_QUOTE_LENGTH):
            # A non-value can hold other fields. Rescanning one that they do not terminate would take quadratic time.
            position = start


def _search_field(text: str, lower_case: bytes, position: int) -> re.Match[str] | None:
    """Equal to `_FIELD.search(text, position)`, which is ten times slower. `lower_case` has a byte per character."""
    for keyword in _KEYWORD_START.finditer(lower_case, position):
        qualifier_length = _MAX_QUALIFIER_LENGTH if keyword[0] == b"k" else 0
        for start in range(max(position, keyword.start() - qualifier_length), keyword.end()):
            if match := _FIELD.match(text, start):
                return match
    return None


def _is_assignment(match: re.Match[str], name: str) -> bool:
    match match["separator"].strip():
        case "" if name.endswith(" PASSWORD") and (match["quote"] or "").endswith("'"):
            return True  # SQL.
        case "":
            return (
                not match["name_quote"] and bool(_FLAG.search(name)) and not match.string.startswith("-", match.end())
            )
        case ",":
            return bool(match["name_quote"] and match["quote"]) and is_header_name(re.split("[\"']", name)[-1])
        case ">":
            return bool(_OPENING_TAG.search(name))
        case "is" | "is:":
            return bool(match["secret"])
    return True


def _fits_context(match: re.Match[str], name: str, text: str, end: int) -> bool:
    match match["separator"].strip():
        case ">":
            return text.startswith("</", end)
        case ",":
            return bool(_FLAG.search(name) or _AFTER_PAIR.match(text, end))
        case separator if separator.startswith("is") or (separator == ":" and name.lower().endswith(" key")):
            # In prose, a plain word continues the sentence.
            return bool(match["quote"]) or not text[match.end() : end].isalpha()
    return True


def find_closing_quote(text: str, start: int, opening: str) -> int:
    """Return the end of the string that `opening`, a quote with the backslashes of its escape depth, starts."""
    for match in _QUOTE_OR_NEWLINE.finditer(text, start):
        if match[0] == "\n":
            return match.start()
        # At this depth, each backslash that ends the value is written as 2 * len(opening) backslashes.
        if match[0][-1] == opening[-1] and len(match[0]) % (2 * len(opening)) == len(opening):
            return match.end() - len(opening)
    return len(text)
