"""A value that comes later, to be awaited on any loop or waited for on any thread."""

import asyncio
from collections.abc import Generator
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Promise(Generic[T]):
    def __init__(self) -> None:
        self._future: Future[T] = Future()
        self._future.set_running_or_notify_cancel()  # so that one cancelled waiter does not cancel it for all

    def __await__(self) -> Generator[Any, None, T]:
        return asyncio.wrap_future(self._future).__await__()

    def result(self, timeout: float | None = None) -> T:
        """Blocks. Do not call it from a callback of the stream that settles it."""
        return self._future.result(timeout)

    def done(self) -> bool:
        return self._future.done()

    def settle(self, value: T) -> None:
        """The first value stands."""
        with suppress(InvalidStateError):
            self._future.set_result(value)
