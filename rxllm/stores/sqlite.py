"""Streams and logs in a SQLite file, for the processes of one machine.

Both are rows of `writes`, under a name that is the id with a prefix. Only the writer that has the name's
claim may add one. `sqlite_file.py` says how a claim ends with its process.
"""

import asyncio
import os
import weakref
from collections.abc import AsyncGenerator, Callable
from functools import partial
from pathlib import Path
from time import monotonic, time
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeVar

from rxllm.protocol.errors import MisuseError, StreamError
from rxllm.protocol.limits import check_seconds
from rxllm.protocol.store import (
    HOLD_LOST,
    UNKNOWN_STREAM,
    WRITER_GONE,
    LimitStore,
    SessionBusyError,
    SessionStore,
    StreamExistsError,
    Writer,
    id_to_bytes,
    ids_from_bytes,
)

if TYPE_CHECKING:
    from rxllm.stores.sqlite_file import SqliteFile

T = TypeVar("T")

_LOG, _STREAM = b"log:", b"stream:"
_WRITES_PER_READ = 128
_SHORTEST_POLL, _LONGEST_POLL = 0.01, 0.1  # seconds

_APPEND = "INSERT INTO writes (name, data) SELECT name, ? FROM claims WHERE name = ? AND token = ?"
# Jumps from one name to the next in the index. DISTINCT would visit every write.
_LOG_NAMES = """
WITH RECURSIVE names (name) AS (
    SELECT min(name) FROM writes WHERE name >= ?1
    UNION ALL
    SELECT (SELECT min(name) FROM writes WHERE name > names.name) FROM names WHERE name < ?2
)
SELECT name FROM names WHERE name < ?2
"""


class SqliteStore(SessionStore, LimitStore):
    """Keeps published streams, sessions and limits in one file, which the processes of a machine may share.

    A write that has returned survives a crash or `kill -9` of the process. A power loss or a crash of the
    operating system leaves the file sound, but may undo the latest writes. The file must be on a local disk.
    There is nothing to close: the store lets go of the file a second after its last use.

    Args:
        path: The file, which is created on first use. Its folder must exist.
        expiry: Seconds that a published stream is kept after it ends. Sessions do not expire.
        timeout: Seconds to wait while another program has the file locked.

    Example:
        ```python
        from rxllm import SqliteStore, sinks, sources

        store = SqliteStore("chats.db")
        publication = await sources.chat(sources.fake("Hello."), "Hi").pipe(sinks.publish(store))
        message = await sources.from_store(store, publication.id).pipe(sinks.final_message())
        ```
    """

    def __init__(self, path: str | os.PathLike[str], *, expiry: float = 600, timeout: float = 10) -> None:
        from rxllm.stores.sqlite_thread import thread_for

        check_seconds(expiry=expiry, timeout=timeout)
        if not isinstance(path, str | os.PathLike) or os.fspath(path) in ("", ":memory:"):
            raise MisuseError(f"SqliteStore takes a file's path, not {path!r}. MemoryStore needs no file.")
        self.path = Path(path).expanduser().resolve()
        self._expiry, self._timeout = expiry, timeout
        self._thread = thread_for(self.path)

    def __repr__(self) -> str:
        return f"SqliteStore({str(self.path)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SqliteStore) and other.path == self.path

    def __hash__(self) -> int:
        return hash(self.path)

    async def create(self, id: str) -> Writer:
        name = _STREAM + id_to_bytes(id)

        def create(file: "SqliteFile") -> Writer:
            with file.transaction():
                _expire_streams(file, self._expiry)
                if file.row("SELECT 1 FROM streams WHERE name = ?", name):
                    raise StreamExistsError(id)
                token = file.claim(name)
                file.execute("INSERT INTO streams (name, token) VALUES (?, ?)", [name, token])
            return _Writer(self, file, name, token)

        return await self._run(create)

    async def follow(self, id: str) -> AsyncGenerator[bytes, None]:
        name, page, last_write = _STREAM + id_to_bytes(id), _Page(), monotonic()
        while True:
            page = await self._run(partial(_next_page, name, page))
            if page.data:
                last_write = monotonic()
                yield page.data
            if page.state == "finished":
                return
            if page.state == "abandoned":
                raise StreamError(WRITER_GONE)
            if page.state == "waiting":
                yield b""
                # SQLite cannot announce a write. The longer the silence, the less often we look.
                await asyncio.sleep(min(max((monotonic() - last_write) / 4, _SHORTEST_POLL), _LONGEST_POLL))

    async def hold(self, id: str) -> Writer:
        name = _LOG + id_to_bytes(id)

        def hold(file: "SqliteFile") -> Writer:
            with file.transaction():
                if file.is_claimed(name):
                    raise SessionBusyError(id)
                token = file.claim(name)
            return _Writer(self, file, name, token)

        return await self._run(hold)

    async def read(self, id: str) -> list[bytes]:
        query, name = "SELECT data FROM writes WHERE name = ? ORDER BY number", _LOG + id_to_bytes(id)
        return await self._run(lambda file: [data for (data,) in file.execute(query, [name])])

    async def ids(self) -> list[str]:
        names = await self._run(lambda file: file.execute(_LOG_NAMES, [_LOG, _STREAM]).fetchall())
        return ids_from_bytes(name.removeprefix(_LOG) for (name,) in names)

    async def delete(self, id: str) -> None:
        name = _LOG + id_to_bytes(id)

        def delete(file: "SqliteFile") -> None:
            with file.transaction():
                if file.is_claimed(name):
                    raise SessionBusyError(id)
                file.execute("DELETE FROM claims WHERE name = ?", [name])
                file.execute("DELETE FROM writes WHERE name = ?", [name])

        await self._run(delete)

    async def swap(self, key: str, expected: bytes, new: bytes) -> tuple[bytes, float]:
        name = id_to_bytes(key)

        def swap(file: "SqliteFile") -> tuple[bytes, float]:
            with file.transaction("DEFERRED" if new == expected else "IMMEDIATE"):
                (value,) = file.row("SELECT value FROM cells WHERE key = ?", name) or (b"",)
                if value == expected != new:
                    file.execute("INSERT OR REPLACE INTO cells VALUES (?, ?)", [name, new])
                    value = new
            return value, time()

        return await self._run(swap)

    def _run(self, job: Callable[["SqliteFile"], T]) -> asyncio.Future[T]:
        return self._thread.run(job, self._timeout)


class _Writer:
    keep_alive = None  # the lock file shows that it is alive

    def __init__(self, store: SqliteStore, file: "SqliteFile", name: bytes, token: bytes) -> None:
        self._store, self._name, self._token = store, name, token
        self._asked = self._written = 0
        file.tokens.add(token)
        weakref.finalize(self, store._thread.give_up, name, token).atexit = False

    async def write(self, data: bytes) -> None:
        self._asked += 1
        await self._store._run(partial(self._append, self._asked, data))

    async def close(self, finished: bool) -> None:
        try:
            await self._store._run(partial(self._release, finished))
        finally:
            self._store._thread.give_up(self._name, self._token)  # in case the file could not be written

    def _append(self, number: int, data: bytes, file: "SqliteFile") -> None:
        follows_a_failure = number != self._written + 1
        if follows_a_failure or self._token not in file.tokens:
            raise StreamError(HOLD_LOST)
        if data and not file.execute(_APPEND, (data, self._name, self._token)).rowcount:
            raise StreamError(HOLD_LOST)
        self._written = number

    def _release(self, finished: bool, file: "SqliteFile") -> None:
        if self._name.startswith(_STREAM) and self._token in file.tokens:
            file.execute(
                "UPDATE streams SET finished = ?, expires = ? WHERE name = ? AND token = ?",
                [finished, time() + self._store._expiry, self._name, self._token],
            )
        file.give_up(self._name, self._token)
        file.release_claims()


class _Page(NamedTuple):
    """Some writes of a stream, and where the next page starts."""

    token: bytes | None = None
    last_number: int = 0
    data: bytes = b""
    state: Literal["more", "waiting", "finished", "abandoned"] = "more"


def _next_page(name: bytes, previous: _Page, file: "SqliteFile") -> _Page:
    # Checked first. If checked last, a writer that finishes and exits in between would look dead.
    is_alive = file.is_claimed(name)
    with file.transaction("DEFERRED"):
        stream = file.row(
            "SELECT token, finished FROM streams WHERE name = ? AND (expires IS NULL OR expires > ?)",
            name,
            time(),
        )
        if stream is None or previous.token not in (None, stream[0]):  # expired, and perhaps used again
            raise StreamError(UNKNOWN_STREAM)
        writes = file.execute(
            "SELECT number, data FROM writes WHERE name = ? AND number > ? ORDER BY number LIMIT ?",
            [name, previous.last_number, _WRITES_PER_READ],
        ).fetchall()
    token, finished = stream
    page = _Page(token, writes[-1][0] if writes else previous.last_number, b"".join([w[1] for w in writes]))
    if len(writes) == _WRITES_PER_READ:
        return page
    if finished:
        return page._replace(state="finished")
    if is_alive:
        return page._replace(state="waiting")
    # On the first page, `is_alive` may have been read just before the stream was created. So look again.
    return page._replace(state="abandoned") if previous.token else page


def _expire_streams(file: "SqliteFile", expiry: float) -> None:
    """Starts the expiry of streams whose writers died, and deletes those that have expired."""
    now = time()
    file.forget_dead_workers()
    file.execute(
        "UPDATE streams SET expires = ? WHERE expires IS NULL AND name NOT IN (SELECT name FROM claims)",
        [now + expiry],
    )
    file.execute("DELETE FROM writes WHERE name IN (SELECT name FROM streams WHERE expires <= ?)", [now])
    file.execute("DELETE FROM streams WHERE expires <= ?", [now])
