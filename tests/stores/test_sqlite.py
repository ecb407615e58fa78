"""What is special to a file."""

import asyncio
import os
import sqlite3
from contextlib import closing

import pytest

from rxllm import MisuseError, StreamError
from rxllm.protocol.store import SessionBusyError
from rxllm.stores import sqlite, sqlite_file, sqlite_thread
from rxllm.stores.sqlite import SqliteStore
from tests.stores.test_logs import append, hold_when_free
from tests.support.stores import worker
from tests.web.support import until


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_thread, "_IDLE_SECONDS", 0.02)
    return tmp_path / "a ?#%20.db"


async def at_rest(store):
    await until(lambda: not store._thread._is_running)


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


async def test_an_idle_store_leaves_one_file_and_no_thread(path):
    for number in range(3):
        await append(SqliteStore(path), "chat", b"%d" % number)
        await at_rest(SqliteStore(path))
        assert list(path.parent.iterdir()) == [path]
    assert await SqliteStore(path).read("chat") == [b"0", b"1", b"2"]


@pytest.mark.parametrize(
    ("prepare", "cause"),
    [
        (lambda path: path.write_text("Some notes.\n" * 50), "not a database"),
        (lambda path: sql(path, "CREATE TABLE orders (id)"), "another program's database"),
    ],
)
async def test_a_foreign_file_is_refused_and_left_alone(path, prepare, cause):
    prepare(path)
    before, store = path.read_bytes(), SqliteStore(path)
    for call in store.hold("chat"), store.read("chat"), store.create("chat"):
        with pytest.raises(StreamError, match=cause) as raised:
            await call
        assert str(path) in str(raised.value)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:4096] + b"\xff" * 40960), "malformed"),
        (lambda path: sql(path, "PRAGMA user_version = 2"), "needs a newer rxllm"),
    ],
)
async def test_a_file_that_cannot_be_read(path, spoil, cause):
    store = SqliteStore(path)
    await append(store, "chat", b"a")
    await at_rest(store)
    spoil(path)
    with pytest.raises(StreamError, match=cause):
        await store.read("chat")


async def test_a_read_only_file_can_be_read(path, monkeypatch):
    store = SqliteStore(path)
    await append(store, "chat", b"a")
    await at_rest(store)
    real_open = sqlite_file._open  # permissions would not stop root
    monkeypatch.setattr(sqlite_file, "_open", lambda path, _: real_open(path, "ro"))
    assert await store.read("chat") == [b"a"]
    with pytest.raises(StreamError, match="readonly"):
        await store.hold("chat")


async def test_bad_paths(path):
    with pytest.raises(StreamError, match="its folder does not exist"):
        await SqliteStore(path / "chats.db").ids()
    for bad in "", ":memory:", None:
        with pytest.raises(MisuseError, match="takes a file's path"):
            SqliteStore(bad)


async def test_a_lock_is_waited_for_without_blocking_the_loop(path):
    store = SqliteStore(path)
    writer = await store.hold("chat")
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        asyncio.get_running_loop().call_later(0.02, other.rollback)
        await writer.write(b"a")
    assert await store.read("chat") == [b"a"]


async def test_a_write_that_times_out_leaves_no_gap_and_no_hold(path):
    store = SqliteStore(path, timeout=0.02)
    writer, other_writer = await store.hold("chat"), await store.hold("other")
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        for call in writer.write(b"a"), other_writer.close(True):
            with pytest.raises(StreamError, match="kept it locked"):
                await call
    with pytest.raises(StreamError, match="no longer holds"):
        await writer.write(b"b")
    await until(lambda: sql(path, "SELECT name FROM claims") == [(b"log:chat",)])


@pytest.mark.skipif(os.name != "posix", reason="an open file cannot be deleted")
async def test_a_write_to_a_deleted_file_fails(path):
    writer = await SqliteStore(path).hold("chat")
    path.unlink()
    with pytest.raises(StreamError):
        await writer.write(b"a")


async def test_streams_expire_and_logs_do_not(path, monkeypatch):
    now = 0
    monkeypatch.setattr(sqlite, "time", lambda: now)
    store = SqliteStore(path, expiry=60)
    await append(store, "chat", b"kept")
    writer = await store.create("chat")
    await writer.write(b"published")
    now = 1000
    await writer.close(True)
    now = 1059
    assert [data async for data in store.follow("chat")] == [b"published"]
    now = 1060
    with pytest.raises(StreamError, match="not-found"):
        await anext(store.follow("chat"))
    await store.create("chat")
    assert sql(path, "SELECT data FROM writes") == [(b"kept",)]


PUBLISHES_AND_FORKS = """
import asyncio, os, sys
from rxllm.stores.sqlite import SqliteStore

store = SqliteStore(sys.argv[1])
stream, log = asyncio.run(store.create("chat")), asyncio.run(store.hold("chat"))
asyncio.run(stream.write(b"half"))
if os.fork():
    asyncio.run(log.write(b"parent"))
    print("parent", flush=True)
    os.wait()
else:
    input()
    asyncio.run(asyncio.run(store.hold("chat")).write(b"child"))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
async def test_a_forked_child_does_not_keep_a_dead_parents_claims(path):
    store = SqliteStore(path)
    with worker(PUBLISHES_AND_FORKS, path) as parent:
        assert parent.stdout.readline() == "parent\n"
        reader = store.follow("chat")
        assert [await anext(reader), await anext(reader)] == [b"half", b""]
        with pytest.raises(SessionBusyError):
            await store.hold("chat")
        parent.kill()
        with pytest.raises(StreamError, match="stopped before it had finished"):
            assert [data async for data in reader if data] == []
        await (await hold_when_free(store, "chat")).close(True)
        parent.communicate("\n")
    assert await store.read("chat") == [b"parent", b"child"]
    await at_rest(store)
    assert list(path.parent.iterdir()) == [path]
