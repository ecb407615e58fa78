"""A store's SQLite file: its tables, and the claims that say who may write what.

A claim names a worker, which is one process. While a worker has claims, it keeps a lock on an empty file
beside the database. The operating system drops that lock when the process dies, and then its claims are void.
The lock is taken through SQLite, so it works wherever SQLite does.

Everything here blocks. `sqlite_thread.py` runs it off the event loop.
"""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

_APPLICATION_ID = int.from_bytes(b"rxLM")
_VERSION = 1
_SCHEMA = (
    "CREATE TABLE writes (number INTEGER PRIMARY KEY, name BLOB NOT NULL, data BLOB NOT NULL)",
    "CREATE INDEX writes_by_name ON writes (name)",
    "CREATE TABLE streams (name BLOB PRIMARY KEY, token BLOB NOT NULL, finished INTEGER, expires REAL)",
    "CREATE INDEX streams_by_expiry ON streams (expires)",
    "CREATE TABLE workers (worker BLOB PRIMARY KEY) WITHOUT ROWID",
    "CREATE TABLE claims (name BLOB PRIMARY KEY, token BLOB NOT NULL, worker BLOB NOT NULL) WITHOUT ROWID",
    "CREATE TABLE cells (key BLOB PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {_VERSION}",
)


def is_busy(error: Exception) -> bool:
    """Whether another connection has a lock that this one needed."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


class SqliteFile:
    """One process's connection to the file. It opens on first use, and again after `disconnect`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.tokens: set[bytes] = set()  # of the claims that are in use
        self.unreleased: list[tuple[bytes, bytes]] = []  # names and tokens of claims that are still to delete
        self._connection: sqlite3.Connection | None = None
        self._inode = 0
        self._worker = b""
        self._life_lock: sqlite3.Connection | None = None

    def execute(self, statement: str, values: Sequence[Any] = ()) -> sqlite3.Cursor:
        return (self._connection or self._connect()).execute(statement, values)

    def row(self, query: str, *values: Any) -> Any:
        """The only row of a query, or None."""
        return next(iter(self.execute(query, values).fetchall()), None)

    @contextmanager
    def transaction(self, mode: str = "IMMEDIATE") -> Iterator[None]:
        with self.execute(f"BEGIN {mode}").connection:
            yield

    def notice_replacement(self) -> None:
        """Without this, writes to a file that was deleted or replaced would succeed, and be lost."""
        if self._connection and _inode_of(self.path) != self._inode:
            self.disconnect()

    # Claims. `claim` and `forget_dead_workers` need an open transaction.

    def is_claimed(self, name: bytes) -> bool:
        claim = self.row("SELECT token, worker FROM claims WHERE name = ?", name)
        if claim is None:
            return False
        token, worker = claim
        return token in self.tokens if worker == self._worker else self._is_alive(worker)

    def claim(self, name: bytes) -> bytes:
        """Gives a new token, to be added to `tokens` once the transaction has been committed."""
        if self._life_lock is None:
            self._start_worker()
        token = os.urandom(12)
        self.execute("INSERT OR IGNORE INTO workers VALUES (?)", [self._worker])
        self.execute("INSERT OR REPLACE INTO claims VALUES (?, ?, ?)", [name, token, self._worker])
        return token

    def give_up(self, name: bytes, token: bytes) -> None:
        """Other processes see it after `release_claims`."""
        if token in self.tokens:
            self.tokens.remove(token)
            self.unreleased.append((name, token))

    def release_claims(self) -> None:
        while self.unreleased:
            self.execute("DELETE FROM claims WHERE name = ? AND token = ?", self.unreleased[-1])
            self.unreleased.pop()

    def forget_dead_workers(self) -> None:
        for (worker,) in self.execute(
            "SELECT worker FROM workers WHERE worker != ?", [self._worker]
        ).fetchall():
            if not self._is_alive(worker):
                self.execute("DELETE FROM claims WHERE worker = ?", [worker])
                self.execute("DELETE FROM workers WHERE worker = ?", [worker])
                self._remove_lock_file(worker)

    def _start_worker(self) -> None:
        self.forget_dead_workers()
        worker = os.urandom(8)
        lock = _open(self._lock_path(worker), "rwc")
        lock.execute("PRAGMA journal_mode = OFF")
        lock.execute("BEGIN EXCLUSIVE")
        self._worker, self._life_lock = worker, lock

    def _is_alive(self, worker: bytes) -> bool:
        path = self._lock_path(worker)
        try:
            with closing(_open(path, "ro")) as probe:
                probe.execute("PRAGMA schema_version")
        except sqlite3.OperationalError as error:
            if is_busy(error):
                return True
            if path.exists():
                raise
        return False

    def _lock_path(self, worker: bytes) -> Path:
        return self.path.with_name(f"{self.path.name}-lock-{worker.hex()}")

    def _remove_lock_file(self, worker: bytes) -> None:
        with suppress(OSError):
            self._lock_path(worker).unlink()

    # Opening and closing

    def disconnect(self) -> None:
        """Closes the connection and keeps the claims."""
        if connection := self._connection:
            self._connection = None
            connection.close()

    def close(self, *, is_forked_copy: bool = False) -> None:
        """Closes everything, which makes this process's claims void."""
        self.disconnect()
        if self._life_lock:
            self._life_lock.close()
            if not is_forked_copy:
                self._remove_lock_file(self._worker)
        self._worker, self._life_lock = b"", None
        self.tokens.clear()
        self.unreleased.clear()

    def _connect(self) -> sqlite3.Connection:
        connection = self._connection = _open(self.path, "rwc")
        try:
            self._inode = _inode_of(self.path)
            # With a write-ahead log, a commit reaches the operating system without waiting for the disk.
            connection.execute("PRAGMA synchronous = NORMAL")
            if self._is_blank():
                self.row("PRAGMA journal_mode = WAL")
                with self.transaction():
                    if self._is_blank():  # unless another process was quicker
                        for statement in _SCHEMA:
                            connection.execute(statement)
        except BaseException:
            self.disconnect()
            raise
        return connection

    def _is_blank(self) -> bool:
        """Raises if the file is neither blank nor ours."""
        application, version, tables = self.row(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        )
        if not (application or version or tables):
            return True
        if application != _APPLICATION_ID:
            raise sqlite3.DatabaseError("it is another program's database. Give the store a file of its own")
        if version != _VERSION:
            raise sqlite3.DatabaseError(f"its format is version {version}, which needs a newer rxllm")
        return False


def _open(path: Path, mode: str) -> sqlite3.Connection:
    uri = f"{path.as_uri()}?mode={mode}"
    return sqlite3.connect(uri, uri=True, timeout=0, isolation_level=None, check_same_thread=False)


def _inode_of(path: Path) -> int:
    try:
        return os.stat(path).st_ino
    except FileNotFoundError:
        return 0
