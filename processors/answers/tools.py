"""Classifies a tool by the words in its name."""

import re
from functools import lru_cache

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def _parse_word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


READ_VERBS = _parse_word_set("""
    analyse analyze browse calculate can check compare compute count describe estimate explain fetch find get glob grep
    has inspect is list load locate look lookup ls preview read recall retrieve scan scrape search show summarise
    summarize think validate verify view
""")
WRITE_VERBS = _parse_word_set("""
    add append apply approve archive assign book buy cancel change charge close commit copy create delete deploy disable
    edit enable exchange execute forward grant insert install invite issue make mark merge modify move notify order pay
    place post publish push put refund register remove rename reply reschedule reserve reset restart revoke run save
    schedule send set share submit transfer update upload upsert write
""")
_TOOL_WRITE_VERBS = WRITE_VERBS | _parse_word_set("""
    abort accept activate attach authorise authorize ban clear clone configure confirm cordon deactivate decline deny
    destroy detach dispatch drain drop enroll erase evict flush freeze increase kill launch lock migrate mount mute
    overwrite patch pause promote provision purge reassign reboot reject reload renew reopen replace resize restore
    resume revert roll rollback rotate scale sell shutdown stop subscribe suspend sync terminate toggle trigger truncate
    turn unassign unblock uninstall unlock unsubscribe upgrade wipe withdraw
""")
"""These verbs are ambiguous in prose, so they apply only to tool names."""
_AMBIGUOUS_VERBS = _parse_word_set("order issue exchange place run execute")
_CONJUNCTIONS = _parse_word_set("and or then")

_SHELLS = _parse_word_set("bash sh zsh shell powershell pwsh terminal cmd repl python ipython jupyter interpreter exec")
_EXECUTE_WORDS = _parse_word_set("run execute eval evaluate executor execution runner")
_PROGRAMS = _parse_word_set("code command commands script cell js javascript typescript notebook program")

_HANDOFF_WORDS = _parse_word_set("transfer handoff handover hand connect route forward")
_HUMAN_WORDS = _parse_word_set("human humans person operator representative staff live")


_MESSAGE_VERBS = _parse_word_set("send post reply notify")
_MESSAGE_WORDS = _parse_word_set("email mail message sms text notification slack chat user customer direct channel to")


def _split_name(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def _find_verb(words: list[str]) -> str | None:
    """Return the first verb, since later ones are mostly used as nouns."""
    return next((word for word in words if word in READ_VERBS or word in _TOOL_WRITE_VERBS), None)


@lru_cache(maxsize=2048)
def is_mutating_tool(name: str) -> bool:
    """Return whether `name` implies a side effect. A name that starts with a noun (`order_status`) does not."""
    words = _split_name(name)
    return _find_verb(words) in _TOOL_WRITE_VERBS - _AMBIGUOUS_VERBS and READ_VERBS.isdisjoint(words)


@lru_cache(maxsize=2048)
def extract_topics(name: str) -> frozenset[str]:
    return frozenset(word.removesuffix("s") for word in _split_name(name))


@lru_cache(maxsize=2048)
def is_messaging_tool(name: str) -> bool:
    words = set(_split_name(name))
    return bool(words & _MESSAGE_VERBS) and words <= _MESSAGE_VERBS | _MESSAGE_WORDS


@lru_cache(maxsize=2048)
def is_read_only_tool(name: str) -> bool:
    """Return whether `name` implies no side effect. A name with no known verb does not."""
    words = _split_name(name)
    verb = _find_verb(words)
    # `check_in`, `check_out` and the second half of `find_and_replace` have side effects.
    also_mutates = not _CONJUNCTIONS.isdisjoint(words) or (verb == "check" and not {"in", "out"}.isdisjoint(words))
    return verb in READ_VERBS and not also_mutates


@lru_cache(maxsize=2048)
def is_shell_tool(name: str) -> bool:
    """Return whether `name` implies that the tool executes arbitrary commands or code."""
    words = set(_split_name(name))
    if words & _EXECUTE_WORDS:
        return bool(words & _PROGRAMS or words & _SHELLS)
    return bool(words & _SHELLS) and words.isdisjoint(READ_VERBS) and words.isdisjoint(WRITE_VERBS)


@lru_cache(maxsize=2048)
def is_human_handoff_tool(name: str) -> bool:
    words = set(_split_name(name))
    return "escalate" in words or bool(words & _HANDOFF_WORDS and words & _HUMAN_WORDS)


def is_output_format_tool(name: str) -> bool:
    """Structured output is requested as a tool that is named after its class, such as `WeatherReport`."""
    if not name[:1].isupper() or "_" in name:
        return False
    words = _split_name(name)
    return not words or not (words[0] in READ_VERBS or words[0] in WRITE_VERBS or is_shell_tool(name))
