"""Calls a tool's function, of whichever kind it is. Sync code stays off the event loop."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import aclosing
from functools import partial
from inspect import isasyncgenfunction, isawaitable, iscoroutinefunction
from typing import Any

from reactivex import Observable

from rxllm.protocol.parts import ToolResult
from rxllm.runtime.worker import Worker

Progress = Callable[[Any], Awaitable[None]]


def is_async(function: Callable[..., Any]) -> bool:
    return iscoroutinefunction(function) or isasyncgenfunction(function)


async def invoke(
    function: Callable[..., Any],
    keywords: dict[str, Any],
    progress: Progress,
    on_thread: Callable[[Worker], None],
) -> Any:
    """A generator's yields are progress. Its result is what it returns, or else what it yielded last.

    An async generator cannot return a value. It yields a `ToolResult` to give one that is not also progress.
    """
    if is_async(function):
        value = function(**keywords)
    else:
        on_thread(worker := Worker("rxllm-tool"))
        value = await _in_thread(worker, partial(function, **keywords), progress)
    if isinstance(value, AsyncGenerator):
        async with aclosing(value) as steps:
            value = None
            async for value in steps:
                if isinstance(value, ToolResult):
                    break
                await progress(value)
        return value
    return await value if isawaitable(value) and not isinstance(value, Observable) else value


async def _in_thread(worker: Worker, function: Callable[[], Any], progress: Progress) -> Any:
    steps = None
    try:
        value = await worker.call(function)
        if not isinstance(value, Generator):
            return value
        steps, value = value, None
        while not isinstance(step := await worker.call(partial(_advance, steps)), StopIteration):
            value = step
            await progress(value)
        return value if step.value is None else step.value
    finally:
        worker.close(steps.close if steps else None)


def _advance(steps: Generator[Any, None, Any]) -> Any:
    try:
        return next(steps)
    except StopIteration as end:
        return end


async def maybe_await(value: Any) -> Any:
    """For hooks, which may be sync or async."""
    return await value if isawaitable(value) else value
