"""Fits a request into its model's context window: tool results, the output limit and the reasoning budget."""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from rxllm.catalog.model import Model
from rxllm.catalog.models import Endpoint
from rxllm.catalog.pricing import context_window_of
from rxllm.protocol.errors import MisuseError
from rxllm.protocol.reasoning import BUDGETS, ReasoningLevel
from rxllm.protocol.tokens import CHARACTERS_PER_TOKEN, estimate_tokens
from rxllm.protocol.transcript import Transcript
from rxllm.wires import Request
from rxllm.wires.long_results import longest_results, with_results_cut
from rxllm.wires.request import DEFAULT_MAX_TOKENS

WINDOW_MARGIN = 4096
ANSWER_TOKENS = 1024  # the least room that is left for the answer, whatever reasoning and the input take

_SMALLEST_WINDOW = 16_000  # results that fit in this are not worth loading the price list for
_LARGEST_WINDOW = 1_000_000  # assumed for results, where the window is unknown

LoadPrices = Callable[[], Awaitable[None]] | None


async def results_within_window(
    transcript: Transcript, endpoint: Endpoint, load_prices: LoadPrices
) -> Transcript:
    """The transcript to send, in which the tool results of one turn take half of the input limit at most."""
    longest = longest_results(transcript)
    window = endpoint.input_limit
    if window is None:
        least = endpoint.rules.min_window or _SMALLEST_WINDOW
        if longest <= _half_in_characters(least):
            return transcript
        window = max(await _listed_window(endpoint, load_prices) or _LARGEST_WINDOW, least)
    limit = _half_in_characters(window)
    return with_results_cut(transcript, limit) if longest > limit else transcript


async def output_limit(
    asked: int | None,
    level: ReasoningLevel | None,
    request: Request,
    endpoint: Endpoint,
    load_prices: LoadPrices,
) -> int | None:
    """The limit to send, reasoning included. If none was given, there is one only where the model needs it.

    The input is only estimated, so it is for the server to say that a request does not fit.
    """
    model, rules = endpoint.model, endpoint.rules
    budget = _budget(model, level)
    if asked is None:
        if not rules.needs_max_tokens:
            return None
        asked = model.max_output_tokens or DEFAULT_MAX_TOKENS + budget
    elif type(asked) is not int or asked < 1:
        raise MisuseError(f"max_tokens is a whole number above 0, not {asked!r}.")
    limit = min(asked, model.max_output_tokens or asked)
    if limit <= ANSWER_TOKENS:
        return limit
    taken = estimate_tokens(request.transcript, request.tools) + WINDOW_MARGIN
    window = model.context_window
    if window is None and taken + limit > (rules.min_window or 0):
        window = await _listed_window(endpoint, load_prices)
    if window is None:
        return limit
    useful = ANSWER_TOKENS + (BUDGETS["minimal"] if budget else 0)
    return min(limit, max(window - taken, useful))


def reasoning_within(
    limit: int | None, level: ReasoningLevel | None, endpoint: Endpoint
) -> tuple[ReasoningLevel | None, int | None]:
    """The level and its budget. Reasoning is off where the smallest budget would crowd out the answer."""
    model, least = endpoint.model, endpoint.rules.min_budget or 0
    budget = _budget(model, level)
    if not budget:
        return level, None
    room = budget + least if limit is None else max(limit - ANSWER_TOKENS, 0)
    if room < least and "off" in (model.reasoning_levels or ()):
        return "off", None
    return level, max(min(budget, room), least) or None


def _budget(model: Model, level: ReasoningLevel | None) -> int:
    return model.reasoning_budgets.get(level, BUDGETS.get(level, 0)) if level else 0


def _half_in_characters(window: int) -> int:
    return int(window * CHARACTERS_PER_TOKEN / 2)


async def _listed_window(endpoint: Endpoint, load_prices: LoadPrices) -> int | None:
    """The price list's window, which holds input and output together."""
    if not endpoint.provider.price_id:
        return None
    if load_prices:
        await load_prices()
    return context_window_of(replace(endpoint.step_start(), context_window=None))
