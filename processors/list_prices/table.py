"""Finds the rates of a model, with the same result as the lookup in genai-prices."""

import re
from compression import zstd
from datetime import UTC, date, datetime, time
from typing import Any

import msgspec

from processors.list_prices.rates import Tiers

type Clause = tuple[str, Any]
"""An operator and its operand, which is text or a list of clauses."""

_COMPACT_DATE = re.compile(r"(?<=-)20\d{6}(?=[-:]|$)")


class ConditionalTiers(msgspec.Struct, array_like=True):
    tiers: Tiers
    start_date: date = date.min
    daily_interval: tuple[time, time] | None = None
    """In UTC. It wraps around midnight if its end is before its start."""

    def is_active(self, timestamp: datetime) -> bool:
        if self.daily_interval:
            start, end = self.daily_interval
            return not end <= timestamp.time() < start if end < start else start <= timestamp.time() < end
        return timestamp.date() >= self.start_date


class Model(msgspec.Struct, array_like=True):
    clause: Clause
    prices: msgspec.Raw
    """An encoded `list[ConditionalTiers]`."""


class Provider(msgspec.Struct, array_like=True):
    id: str
    provider_clause: Clause
    model_clause: Clause
    fallback_ids: list[str]
    models: bytes
    """An encoded and compressed `list[Model]`, which is decoded only during a lookup."""


class PriceTable:
    def __init__(self, encoded: bytes) -> None:
        self._providers = {provider.id: provider for provider in msgspec.msgpack.decode(encoded, type=list[Provider])}

    def find_prices(self, model: str, provider_id: str | None) -> list[ConditionalTiers]:
        """Return an empty list for an unknown model."""
        name = model.lower()
        provider = None if provider_id is None else self._find_provider(provider_id)
        is_gateway = (provider_id or "").lower() == "litellm"
        route, separator, routed_name = name.partition("/")
        if is_gateway and route and separator and (routed_provider := self._find_provider(route)):
            provider, name = routed_provider, routed_name
        elif not provider and (is_gateway or provider_id is None):
            provider = next(
                (item for item in self._providers.values() if _matches_clause(item.model_clause, name)), None
            )
        if not provider:
            return []
        for candidate in dict.fromkeys((name, _COMPACT_DATE.sub(_format_date, name))):
            for source in filter(None, map(self._providers.get, (provider.id, *provider.fallback_ids))):
                for entry in msgspec.msgpack.decode(zstd.decompress(source.models), type=list[Model]):
                    if _matches_clause(entry.clause, candidate):
                        return msgspec.msgpack.decode(entry.prices, type=list[ConditionalTiers])
        return []

    def _find_provider(self, provider_id: str) -> Provider | None:
        provider_id = provider_id.lower().strip()
        return self._providers.get(provider_id) or next(
            (
                provider
                for provider in self._providers.values()
                if _matches_clause(provider.provider_clause, provider_id)
            ),
            None,
        )


def select_tiers(prices: list[ConditionalTiers], timestamp_ns: int) -> Tiers:
    """Return the last active item's tiers, or else the first item's. A model without a token price has no tiers."""
    if len(prices) == 1:
        return prices[0].tiers
    timestamp = datetime.fromtimestamp(timestamp_ns // 10**9, UTC)
    for price in reversed(prices):
        if price.is_active(timestamp):
            return price.tiers
    return prices[0].tiers


def _format_date(match: re.Match[str]) -> str:
    try:
        return date.fromisoformat(match[0]).isoformat()
    except ValueError:
        return match[0]


def _matches_clause(clause: Clause, text: str) -> bool:
    operator, operand = clause
    match operator:
        case "equals":
            return bool(text == operand)
        case "or_":
            return any(_matches_clause(item, text) for item in operand)
        case "and_":
            return all(_matches_clause(item, text) for item in operand)
        case "contains":
            return operand in text
        case "starts_with":
            return text.startswith(operand)
        case "ends_with":
            return text.endswith(operand)
    return operator == "regex" and re.search(operand, text) is not None
