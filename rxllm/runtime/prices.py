"""Loads the price list on a thread, since importing it would stall the event loop."""

import asyncio
from typing import Any

from rxllm.catalog import prices
from rxllm.runtime.flow import Flow
from rxllm.runtime.loops import running_loop
from rxllm.runtime.stage import Stage
from rxllm.runtime.threads import in_thread

_LONGEST_DELAY_SECONDS = 1


class PriceLoading:
    """Holds a flow until the prices have loaded."""

    def __init__(self, flow: Flow, loop: asyncio.AbstractEventLoop) -> None:
        self._flow, self._loop = flow, loop
        self._due: asyncio.Handle | None = loop.call_soon(self.start)
        flow.hold(self)

    def start(self) -> None:
        """Starts the thread, unless it has been started."""
        if due := self._due:
            self._due = None
            due.cancel()
            in_thread(prices.load).add_done_callback(lambda _: self._flow.release(self))

    def delay(self) -> None:
        """Leaves the interpreter to a request that is being sent, which the import would slow down."""
        if self._due:
            self._due.cancel()
            self._due = self._loop.call_later(_LONGEST_DELAY_SECONDS, self.start)


def load_prices_ahead(stage: Stage[Any, Any]) -> None:
    """Holds the source while prices load, for a stage that needs them at `step.end`."""
    if not prices.loaded() and (loop := running_loop()):
        PriceLoading(stage.flow, loop)


def go_ahead_of_prices(flow: Flow) -> list[PriceLoading]:
    """Lifts those holds for a source that will `start` them, and await `load_prices` before `step.end`."""
    loadings = [holder for holder in tuple(flow.holds) if type(holder) is PriceLoading]
    for loading in loadings:
        loading.delay()
        flow.release(loading)
    return loadings


async def load_prices() -> None:
    """Returns once the price list can be read without blocking."""
    if not prices.loaded():
        await in_thread(prices.load)
