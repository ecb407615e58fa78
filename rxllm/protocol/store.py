"""What a store offers: published streams, sessions' logs, and the state of shared limits.

Streams and logs are both lists of bytes under an id. A store that cannot work raises `StreamError`.
"""

from collections.abc import AsyncGenerator, Iterable
from typing import Protocol

from rxllm.protocol.errors import ErrorInfo, RxllmError, StreamError

UNKNOWN_STREAM = ErrorInfo("not-found", "No stream has this id. It may have expired.")
WRITER_GONE = ErrorInfo("truncated-stream", "The stream's writer stopped before it had finished.")
HOLD_LOST = ErrorInfo("network", "This writer no longer holds its log, so nothing was written.")


def store_failure(message: str) -> StreamError:
    """The error of a store that is out of reach or out of order."""
    return StreamError(ErrorInfo("network", message))


def id_to_bytes(id: str) -> bytes:
    """Encodes any string, even one with a lone surrogate."""
    return id.encode(errors="surrogatepass")


def ids_from_bytes(ids: Iterable[bytes]) -> list[str]:
    """Undoes `id_to_bytes`, and sorts."""
    return sorted(id.decode(errors="surrogatepass") for id in ids)


class StreamExistsError(RxllmError):
    """The id belongs to a stream that has not expired. No request was sent."""

    def __init__(self, id: str) -> None:
        super().__init__(id)
        self.id = id

    def __str__(self) -> str:
        return f"A stream with the id {self.id!r} exists already. Read that one, or choose another id."


class SessionBusyError(RxllmError):
    """Another writer holds the session. Nothing was changed."""

    def __init__(self, id: str) -> None:
        super().__init__(id)
        self.id = id

    def __str__(self) -> str:
        return f"The session {self.id!r} is in use by another run. Try again when that run has ended."


class Writer(Protocol):
    """Takes one call at a time. Either method raises `StreamError` once the stream cannot go on."""

    @property
    def keep_alive(self) -> float | None:
        """The most seconds between writes, if the store would take a longer silence for death."""

    async def write(self, data: bytes) -> None:
        """Appends all of `data` or none of it. With no data, it only shows that the writer is alive."""

    async def close(self, finished: bool) -> None:
        """Ends the writing. Readers of a published stream learn whether it was `finished`."""


class Store(Protocol):
    """Keeps streams for `sinks.publish` and `sources.from_store`."""

    async def create(self, id: str) -> Writer:
        """Raises `StreamExistsError` if the id is taken, and `StreamError` if the store is out of reach."""

    def follow(self, id: str) -> AsyncGenerator[bytes, None]:
        """The stream from its beginning, in whole writes, and no bytes each time it is about to wait.

        It ends if the writer finished. Otherwise it raises `StreamError`: with `UNKNOWN_STREAM`, with
        `WRITER_GONE` if the stream will never grow again, or with the store's own failure.
        """


class SessionStore(Store, Protocol):
    """Also keeps logs that never expire, for sessions. Their ids are apart from those of streams."""

    async def hold(self, id: str) -> Writer:
        """Becomes the one writer of a log, or raises `SessionBusyError` at once if it has a live one.

        The store keeps the hold alive until the writer is closed, is garbage collected, or dies with its
        process. A writer that has lost its hold raises `StreamError` and writes nothing. So does one whose
        earlier write failed, so that a log has no gaps. A write that is cancelled may still be stored.
        Closing a writer twice, or after it has lost its hold, does nothing.
        """

    async def read(self, id: str) -> list[bytes]:
        """The log's writes in order, or none for an unknown id. It needs no hold."""

    async def ids(self) -> list[str]:
        """The ids of the logs that have a write, sorted."""

    async def delete(self, id: str) -> None:
        """Removes the log, if there is one. Raises `SessionBusyError` while it is held."""


class LimitStore(Protocol):
    """Keeps small values that never expire, for budgets and rate limits that workers share."""

    async def swap(self, key: str, expected: bytes, new: bytes) -> tuple[bytes, float]:
        """Atomically stores `new` if the key's value is `expected`. A key that is not there has no bytes.

        Gives the value that the key has afterwards, and the store's time in seconds since 1970.
        """
