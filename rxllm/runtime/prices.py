"""Loads the price list on a thread, since importing it would stall the event loop."""

from typing import Any

from rxllm.catalog import prices
from rxllm.runtime.flow import Flow
from rxllm.runtime.loops import running_loop
from rxllm.runtime.stage import Stage
from rxllm.runtime.threads import in_thread


class _Loading:
    """Holds a flow until the prices have loaded."""


def load_prices_ahead(stage: Stage[Any, Any]) -> None:
    """Holds the source while prices load, for a stage that needs them at `step.end`."""
    if not prices.loaded() and running_loop():
        stage.flow.hold(holder := _Loading())
        in_thread(prices.load).add_done_callback(lambda _: stage.flow.release(holder))


def go_ahead_of_prices(flow: Flow) -> bool:
    """Lifts those holds, if there are any, for a source that will await `load_prices` before `step.end`."""
    holders = [holder for holder in tuple(flow.holds) if type(holder) is _Loading]
    for holder in holders:
        flow.release(holder)
    return bool(holders)


async def load_prices() -> None:
    """Returns once the price list can be read without blocking."""
    if not prices.loaded():
        await in_thread(prices.load)
