"""Loads the price list on a thread, since importing it would stall the event loop."""

import asyncio
from typing import Any

from rxllm.catalog import prices
from rxllm.runtime.loops import running_loop
from rxllm.runtime.stage import Stage


def load_prices_ahead(stage: Stage[Any, Any]) -> None:
    """Holds the source while prices load in a thread."""
    if not prices.loaded() and (loop := running_loop()):
        loading = loop.run_in_executor(None, prices.load)
        stage.flow.hold(loading)
        loading.add_done_callback(stage.flow.release)


async def load_prices() -> None:
    if not prices.loaded():
        await asyncio.to_thread(prices.load)
