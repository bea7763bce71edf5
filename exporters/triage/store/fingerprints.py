"""Replaces the parts of a text that vary between occurrences: numbers, ids, times and addresses."""

import re

MAX_MESSAGE_LENGTH = 200
"""The length at which the engine truncates an error message."""
TRUNCATED_FINGERPRINT_LENGTH = 100

_VARIABLE_PATTERNS = (
    r"[a-z][a-z0-9+.-]{1,15}://[^\s'\"<>]+",  # URL
    r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+",  # e-mail address
    r"(?:[a-z][a-z0-9-]*\.)+[a-z][a-z0-9-]*:\d+",  # host and port
    r"(?<=host=')[^']+",  # urllib3's host
    r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",  # UUID
    r"[0-9a-fA-F]{0,4}(?::[0-9a-fA-F]{0,4}){2,7}(?![A-Za-z0-9])",  # IPv6 address
    r"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*,?(?= +(?:\w{3} +)?\d)",
    r"[A-Za-z]*\d[A-Za-z0-9]*",  # number, quantity or id
    r"[a-f]{6,}(?![A-Za-z0-9])",  # hexadecimal id without a digit
    r"(?<=[_-])(?=[a-z]*[A-Z])[A-Za-z]{12,}(?![A-Za-z0-9])",  # mixed-case id after a prefix
)
_VARIABLE = re.compile(rf"(?<![A-Za-z0-9])(?:{'|'.join(_VARIABLE_PATTERNS)})", re.ASCII)
_ADJACENT_WILDCARDS = re.compile(r"\*(?:[-+.,:/_ ]{0,2}\*)+")
_NUMBERED_WORD = re.compile(r"(?<![A-Za-z0-9])([A-Za-z]*[G-Zg-z][A-Za-z]*)\d+(?![A-Za-z0-9])")


def fingerprint_message(message: str) -> str:
    fingerprint = _replace_variables(message)
    # The truncation point moves with the lengths of the variable parts.
    return fingerprint[:TRUNCATED_FINGERPRINT_LENGTH] if len(message) >= MAX_MESSAGE_LENGTH else fingerprint


def fingerprint_name(name: str) -> str:
    """Like `fingerprint_message`, but `worker17` keeps its word."""
    return _replace_variables(_NUMBERED_WORD.sub(r"\1*", name))


def _replace_variables(text: str) -> str:
    return _ADJACENT_WILDCARDS.sub("*", _VARIABLE.sub("*", text))
