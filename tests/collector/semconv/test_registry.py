"""The merged tables of all conventions."""

import pytest

from collector.semconv import attribute_index
from collector.semconv.attribute_index import AttributeIndex, get_attribute_index
from collector.semconv.registry import FACT_KEYS, merge_by_priority


def test_tables_interleave_by_priority():
    merged = merge_by_priority([{"c": (30, 3), "a": (10, 1)}, {"b": (20, 2)}])

    assert list(merged.items()) == [("a", 1), ("b", 2), ("c", 3)]


def test_equal_priorities_are_rejected():
    with pytest.raises(ValueError, match="keys 'a' and 'b' both have priority 10"):
        merge_by_priority([{"a": (10, 1)}, {"b": (10, 2)}])


def test_every_declared_fact_is_a_field_of_the_index():
    assert FACT_KEYS.keys() <= set(AttributeIndex.__struct_fields__)


@pytest.mark.parametrize(
    ("keys", "expected_index"),
    [([b"agent.name", b"gen_ai.agent.name"], 1), ([b"agent.name", b"gen_ai.workflow.name"], 0)],
)
def test_precedence_is_per_key_and_not_per_convention(keys, expected_index):
    assert get_attribute_index(keys).agent == expected_index


def test_the_cache_is_bounded_by_its_total_key_count(monkeypatch):
    monkeypatch.setattr(attribute_index, "_MAX_CACHED_KEYS", 1000)
    conversation = [b"llm.input_messages.%d.message.role" % number for number in range(420)]

    for key_count in range(400, 420):
        index = get_attribute_index(conversation[:key_count])

    assert index.attribute_count == 419
    assert len(attribute_index._index_cache) <= 3
