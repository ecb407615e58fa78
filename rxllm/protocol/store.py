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
    """`sinks.publish` was given the id of a stream that has not expired. No request was sent.

    Args:
        id: That id.

    Example:
        ```python
        from rxllm import MemoryStore, StreamExistsError

        store = MemoryStore()
        await store.create("answer-1")
        try:
            await store.create("answer-1")
        except StreamExistsError as error:
            assert error.id == "answer-1"
        ```
    """

    def __init__(self, id: str) -> None:
        super().__init__(id)
        self.id = id

    def __str__(self) -> str:
        return f"A stream with the id {self.id!r} exists already. Read that one, or choose another id."


class SessionBusyError(RxllmError):
    """Another run is writing to the session. Nothing was changed.

    Args:
        id: The session's id.

    Example:
        ```python
        from rxllm import MemoryStore, Session, SessionBusyError

        store = MemoryStore()
        writer = await store.hold("chat-7")
        try:
            await Session(store, "chat-7").delete()
        except SessionBusyError as error:
            assert error.id == "chat-7"
        ```
    """

    def __init__(self, id: str) -> None:
        super().__init__(id)
        self.id = id

    def __str__(self) -> str:
        return f"The session {self.id!r} is in use by another run. Try again when that run has ended."


class Writer(Protocol):
    """Appends to one stream or log of a store.

    It gets one call at a time. Either method raises `StreamError` once the writing cannot go on.

    Example:
        ```python
        from rxllm import MemoryStore
        from rxllm.stores import Writer

        writer: Writer = await MemoryStore().create("answer-1")
        await writer.write(b"one line\\n")
        await writer.close(finished=True)
        ```
    """

    @property
    def keep_alive(self) -> float | None:
        """The most seconds between writes, if the store takes a silent writer for dead. Otherwise `None`."""

    async def write(self, data: bytes) -> None:
        """Appends all of the data, or none of it.

        Args:
            data: The bytes. An empty write only shows that the writer is alive.
        """

    async def close(self, finished: bool) -> None:
        """Ends the writing.

        Args:
            finished: Whether the stream is whole. Its readers are told.
        """


class Store(Protocol):
    """Keeps streams for `sinks.publish` and `sources.from_store`. Implement it to use another database.

    Example:
        ```python
        from rxllm import MemoryStore
        from rxllm.stores import Store

        store: Store = MemoryStore()
        writer = await store.create("answer-1")
        await writer.write(b"one line\\n")
        await writer.close(finished=True)
        assert [data async for data in store.follow("answer-1")] == [b"one line\\n"]
        ```
    """

    async def create(self, id: str) -> Writer:
        """Starts a stream. Raises `StreamError` if the store is out of reach.

        Args:
            id: The stream's id. If it is taken, this raises `StreamExistsError`.
        """

    def follow(self, id: str) -> AsyncGenerator[bytes, None]:
        """Yields a stream from its beginning, in whole writes. Before each wait for more, it yields `b""`.

        It ends if the writer finished. Otherwise it raises `StreamError`: with `UNKNOWN_STREAM`, with
        `WRITER_GONE` if the stream will never grow again, or with the store's own failure.

        Args:
            id: The stream's id.
        """


class SessionStore(Store, Protocol):
    """A `Store` that also keeps a log for each `Session`. Logs never expire, and have ids of their own.

    Example:
        ```python
        from rxllm import MemoryStore
        from rxllm.stores import SessionStore

        store: SessionStore = MemoryStore()
        writer = await store.hold("chat-7")
        await writer.write(b"one line\\n")
        await writer.close(finished=True)
        assert await store.read("chat-7") == [b"one line\\n"]
        ```
    """

    async def hold(self, id: str) -> Writer:
        """Becomes the one writer of a log, or raises `SessionBusyError` at once if it has a live one.

        The store keeps the hold alive until the writer is closed, is garbage collected, or dies with its
        process. A writer that has lost its hold raises `StreamError` and writes nothing. So does one whose
        earlier write failed, so that a log has no gaps. A write that is cancelled may still be stored.
        Closing a writer twice, or after it has lost its hold, does nothing.

        Args:
            id: The session's id.
        """

    async def read(self, id: str) -> list[bytes]:
        """The log's writes in order, or none for an unknown id. It needs no hold.

        Args:
            id: The session's id.
        """

    async def ids(self) -> list[str]:
        """The ids of the logs that have a write, sorted."""

    async def delete(self, id: str) -> None:
        """Removes the log, if there is one. Raises `SessionBusyError` while it is held.

        Args:
            id: The session's id.
        """


class LimitStore(Protocol):
    """Keeps small values that never expire, for budgets and rate limits that workers share.

    Example:
        ```python
        from rxllm import MemoryStore
        from rxllm.stores import LimitStore

        store: LimitStore = MemoryStore()
        value, now = await store.swap("team", expected=b"", new=b"1")
        assert value == b"1"
        ```
    """

    async def swap(self, key: str, expected: bytes, new: bytes) -> tuple[bytes, float]:
        """Compares and sets a value, atomically.

        Returns the value that the key has afterwards, and the store's time in seconds since 1970.

        Args:
            key: The value's name.
            expected: What the value must be for anything to change. A key that is not there has `b""`.
            new: What it then becomes.
        """
