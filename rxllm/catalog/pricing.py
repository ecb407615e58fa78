"""The cost and the context window of a step: the user's own figures, or else the price list's."""

from collections.abc import Mapping

from rxllm.catalog import prices
from rxllm.protocol.events import StepStart
from rxllm.protocol.usage import Cost, Rates, Usage

OwnRates = Rates | Mapping[str, Rates] | None


def model_id(start: StepStart) -> str | None:
    return start.model and start.model.removeprefix(f"{start.provider}/")


def own_rates(start: StepStart, given: OwnRates) -> Rates | None:
    if given is None or isinstance(given, Rates):
        return given or start.rates
    return given.get(start.model or "") or given.get(model_id(start) or "") or start.rates


def cost_of(
    usage: Usage, start: StepStart, given: OwnRates, response_model: str | None = None
) -> Cost | None:
    """`None` if the price is unknown."""
    rates = own_rates(start, given) or prices.rates(
        start.price_id or start.provider,
        response_model,
        model_id(start),
        input_tokens=usage.input_tokens or 0,
    )
    computed = rates.cost(usage) if rates else None
    if usage.reported_cost is None or usage.estimated:
        return computed or (
            None if usage.reported_cost is None else Cost(total=usage.reported_cost, estimated=True)
        )
    # Parts that do not add up to what the provider charged would be wrong.
    agrees = computed is not None and computed.total == usage.reported_cost
    return computed if agrees else Cost(total=usage.reported_cost)


def context_window_of(start: StepStart, response_model: str | None = None) -> int | None:
    return start.context_window or prices.context_window(
        start.price_id or start.provider, model_id(start), response_model
    )
