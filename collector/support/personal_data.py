"""E-mail addresses, phone numbers and payment card numbers."""

import re
from collections.abc import Iterator

from collector.support.mask_rule import MaskRule, TextRange, create_rule

_START = r"(?:(?<![\w.+-])|(?<=\\[nrt])|(?<=[^\x00-\x7f])|(?<=[A-Za-z][.-]))"
_END = r"(?![A-Za-z0-9_]|[.:-]\d)"
_CARD = re.compile(
    rf"(?=[2-6]){_START}"
    r"(?:\d{14,16}|\d{19}|\d{4}([ .-])(?:\d{4}\1\d{4}\1\d{4}|\d{6}\1\d{4,5}))(?![A-Za-z0-9_]|[.-]\d)"
)
_CARD_ISSUER = re.compile(r"(?:4|5[0-8]|6|2[2-7]|35)\d{14,15}|3[47]\d{13}|3[0689]\d{12}|(?:4|6)\d{18}")
_PHONE = (
    rf"(?=[+(\d]){_START}(?:"
    r"\+[1-9](?!\d{0,2}\.\d{5})(?:[ .()-]{0,2}\d){7,14}"
    r"|(?:1[ .-])?(?:\([2-9]\d\d\) ?\d{3}[ .-]|[2-9]\d\d-\d{3}-|[2-9]\d\d\.\d{3}\.|[2-9]\d\d \d{3} )\d{4}"
    r"|\(?0[1-9]\d{0,3}\)?[ -](?:\d{3,4}[ -]\d{3,4}|\d{6,8})"
    r"|0[1-9](?:[ .]\d\d){4}"
    rf"){_END}"
)
_FIELD_WORDS = r"(?:phone|mobile|(?<![a-z])tel|fax)(?:[-_. ]?(?:number|no))?|card[-_. ]?number|cv[vc]"
PERSONAL_FIELD = re.compile(rf"(?i)(?:{_FIELD_WORDS})\Z")
"""The name of a field whose digits are personal data in any format."""


def _has_valid_checksum(digits: str) -> bool:
    """The Luhn algorithm."""
    return sum(sum(divmod(int(digit) << index % 2, 10)) for index, digit in enumerate(reversed(digits))) % 10 == 0


def _find_cards(text: str) -> Iterator[TextRange]:
    for match in _CARD.finditer(text):
        digits = re.sub(r"\D", "", match[0])
        if _CARD_ISSUER.fullmatch(digits) and _has_valid_checksum(digits):
            yield match.span()


PERSONAL_DATA_RULES = (
    create_rule(
        rb"(?:@|%40|\\u0040)[\w\\\x80-\xff-]+\.",
        r"(?:(?<![\w.%+-])(?!(?<=\\)[nrt])|(?<=\\[nrt]))[\w.%+-]{1,256}(?:@|%40)(?:[\w-]{1,63}+\.){1,8}[^\W\d_]{2,24}+",
    ),
    # The last alternative is the protobuf encoding of an `int_value` with as many digits as a card number.
    MaskRule(rb"[2-6]\d{13}|\d{4}[ .-](?:\d{4}[ .-]\d{4}|\d{6})[ .-]\d{4}|\x18[\x80-\xff]{6}", _find_cards),
    create_rule(
        rb"(?:\+|\\u002b)[1-9]|\d{3}(?:\) ?|[ .-])\d{3}[ .-]\d{4}"
        rb"|0[1-9]\d{0,3}\)?[ -](?:\d{3,4}[ -]\d{3}|\d{6})|0[1-9](?:[ .]\d\d){4}",
        _PHONE,
    ),
    create_rule(
        rb"(?:phone|mobile|tel|fax|card.?number|cv[vc])(?:[^a-z]|n[ou])",
        rf"""(?i)(?=[pmtfc])(?:{_FIELD_WORDS})[\\"' :=]{{1,12}}+(?P<value>\+?\d(?:[ ()-]{{0,2}}\d){{2,18}})""",
    ),
)
