"""The list prices of the installed genai-prices, in a compact table."""

from processors.list_prices.loading import load_price_table
from processors.list_prices.rates import Price, Tiers
from processors.list_prices.table import ConditionalTiers, PriceTable, select_tiers

__all__ = ["ConditionalTiers", "Price", "PriceTable", "Tiers", "load_price_table", "select_tiers"]
