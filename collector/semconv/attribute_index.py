"""The index of each fact in a span's attribute list.

An instrumentation repeats a few key lists with different values. Each list is matched against the conventions once
and cached, so the cost per span does not depend on the number of conventions.
"""

import re
from collections.abc import Iterable
from typing import Any

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from collector.model import Anomaly, Kind, Role
from collector.otlp.enrich import is_added_key
from collector.otlp.views import clear_field, serialize_message
from collector.semconv.convention import Adapter, KindTable
from collector.semconv.flattened_reply import count_flattened_documents, index_flattened_reply
from collector.semconv.registry import ADAPTERS, FACT_KEYS, IMPLIED_KINDS, KIND_KEYS, MARKER_KEYS

_MAX_CACHED_KEYS = 200_000
"""The total over all cached key lists. A flattened conversation can have thousands of keys in each."""
_MIN_KEYS_PER_INDEX = 25
"""A shorter list counts as this many keys, for the fixed size of its index."""
_MODEL_CALL_FACTS = {"input_tokens", "output_tokens", "usage", "finish", "prompt", "messages"}
_PROMPT_FACTS = {"flat_history_marker", "history", "arguments", "user_prompt"}
"""The facts in which `prompts` searches for a user message."""
_CALL_KEY = re.compile(
    r"(?:(?:prompt|input|completion|output)[._]?tokens?(?:[._]?count)?|tokens?[._](?:prompt|input|completion|output)"
    r"|tool[._]?(?:args|arguments|input|output|result))$",
    re.IGNORECASE | re.MULTILINE,
)
"""Keys that suggest a model or tool call, whatever their prefix."""


class AttributeIndex(Struct, kw_only=True, gc=False):
    """Indexes into an attribute list. The optional fields are the facts of `FACT_KEYS`."""

    attribute_count: int
    kind_tables: list[tuple[int, KindTable]]
    implied_kind: tuple[Kind, Role]
    implied_anomaly: Anomaly
    lacks_prompt: bool
    markers: list[tuple[int, str]]
    adapters: list[Adapter]
    value_indexes: dict[str, int]
    """By key. Empty if there are no `adapters`."""
    flat_texts: list[int] | None
    """None if the span has no flattened reply."""
    flat_requests: list[tuple[int, int | None]]
    flat_document_count: int
    flat_history: list[tuple[int, str, str, int]] | None = None
    """The flattened input messages, indexed on first use: message number, key, key within a tool call, value index."""
    flat_roles: tuple[tuple[int, int], ...] = ()
    """Message number and role index of the messages in `flat_history` that have no tool request or result."""
    operation: int | None = None
    execution_id: int | None = None
    mcp_method: int | None = None
    server_address: int | None = None
    history: int | None = None
    flat_history_marker: int | None = None
    uncached_input_tokens: int | None = None
    total_tokens: int | None = None
    reasoning_tokens: int | None = None
    input_audio_tokens: int | None = None
    output_audio_tokens: int | None = None
    agent: int | None = None
    entity: int | None = None
    metadata: int | None = None
    conversation: int | None = None
    user: int | None = None
    history_length: int | None = None
    documents: int | None = None
    app_root: int | None = None
    tool: int | None = None
    call_id: int | None = None
    arguments: int | None = None
    result: int | None = None
    requested_model: int | None = None
    model: int | None = None
    parameters: int | None = None
    provider: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    token_details: int | None = None
    usage: int | None = None
    finish: int | None = None
    prompt: int | None = None
    user_prompt: int | None = None
    messages: int | None = None
    text: int | None = None
    requests: int | None = None
    raw_output: int | None = None
    final_result: int | None = None
    error_type: int | None = None
    error_code: int | None = None
    error_message: int | None = None
    http_status: int | None = None
    grpc_status: int | None = None
    exit_code: int | None = None


_KNOWN_KEYS = {*KIND_KEYS, *IMPLIED_KINDS, *MARKER_KEYS, *ADAPTERS} | {*keys for keys in FACT_KEYS.values()}
_index_cache: dict[int, AttributeIndex] = {}
_cached_key_count = 0
_FACTS_BY_KEY: dict[str, list[tuple[str, int]]] = {}
for _fact, _keys in FACT_KEYS.items():
    for _rank, _key in enumerate(_keys):
        _FACTS_BY_KEY.setdefault(_key, []).append((_fact, _rank))


def get_span_attribute_index(attributes: Any) -> AttributeIndex:
    """Like `get_attribute_index`, for the `attributes` of a `SpanView`, from which it detaches `values`.

    What remains is the keys, and serializing them costs half as much as creating an object for each.
    """
    clear_field(attributes, "values")
    signature = xxh3_64_intdigest(serialize_message(attributes))
    return _index_cache.get(signature) or _add_index(signature, attributes.keys[:])


def get_attribute_index(keys: list[bytes]) -> AttributeIndex:
    """Raise `UnicodeDecodeError` if a key is not UTF-8."""
    signature = xxh3_64_intdigest(b"\0".join(keys), len(keys) + 1)
    return _index_cache.get(signature) or _add_index(signature, keys)


def _add_index(signature: int, keys: Iterable[bytes]) -> AttributeIndex:
    global _cached_key_count
    if _cached_key_count >= _MAX_CACHED_KEYS:
        _index_cache.clear()
        _cached_key_count = 0
    index = _index_cache[signature] = _build_index([key.decode() for key in keys])
    _cached_key_count += max(index.attribute_count, _MIN_KEYS_PER_INDEX)
    return index


def _build_index(keys: list[str]) -> AttributeIndex:
    """Flattened messages give each turn of a conversation a new key list, so a key that no convention has is cheap."""
    value_indexes = {key: value_index for value_index, key in enumerate(keys) if key in _KNOWN_KEYS}
    ranked = [(rank, fact, key) for key in value_indexes for fact, rank in _FACTS_BY_KEY.get(key, ())]
    facts: dict[str, Any] = {fact: value_indexes[key] for _, fact, key in sorted(ranked, reverse=True)}
    joined_keys = "\n".join(keys)
    texts, requests = index_flattened_reply(keys)
    implied_kind = _infer_kind(value_indexes, facts, has_reply=texts is not None)
    adapters = [adapter for key, adapter in ADAPTERS.items() if key in value_indexes]
    markers = [(value_indexes[key], key) for key in MARKER_KEYS if key in value_indexes]
    if "triage." in joined_keys:
        markers += [(value_index, key) for value_index, key in enumerate(keys) if is_added_key(key)][:1]
    return AttributeIndex(
        attribute_count=len(keys),
        kind_tables=[(value_indexes[key], table) for key, table in KIND_KEYS.items() if key in value_indexes],
        implied_kind=implied_kind,
        implied_anomaly="unrecognized" if implied_kind == ("step", "") and _has_call_key(joined_keys) else "",
        adapters=adapters,
        value_indexes={key: value_index for value_index, key in enumerate(keys)} if adapters else {},
        lacks_prompt=_PROMPT_FACTS.isdisjoint(facts),
        markers=markers,
        flat_texts=texts,
        flat_requests=requests,
        flat_document_count=count_flattened_documents(keys) if "retrieval.documents." in joined_keys else 0,
        **facts,
    )


def _has_call_key(joined_keys: str) -> bool:
    lowered = joined_keys.lower()
    return ("token" in lowered or "tool" in lowered) and _CALL_KEY.search(joined_keys) is not None


def _infer_kind(value_indexes: dict[str, int], facts: dict[str, int], *, has_reply: bool) -> tuple[Kind, Role]:
    """Return the kind that the keys imply. A model name alone implies none: baggage copies it to every span."""
    kinds = [kind for key, kind in IMPLIED_KINDS.items() if key in value_indexes]
    # A failed call has no usage or reply, but it names its provider or has request parameters.
    is_request = not {"provider", "parameters"}.isdisjoint(facts) and ("step", "infrastructure") not in kinds
    if not (has_reply or is_request or not _MODEL_CALL_FACTS.isdisjoint(facts)):
        kinds = [kind for kind in kinds if kind != ("model", "")]
    return kinds[0] if kinds else ("step", "")
