"""Where a stream is kept while it is written, so that others can read it: a log of bytes under an id."""

from collections.abc import AsyncGenerator
from typing import Protocol

from rxllm.protocol.errors import ErrorInfo, RxllmError

UNKNOWN_STREAM = ErrorInfo("not-found", "No stream has this id. It may have expired.")
WRITER_GONE = ErrorInfo("truncated-stream", "The stream's writer stopped before it had finished.")


class StreamExistsError(RxllmError):
    """The id belongs to a stream that has not expired. No request was sent."""

    def __init__(self, id: str) -> None:
        super().__init__(id)
        self.id = id

    def __str__(self) -> str:
        return f"A stream with the id {self.id!r} exists already. Read that one, or choose another id."


class Writer(Protocol):
    """Takes one call at a time. Either method raises `StreamError` once the stream cannot go on."""

    @property
    def keep_alive(self) -> float | None:
        """The most seconds between writes, if the store would take a longer silence for death."""

    async def write(self, data: bytes) -> None:
        """Appends. With no data, it only shows that the writer is alive."""

    async def close(self, finished: bool) -> None: ...


class Store(Protocol):
    async def create(self, id: str) -> Writer:
        """Raises `StreamExistsError` if the id is taken, and `StreamError` if the store is out of reach."""

    def follow(self, id: str) -> AsyncGenerator[bytes, None]:
        """The stream from its beginning, in whole writes, and no bytes each time it is about to wait.

        It ends if the writer finished. Otherwise it raises `StreamError`: with `UNKNOWN_STREAM`, with
        `WRITER_GONE` if the stream will never grow again, or with the store's own failure.
        """
