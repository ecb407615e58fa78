"""Sessions' logs, on every store."""

import asyncio
import gc
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from rxllm import StreamError
from rxllm.protocol.store import SessionBusyError
from rxllm.stores.redis import RedisStore
from tests.support import stores
from tests.support.stores import open_store, worker

store, address, redis_server, admin = stores.store, stores.address, stores.redis_server, stores.admin


async def append(store, id, *writes):
    writer = await store.hold(id)
    for data in writes:
        await writer.write(data)
    await writer.close(True)


async def hold_when_free(store, id):
    async with asyncio.timeout(10):
        while True:
            try:
                return await store.hold(id)
            except SessionBusyError:
                await asyncio.sleep(0.002)


async def test_a_log_keeps_its_writes_apart_and_in_order(store):
    writes = [b"a", b"\x00\xff\n", b"x" * 2_000_000, *(b"%d" % n for n in range(200))]
    await append(store, "chat", *writes[:2])
    await append(store, "chat", *writes[2:])
    assert await store.read("chat") == writes
    assert await store.read("other") == []


async def test_a_log_with_no_writes_does_not_exist(store):
    writer = await store.hold("chat")
    await writer.write(b"")
    assert (await store.read("chat"), await store.ids()) == ([], [])
    await writer.write(b"a")
    assert (await store.read("chat"), await store.ids()) == ([b"a"], ["chat"])


async def test_one_writer_at_a_time(store):
    outcomes = await asyncio.gather(*(store.hold("chat") for _ in range(20)), return_exceptions=True)
    [first] = [each for each in outcomes if not isinstance(each, SessionBusyError)]
    await first.write(b"a")
    with pytest.raises(SessionBusyError, match="'chat' is in use"):
        await store.delete("chat")
    await first.close(False)

    second = await store.hold("chat")
    with pytest.raises(StreamError, match="no longer holds"):
        await first.write(b"late")
    await first.close(True)
    with pytest.raises(SessionBusyError):
        await store.hold("chat")
    await second.write(b"b")
    assert await store.read("chat") == [b"a", b"b"]


async def test_any_string_is_an_id_and_streams_have_their_own(store):
    ids = [
        "",
        "a",
        "A",
        "a\x00b",
        "../a",
        "*",
        "'; --",
        "\ud800",
        "é",
        ":log:a",
        ":logs",
        "log:a",
        "x" * 9999,
    ]
    for number, id in enumerate(ids):
        await append(store, id, b"%d" % number)
        stream = await store.create(id)
        await stream.write(b"published")
        await stream.close(True)
    assert await store.ids() == sorted(ids)
    for number, id in enumerate(ids):
        assert await store.read(id) == [b"%d" % number]
        await store.delete(id)
        await store.delete(id)
        assert await store.read(id) == []
        assert b"".join([data async for data in store.follow(id)]) == b"published"
    assert await store.ids() == []


async def test_a_writer_that_is_dropped_lets_go(store):
    await (await store.hold("chat")).write(b"a")
    gc.collect()
    await (await hold_when_free(store, "chat")).write(b"b")
    assert await store.read("chat") == [b"a", b"b"]


async def test_cancelled_calls_leave_no_hold_and_no_gap(store):
    async def cancelled(call):
        task = asyncio.create_task(call)
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])

    await cancelled(store.hold("chat"))
    writer = await hold_when_free(store, "chat")
    await cancelled(writer.write(b"a"))
    await writer.write(b"b")
    await cancelled(writer.close(True))
    await hold_when_free(store, "chat")
    assert await store.read("chat") == [b"a", b"b"]


def test_a_writer_works_from_any_loop_and_thread(store):
    writer = asyncio.run(store.hold("chat"))
    with ThreadPoolExecutor(4) as pool:
        pool.submit(asyncio.run, writer.write(b"a")).result()
        list(pool.map(asyncio.run, [append(store, str(n), b"1", b"2") for n in range(8)]))
    asyncio.run(writer.close(True))
    assert asyncio.run(store.read("chat")) == [b"a"]
    assert [asyncio.run(store.read(str(n))) for n in range(8)] == [[b"1", b"2"]] * 8


WRITES_FOR_EVER = """
import asyncio, itertools, sys
from tests.support.stores import open_store

async def main():
    writer = await open_store(sys.argv[1]).hold("chat")
    for number in itertools.count():
        await writer.write(b"%d," % number * 3000)
        print(number, flush=True)

asyncio.run(main())
"""


async def test_a_killed_writer_loses_nothing_and_lets_go_at_once(address):
    store = open_store(address)
    with worker(WRITES_FOR_EVER, address) as process:
        for _ in range(150):
            process.stdout.readline()
        with pytest.raises(SessionBusyError):
            await store.hold("chat")
        process.kill()
        confirmed = 150 + len(process.stdout.readlines())
    writer = await hold_when_free(store, "chat")
    await writer.write(b"next")
    *log, last = await store.read("chat")
    assert (len(log) - confirmed, last) in [(0, b"next"), (1, b"next")]
    assert log == [b"%d," % number * 3000 for number in range(len(log))]


COUNTS = """
import asyncio, sys
from rxllm.protocol.store import SessionBusyError
from tests.support.stores import open_store

async def main():
    store, done = open_store(sys.argv[1]), 0
    print(flush=True)
    input()
    while done < 25:
        try:
            writer = await store.hold("count")
        except SessionBusyError:
            continue
        await writer.write(b"%d" % len(await store.read("count")))
        await writer.close(True)
        done += 1

asyncio.run(main())
"""


async def test_processes_that_race_for_a_new_log_take_turns(address):
    with ExitStack() as stack:
        processes = [stack.enter_context(worker(COUNTS, address)) for _ in range(3)]
        for process in processes:
            process.stdout.readline()
        for process in processes:
            print(file=process.stdin, flush=True)
        assert [process.wait(60) for process in processes] == [0, 0, 0]
    assert await open_store(address).read("count") == [b"%d" % n for n in range(75)]


# Redis alone


async def test_a_hold_outlasts_its_lease_while_the_callers_loop_is_blocked(redis_server, admin):
    store = RedisStore(redis_server.url, lease=0.6)
    writer = await store.hold("chat")
    time.sleep(0.9)
    with pytest.raises(SessionBusyError):
        await RedisStore(redis_server.url).hold("chat")
    await writer.write(b"a")
    await writer.close(True)
    assert {key: admin.ttl(key) for key in admin.scan_iter()} == {b"rxllm::log:chat": -1, b"rxllm::logs": -1}


WRITES_WHEN_TOLD = """
import asyncio, sys
from rxllm import RedisStore, StreamError

writer = asyncio.run(RedisStore(sys.argv[1], lease=0.6).hold("chat"))
print(flush=True)
input()
try:
    asyncio.run(writer.write(b"stale"))
except StreamError as error:
    print(error)
"""


@pytest.mark.skipif(not hasattr(signal, "SIGSTOP"), reason="needs POSIX signals")
async def test_a_frozen_writer_loses_its_hold_and_is_fenced(redis_server):
    store = RedisStore(redis_server.url)
    with worker(WRITES_WHEN_TOLD, redis_server.url) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGSTOP)
        writer = await hold_when_free(store, "chat")
        process.send_signal(signal.SIGCONT)
        assert "no longer holds" in process.communicate("\n")[0]
    await writer.write(b"new")
    assert await store.read("chat") == [b"new"]


async def test_a_hold_survives_lost_connections_and_a_write_sent_twice(redis_server, admin):
    store = RedisStore(redis_server.url)
    writer = await store.hold("chat")
    admin.client_kill_filter(_type="pubsub")
    admin.client_kill_filter(_type="normal", skipme=True)
    await writer.write(b"a")
    writer._hold._writes -= 1
    await writer.write(b"a")
    assert await store.read("chat") == [b"a"]


async def test_without_redis_every_call_fails_clearly(redis_server):
    store = RedisStore(redis_server.url, lease=0.3)
    writer = await store.hold("chat")
    redis_server.kill()
    for call in (
        writer.write(b"a"),
        store.hold("other"),
        store.read("chat"),
        store.ids(),
        store.delete("chat"),
    ):
        with pytest.raises(StreamError, match="Redis failed"):
            await call
    await writer.close(False)
