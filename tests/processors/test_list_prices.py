import random
from datetime import UTC, datetime, timedelta

import pytest
from genai_prices.data_snapshot import get_snapshot

from processors.list_prices import load_price_table, select_tiers
from processors.list_prices.export import extract_tiers
from processors.list_prices.loading import read_price_table

TIMESTAMP = datetime(2026, 6, 1, tzinfo=UTC)


def find_tiers(table, name, provider_id, timestamp):
    prices = table.find_prices(name, provider_id)
    return select_tiers(prices, int(timestamp.timestamp()) * 10**9) if prices else None


def assert_same_tiers(name, provider_id, timestamp):
    try:
        expected = extract_tiers(
            get_snapshot().find_provider_model(name, None, provider_id, None)[1].get_prices(timestamp)
        )
    except LookupError:
        expected = None
    assert find_tiers(load_price_table(), name, provider_id, timestamp) == expected, (name, provider_id, timestamp)


def list_models():
    return [(provider.id, model) for provider in get_snapshot().providers for model in provider.models]


def test_every_model_has_the_rates_of_the_library():
    for provider_id, model in list_models():
        assert_same_tiers(model.id, provider_id, TIMESTAMP)


def test_name_and_provider_variants_resolve_as_in_the_library():
    generator = random.Random(1)
    for provider_id, model in generator.sample(list_models(), 600):
        prefix = generator.choice(["", "", "", f"{provider_id}/", "/", "us.", "unknown/"])
        suffix = generator.choice(["", "", "", "-20250807", "-20251341", "-latest", ":free"])
        name = generator.choice([model.id, model.id.upper(), model.id.replace("-0", "0")])
        for other_id in (None, provider_id, generator.choice(["LiteLLM", "litellm", "aws.bedrock", " Azure", "", "x"])):
            assert_same_tiers(prefix + name + suffix, other_id, TIMESTAMP)


def test_conditional_prices_change_at_the_same_time_as_in_the_library():
    for provider_id, model in list_models():
        for price in model.prices if isinstance(model.prices, list) else ():
            day = getattr(price.constraint, "start_date", TIMESTAMP)
            midnight = datetime(day.year, day.month, day.day, tzinfo=UTC)
            for half_hours in range(48) if hasattr(price.constraint, "start_time") else (-1, 0):
                assert_same_tiers(model.id, provider_id, midnight + timedelta(minutes=30 * half_hours))


def test_the_cache_is_reused_and_rebuilt_if_corrupt(tmp_path):
    read_price_table(tmp_path)
    [path] = tmp_path.iterdir()
    content, inode = path.read_bytes(), path.stat().st_ino

    read_price_table(tmp_path)
    assert path.stat().st_ino == inode

    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    read_price_table(tmp_path)
    assert path.read_bytes() == content


def test_the_table_loads_without_a_writable_cache(tmp_path):
    (tmp_path / "file").touch()

    [(_, rates)] = find_tiers(read_price_table(tmp_path / "file" / "cache"), "gpt-4o", None, TIMESTAMP)

    assert rates[:2] == pytest.approx((2.5, 10))
