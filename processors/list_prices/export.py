"""Writes the data of genai-prices to stdout, encoded for `PriceTable`. Only a child process imports this module."""

import sys
from compression import zstd
from datetime import UTC, date, datetime
from math import inf
from typing import Any

import msgspec
from genai_prices import types
from genai_prices.data_snapshot import get_snapshot

from processors.list_prices.rates import Price, Tiers
from processors.list_prices.table import Clause, ConditionalTiers, Model, Provider

_RATE_NAMES = (
    "input_mtok",
    "output_mtok",
    "cache_read_mtok",
    "cache_write_mtok",
    "input_audio_mtok",
    "output_audio_mtok",
)


def _convert_provider(provider: types.Provider) -> Provider:
    models = [Model(_convert_clause(model.match), _encode_raw(_convert_prices(model))) for model in provider.models]
    return Provider(
        provider.id,
        _convert_clause(provider.provider_match),
        _convert_clause(provider.model_match),
        provider.fallback_model_providers or [],
        zstd.compress(msgspec.msgpack.encode(models)),
    )


def _encode_raw(value: object) -> msgspec.Raw:
    return msgspec.Raw(msgspec.msgpack.encode(value))


def _convert_clause(clause: object) -> Clause:
    """Each clause class has one field, whose name is the operator. A missing clause matches nothing."""
    if clause is None:
        return "or_", []
    operator, operand = next(iter(vars(clause).items()))
    if isinstance(operand, list):
        return operator, [_convert_clause(item) for item in operand]
    return operator, operand if operator == "regex" else str(operand).lower()


def _convert_prices(model: types.ModelInfo) -> list[ConditionalTiers]:
    prices = model.prices if isinstance(model.prices, list) else [types.ConditionalPrice(prices=model.prices)]
    return [_convert_conditional_price(price) for price in prices]


def _convert_conditional_price(price: types.ConditionalPrice) -> ConditionalTiers:
    tiers = extract_tiers(price.prices)
    match price.constraint:
        case None:
            return ConditionalTiers(tiers)
        case types.StartDateConstraint(start_date=start_date):
            return ConditionalTiers(tiers, start_date)
        case types.TimeOfDateConstraint(start_time=start_time, end_time=end_time):
            start, end = (
                datetime.combine(date(2000, 1, 1), value, value.tzinfo or UTC).astimezone(UTC).time()
                for value in (start_time, end_time)
            )
            return ConditionalTiers(tiers, daily_interval=(start, end))
    # A later version of the library can add a kind of constraint. No estimate is better than a wrong one.
    return ConditionalTiers([])


def extract_tiers(list_price: Any) -> Tiers:
    prices = [getattr(list_price, name) for name in _RATE_NAMES]
    if prices[0] is None and any(price is not None for price in vars(list_price).values()):
        return []  # The model is not priced per token.
    tier_starts = {tier.start for price in prices if isinstance(price, types.TieredPrices) for tier in price.tiers}
    tiers = []
    for limit in [*sorted(tier_starts), inf]:
        rates = {
            name.removesuffix("_mtok"): _get_rate(price, limit) for name, price in zip(_RATE_NAMES, prices, strict=True)
        }
        tier_price = Price(input=rates.pop("input") or 0.0, output=rates.pop("output") or 0.0, **rates)
        tiers.append((limit, tier_price.get_rates()))
    return tiers


def _get_rate(price: Any, input_tokens: float) -> float | None:
    if not isinstance(price, types.TieredPrices):
        return None if price is None else float(price)
    return float(next((tier.price for tier in reversed(price.tiers) if input_tokens > tier.start), price.base))


if __name__ == "__main__":
    sys.stdout.buffer.write(msgspec.msgpack.encode([_convert_provider(item) for item in get_snapshot().providers]))
