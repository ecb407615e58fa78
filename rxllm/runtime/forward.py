"""Lets a coroutine run a stream as one of its steps."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar

from reactivex import Observable

from rxllm.runtime.flow import Flow
from rxllm.runtime.loops import call_on, resolve
from rxllm.runtime.stage import subscribe

T = TypeVar("T")


async def forward(source: Observable[T], flow: Flow, on_next: Callable[[T], None]) -> None:
    """Returns when the source completes, and raises its error. Cancelling it disposes."""
    ending = _Ending(on_next, flow.loop)
    dispose = subscribe(source, ending, flow)
    try:
        await ending.ended
    finally:
        dispose()
    if ending.error:
        raise ending.error


class _Ending(Generic[T]):
    def __init__(self, on_next: Callable[[T], None], loop: asyncio.AbstractEventLoop) -> None:
        self.on_next = on_next
        self.ended: asyncio.Future[None] = loop.create_future()
        self.error: Exception | None = None

    def on_error(self, error: Exception) -> None:
        self.error = error
        self.on_completed()

    def on_completed(self) -> None:
        call_on(self.ended.get_loop(), partial(resolve, self.ended))
