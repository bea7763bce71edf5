"""Estimates the cost of model calls from the list prices bundled with genai-prices."""

from dataclasses import dataclass, field
from functools import lru_cache
from math import inf

from collector.model import Span
from collector.processor import Processor
from collector.run import Run
from processors.list_prices import ConditionalTiers, Price, Tiers, load_price_table, select_tiers
from processors.model_names import get_model_family, is_self_hosted, list_price_candidates


@dataclass(frozen=True, kw_only=True)
class CostEstimatorOptions:
    prices: dict[str, Price] = field(default_factory=dict)
    """By model name, with or without its route prefix and date suffix."""


class CostEstimator(Processor):
    Options = CostEstimatorOptions
    options: CostEstimatorOptions

    def __init__(self, options: CostEstimatorOptions) -> None:
        super().__init__(options)
        self._configured_rates = {name.lower(): price.get_rates() for name, price in options.prices.items()}
        self._get_prices = lru_cache(maxsize=1024)(self._find_prices)

    def prepare(self) -> None:
        load_price_table()

    def process(self, run: Run) -> None:
        costs, all_priced = run.costs, True
        for call in run.model_calls + run.usage_spans:
            if call.input_tokens is None and call.output_tokens is None:
                continue
            model = call.requested_model if call.kind == "agent" else call.subject
            prices = self._get_prices(model, call.requested_model, call.provider)
            if prices and (tiers := select_tiers(prices, call.start)):
                costs[call.id] = _compute_cost(call, tiers)
            else:
                all_priced = False
        # Omit the total if any model has no price: a partial sum would be read as the full cost.
        if costs and all_priced:
            run.attributes["triage.run.cost_usd"] = run.cost_usd = round(sum(costs.values()), 8)

    def _find_prices(
        self, model: str | None, requested_model: str | None, provider: str | None
    ) -> list[ConditionalTiers]:
        names = [name for name in (model, requested_model) if name]
        for name in names:
            if rates := self._configured_rates.get(name.lower()) or self._configured_rates.get(get_model_family(name)):
                return [ConditionalTiers([(inf, rates)])]
        if is_self_hosted(names, provider):
            return []
        for name, provider_id in [*list_price_candidates(name, provider) for name in names]:
            if prices := load_price_table().find_prices(name, provider_id):
                return prices
        return []


def _compute_cost(call: Span, tiers: Tiers) -> float:
    tokens, output_tokens = call.input_tokens or 0, call.output_tokens or 0
    # The last tier has no limit.
    for limit, rates in tiers:  # noqa: B007
        if tokens <= limit:
            break
    uncached = tokens
    if call.cache_read_tokens or call.cache_write_tokens:
        cache_read, cache_write = call.cache_read_tokens or 0, call.cache_write_tokens or 0
        uncached = max(tokens - cache_read - cache_write, 0)
        cost = uncached * rates[0] + output_tokens * rates[1] + cache_read * rates[2] + cache_write * rates[3]
    else:
        cost = tokens * rates[0] + output_tokens * rates[1]
    if call.input_audio_tokens:
        cost += min(call.input_audio_tokens, uncached) * (rates[4] - rates[0])
    if call.output_audio_tokens:
        cost += min(call.output_audio_tokens, output_tokens) * (rates[5] - rates[1])
    return cost / 1e6
