"""Hands a store's work to another thread. The work is finished even if its caller is cancelled."""

import asyncio
from collections.abc import Coroutine
from functools import partial
from typing import Any, TypeVar

from rxllm.runtime.loops import call_on, call_soon, in_background, shared_loop

T = TypeVar("T")


def store_loop() -> asyncio.AbstractEventLoop:
    """The loop for work that must go on while its caller's loop is blocked, or after that has ended."""
    return shared_loop("stores")


def in_store_loop(work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
    """Starts `work` on the store loop, after all that was handed over before it."""
    reply: asyncio.Future[T] = asyncio.get_running_loop().create_future()

    async def run() -> None:
        try:
            answer(reply, await work)
        except Exception as error:
            answer(reply, error)
        except asyncio.CancelledError:  # the process is shutting down
            call_on(reply.get_loop(), reply.cancel)
            raise

    call_soon(store_loop(), lambda: in_background(run()))
    return reply


def answer(reply: asyncio.Future[T], outcome: T | Exception) -> None:
    """Gives a future its result or its exception, from any thread."""
    call_on(reply.get_loop(), partial(_settle, reply, outcome))


def _settle(reply: asyncio.Future[T], outcome: T | Exception) -> None:
    if reply.done():
        return
    if isinstance(outcome, Exception):
        reply.set_exception(outcome)
    else:
        reply.set_result(outcome)
