"""Finds the error indicator of a message, ignoring tracebacks, URLs and quoted input."""

import re
from functools import cache
from itertools import pairwise

from processors.error_classifier.indicators import (
    OVERRIDDEN_BY,
    ErrorIndicator,
    classify_name,
    classify_status,
    refine_indicator,
)
from processors.error_classifier.phrases import PHRASES
from processors.phrase_matcher import PhraseMatcher, split_words

_MAX_MESSAGE_LENGTH = 1000
_MAX_TRACEBACK_LENGTH = 20_000
_TRACEBACK = "Traceback (most recent call last)"
_PYTHON_FRAME = "\n  File "
_UNINDENTED = re.compile(r"\n\S")
_JS_FRAME = "\n    at "

# Each pattern is applied only if its marker occurs: a substring test is much faster than a regex search.
_QUOTED = r"""
    QUOTE
    (?: (?<=[\w:]\ .) (?<!['"]:\ .) (?<![Ee]rror\ .) (?<!\b[Ee]rror:\ .) (?<!essage:\ .) (?<!code:\ .) (?<!status\ .)
      | (?<=^') | (?<=KeyError\(.)
      | (?<=(?:input|param|query|_name)['"]:\ .) | (?<=(?:input|param|query|_name)['"]:.)
    )
    [^QUOTE\n]{0,200} QUOTE (?!\w)
"""
_IGNORED_PATTERNS = [
    ("://", re.compile(r"://\S+")),
    ("?", re.compile(r"\?\w+=\S*")),
    ("input_value=", re.compile(r"input_value=.*")),
    ("loc", re.compile(r"""loc['"]: ?[\[(][^\])]{0,200}""")),
    # Quoted text in prose is input. Quoted text in an error body is the message itself.
    *((quote, re.compile(_QUOTED.replace("QUOTE", quote), re.VERBOSE)) for quote in "'\"`"),
]

_PREFIX = re.compile(
    r"""
      (?:\w++\.)*+ (?P<type>[A-Z]\w*[a-z][A-Z]\w*) (?:[(:]|$)
    | (?:An\ error\ occurred\ )? \( (?P<aws_or_azure>\w+) \)
    | (?P<http>[45]\d\d) (?:$|[,:]|\ [A-Z{(-]|\ status)
    | \d\d?\ (?P<grpc>[A-Z_]+):
    | (?P<code>[A-Za-z]++(?:_[A-Za-z]++)++) $
    | MCP\ error\ (?P<mcp>-\d+)
    | (?P<handoff>Command) \( (?:update|goto|graph)=
    | (?P<cancel>(?i:
        (?:the\ |this\ )? (?:(?:operation|request|run|task|stream|context|\w+\ span)\ (?:was\ )?)?
        (?:cancell?ed|aborted) (?:\ by\ (?:the\ )?(?:user|caller|client))?
        (?:\.?$ | :\ (?:None$|\{))                 # OpenInference appends the error's data
      | the\ user\ aborted\ a\ request
      ))
    """,
    re.VERBOSE,
)
_NAMED_TYPE = re.compile(r"[A-Z](?<!\w.)\w+(?:Error|Exception|Timeout|Exceeded)\b")
_NAMED_CODES = [
    ("StatusCode.", re.compile(r"StatusCode\.\w+")),
    ("net::", re.compile(r"net::(\w+)")),  # browser network errors
    ("error", re.compile(r"""['"]error['"]: ?['"]([a-z]+(?:_[a-z]+)+)['"]""")),
]

_STATUSES = frozenset(b"%d" % status for status in range(400, 600))
_STATUS_PREFIXES = frozenset(
    b"http http/1.1 http/2 status code status_code statuscode error returned answered responded many".split()
)


def refine_by_message(indicator: ErrorIndicator | None, message: str) -> ErrorIndicator | None:
    """Apply, until `indicator` is final: the leading type or code, other named types, an HTTP status, then phrases."""
    text = _strip_traceback(message)
    if prefix := _PREFIX.match(text):
        group = prefix.lastgroup
        if group == "cancel":
            return refine_indicator(indicator, "cancel")
        indicator = refine_indicator(indicator, "handoff" if group == "handoff" else classify_name(prefix[group or 0]))
        if indicator not in OVERRIDDEN_BY:
            return indicator
    for marker, pattern in _IGNORED_PATTERNS:
        if marker in text:
            text = pattern.sub(" _ ", text)
    for name in _find_names(text):
        indicator = refine_indicator(indicator, classify_name(name))
    words = split_words(text)
    if not _STATUSES.isdisjoint(words):
        indicator = refine_indicator(indicator, _find_status_indicator(words))
    if indicator in OVERRIDDEN_BY:
        for candidate in _build_phrase_matcher(indicator).find_labels(words):
            indicator = refine_indicator(indicator, candidate)
    return indicator


def _find_names(text: str) -> list[str]:
    """Return the error codes in `text`, then the exception types."""
    names = []
    for marker, pattern in _NAMED_CODES:
        if marker in text:
            names += pattern.findall(text)
    # A type's suffix cannot start the text, as in "Error code: 429".
    tail = text[1:]
    if "Error" in tail or "Exce" in tail or "Timeout" in tail:
        names += _NAMED_TYPE.findall(text)
    return names


@cache
def _build_phrase_matcher(indicator: ErrorIndicator | None) -> PhraseMatcher[ErrorIndicator]:
    """Include only the phrases that can override `indicator`, directly or after another has."""
    candidates = set(OVERRIDDEN_BY[indicator])
    while additional := {*OVERRIDDEN_BY.get(candidate, ()) for candidate in candidates} - candidates:
        candidates |= additional
    return PhraseMatcher({label: phrases for label, phrases in PHRASES.items() if label in candidates})


def _strip_traceback(message: str) -> str:
    """Return the text before a traceback or, if there is none, the traceback's final exception line."""
    text = message[:_MAX_MESSAGE_LENGTH]
    if "\n" not in text:
        return text
    head, separator, _ = text.partition(_TRACEBACK)
    if not separator or head.strip():
        return head.partition(_JS_FRAME)[0].strip()
    tail = message[-_MAX_TRACEBACK_LENGTH:]
    last_line = _UNINDENTED.search(tail, tail.rfind(_PYTHON_FRAME) + 1)
    return tail[last_line.start() :][:_MAX_MESSAGE_LENGTH].strip() if last_line else ""


def _find_status_indicator(words: list[bytes]) -> ErrorIndicator | None:
    for previous, word in pairwise(words):
        if word in _STATUSES and previous in _STATUS_PREFIXES:
            return classify_status(int(word))
    return None
