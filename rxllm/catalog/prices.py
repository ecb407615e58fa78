"""Prices and context windows, from genai-prices.

Importing it takes a few hundred milliseconds, so callers on a loop wait for `load` in a thread first.
"""

from datetime import UTC, datetime
from decimal import Decimal
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from rxllm.catalog.models import default_models
from rxllm.protocol.usage import Rates

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import ModelInfo, Provider


@cache
def load() -> "DataSnapshot":
    from genai_prices.data_snapshot import get_snapshot

    return get_snapshot()


def loaded() -> bool:
    return load.cache_info().currsize > 0


def context_window(provider: str | None, *model_ids: str | None) -> int | None:
    info = _find(provider, *model_ids)
    return info.context_window if info else None


def rates(provider: str | None, *model_ids: str | None, input_tokens: int = 0) -> Rates | None:
    """Today's rates for the first id that is known, in the tier that `input_tokens` falls in."""
    info = _find(provider, *model_ids)
    if info is None:
        return None
    price = vars(info.get_prices(datetime.now(UTC)))
    if not any(price.values()):  # how genai-prices lists a free model
        return Rates(input=Decimal(0), output=Decimal(0))
    input, output, read, write, write_1h, requests = (
        _in_tier(price.get(key), input_tokens)
        for key in (
            "input_mtok",
            "output_mtok",
            "cache_read_mtok",
            "cache_write_mtok",
            "cache_write_1h_mtok",
            "requests_kcount",
        )
    )
    if input is None or output is None:
        return None
    request = requests and requests / 1000
    return Rates(
        input=input,
        output=output,
        cache_read=read,
        cache_write=write,
        cache_write_1h=write_1h,
        request=request,
    )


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
