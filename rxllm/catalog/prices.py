"""Prices and context windows, from genai-prices.

Importing it takes a few hundred milliseconds, so callers on a loop wait for `load` in a thread first.
"""

from datetime import UTC, datetime
from decimal import Decimal
from functools import cache, lru_cache
from time import time
from typing import TYPE_CHECKING, Any

from rxllm.catalog.models import default_models
from rxllm.protocol.usage import Rates

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import ModelInfo, Provider

# Our name for each rate, and genai-prices'. A "kcount" is the price of a thousand.
_PRICE_KEYS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
    "input_audio": "input_audio_mtok",
    "cache_read_audio": "cache_audio_read_mtok",
    "output_audio": "output_audio_mtok",
    "output_image": "output_image_mtok",
    "request": "requests_kcount",
    "web_search": "web_searches_kcount",
    "file_search": "storage_searches_kcount",
}
# genai-prices files "priority" under the first of these, Claude's "fast" under the second, and "batch" last.
_TIER_KEYS = ("service_tier", "speed", "processing")


@cache
def load() -> "DataSnapshot":
    from genai_prices.data_snapshot import get_snapshot

    return get_snapshot()


def loaded() -> bool:
    return load.cache_info().currsize > 0


def context_window(provider: str | None, *model_ids: str | None) -> int | None:
    info = _find(provider, *model_ids)
    return info.context_window if info else None


def rates(provider: str | None, *model_ids: str | None, service_tier: str | None = None) -> Rates | None:
    """The current rates of the first id that is known. They name `service_tier` only if it has a price."""
    # Some prices change with the date or the time of day, but never within a minute.
    return _rates_at(int(time() // 60), provider, model_ids, service_tier)


@lru_cache(maxsize=1024)
def _rates_at(
    minute: int, provider: str | None, model_ids: tuple[str | None, ...], service_tier: str | None
) -> Rates | None:
    info = _find(provider, *model_ids)
    if info is None:
        return None
    now = datetime.fromtimestamp(minute * 60, UTC)
    standard = vars(info.get_prices(now))
    listed = vars(info.get_prices(now, dict.fromkeys(_TIER_KEYS, service_tier))) if service_tier else standard
    if not any(listed.values()):  # how genai-prices lists a free model
        return Rates(input=0, output=0)
    if listed.get("input_mtok") is None or listed.get("output_mtok") is None:
        return None
    priced_tier = None if listed == standard else service_tier
    sizes = {tier.start for price in listed.values() for tier in getattr(price, "tiers", ())}
    tiers = [
        Rates(**_prices(listed, size + 1), above=size, service_tier=priced_tier) for size in sizes if size
    ]
    return Rates(**_prices(listed, 1), tiers=tiers, service_tier=priced_tier)


def _prices(listed: dict[str, Any], input_tokens: int) -> dict[str, Any]:
    """The arguments of `Rates`, for a request of this size."""
    prices = {}
    for name, key in _PRICE_KEYS.items():
        if (price := _in_tier(listed.get(key), input_tokens)) is not None:
            prices[name] = price / 1000 if key.endswith("_kcount") else price
    return prices


def _in_tier(price: Any, input_tokens: int) -> Decimal | None:
    if price is None or isinstance(price, Decimal):
        return price
    reached: list[Decimal] = [price.base, *(tier.price for tier in price.tiers if input_tokens > tier.start)]
    return reached[-1]


def model_ids(provider: str) -> list[str]:
    """The models of a provider that have a price for the tokens they write."""
    listed = _listing(provider)
    now = datetime.now(UTC)
    priced = [
        each for each in (listed.models if listed else ()) if vars(each.get_prices(now)).get("output_mtok")
    ]
    return [id for model in priced if (id := _served_id(model))]


def _served_id(model: "ModelInfo") -> str | None:
    """genai-prices lists some models under a short name, such as Fireworks' without their account."""
    spelled_out = (getattr(clause, "equals", "") for clause in getattr(model.match, "or_", [model.match]))
    return next((id for id in (model.id, *spelled_out) if model.is_match(id.lower())), None)


def _listing(provider: str) -> "Provider | None":
    row = default_models.providers.get(provider)
    price_id = (row.price_id if row else None) or provider
    # Only an exact match: genai-prices would take "my-openai-proxy" for OpenAI.
    return next((each for each in load().providers if each.id == price_id), None)


@lru_cache(maxsize=1024)
def _find(provider: str | None, *model_ids: str | None) -> "ModelInfo | None":
    listed = _listing(provider) if provider else None
    if provider and not listed:
        return None
    for model_id in filter(None, model_ids):
        try:
            return load().find_provider_model(model_id, listed, None, None)[1]
        except LookupError:
            continue
    return None
