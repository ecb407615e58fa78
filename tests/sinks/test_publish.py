"""Publishing and resuming, on every store."""

import asyncio
import signal
import subprocess
import sys
import threading

import pytest
import reactivex
from reactivex.subject import ReplaySubject

from rxllm import MisuseError, StreamError, TextDelta, sinks, sources
from rxllm.protocol.store import StreamExistsError
from rxllm.sinks.publish import publish
from rxllm.sinks.serve import serve
from rxllm.sources.from_events import from_events
from rxllm.sources.from_store import from_store
from rxllm.stores import memory as memory_store
from rxllm.stores.memory import MemoryStore
from rxllm.stores.redis import RedisStore
from tests.support import bodies, stores
from tests.support.server import Answer
from tests.support.streams import acollect, collect, model_answering, on, text_of
from tests.web.answers import ANSWERS
from tests.web.support import Client, frames, payloads, step, until

HELLO = step("Hello")
store, redis_server, admin = stores.store, stores.redis_server, stores.admin


async def published(store, events, id="chat"):
    return await (await reactivex.from_iterable(events).pipe(publish(store, id))).ended


async def writing(store, events=HELLO[:3]):
    """A stream that has got as far as `events`, and a function that takes it to the end of HELLO."""
    subject = ReplaySubject()
    for event in events:
        subject.on_next(event)
    publication = await subject.pipe(publish(store, "chat"))

    async def finish():
        reactivex.from_iterable(HELLO[len(events) :]).subscribe(subject)
        return await publication.ended

    return finish


def reading(store, format="events", last_event_id=None, **options):
    return Client(
        from_store(store, "chat", **{"wait": 0} | options).pipe(serve(format)), "GET", last_event_id
    )


async def following(store):
    """A task that collects the stream, once it has had some text."""
    deltas = []
    task = asyncio.create_task(acollect(from_store(store, "chat").pipe(on("text.delta", deltas.append))))
    await until(lambda: deltas)
    return task


async def test_a_reader_gets_the_stream_from_any_point(store):
    assert await published(store, HELLO) == HELLO[-1]
    assert await acollect(from_store(store, "chat")) == HELLO
    for after, rest in [("3", HELLO[3:]), (6, []), ("done", [])]:
        assert [event async for event in sinks.iterate(from_store(store, "chat", after=after))] == rest


def test_blocking_callers_and_other_loops_share_a_store(store):
    publication = sources.chat(sources.fake("One two"), "Hi").pipe(publish(store)).run()
    assert text_of(asyncio.run(acollect(from_store(store, publication.id)))) == "One two"
    assert collect(from_store(store, publication.id))[-1].status == publication.ended.result(10).status


@pytest.mark.parametrize("format", ["events", "ai-sdk", "ag-ui", "openai", "openai-responses", "anthropic"])
async def test_resuming_from_every_id_loses_and_doubles_nothing(store, format, monkeypatch):
    for module in ("openai", "responses"):
        monkeypatch.setattr(f"rxllm.web.formats.{module}.time", lambda: 0)
    await published(store, ANSWERS["loop"])
    whole = frames((await reading(store, format)).body)
    assert [frame["id"] for frame in whole] == [*map(str, range(1, len(whole))), "done"]
    for seen in range(len(whole)):
        assert frames((await reading(store, format, seen)).body) == whole[seen:]
    assert frames((await reading(store, format, after="2")).body) == whole[2:]
    assert (await reading(store, format, "done")).status == 204


async def test_the_producer_outlives_a_reader(store, server):
    go_on = threading.Event()
    server.answer(Answer([bodies.words("One"), go_on, bodies.answer(" two")]))
    await sources.chat(server.model(), "Hi").pipe(publish(store, "chat"))
    first = reading(store)
    await first.sees(b"One")
    await first.leave()
    second = reading(store, last_event_id=frames(first.body)[-1]["id"])
    await until(lambda: second.status)
    go_on.set()
    assert text_of(await acollect(from_events(first.body + (await second).body))) == "One two"
    assert len(server.requests) == 1


async def test_many_readers_each_get_everything(store):
    finish = await writing(store)
    readers = await asyncio.gather(*(following(store) for _ in range(300)))
    await finish()
    assert await asyncio.gather(*readers) == [HELLO] * 300


async def test_a_long_stream_is_read_in_pages(store):
    writer = await store.create("chat")
    for number in range(256):
        await writer.write(b"%d," % number)
    await writer.close(finished=True)
    assert b"".join([data async for data in store.follow("chat")]) == b"".join(b"%d," % n for n in range(256))


@pytest.mark.parametrize("created", [False, True])
async def test_a_reader_may_come_before_the_first_event(store, created):
    finish = await writing(store, []) if created else None
    client = reading(store, wait=20)
    await (until(lambda: client.status) if created else asyncio.sleep(0))
    await (finish or await writing(store, []))()
    assert await acollect(from_events((await client).body)) == HELLO


async def test_an_unknown_id(store):
    [_, end] = await acollect(from_store(store, "chat", wait=0))
    assert (end.error.kind, end.error.message) == ("not-found", "No stream has this id. It may have expired.")
    assert (await reading(store)).status == 404
    assert (await reading(store, "ai-sdk")).status == 204


@pytest.mark.parametrize("ended", [False, True])
async def test_a_bad_last_event_id(store, ended):
    finish = await writing(store)
    await (finish() if ended else reading(store, last_event_id=0).leave())
    for bad in ["-1", "1.5", "x", "²", "7", "9" * 5000]:
        assert (await reading(store, last_event_id=bad)).status == 400
        assert (await acollect(from_store(store, "chat", after=bad)))[-1].error.kind == "invalid-request"
    await finish()


async def test_a_reused_id_sends_no_request_and_spoils_nothing(store):
    await published(store, HELLO)
    sent = []
    with pytest.raises(StreamExistsError, match="'chat' exists already"):
        await sources.chat(model_answering([], sent=sent), "Hi").pipe(publish(store, "chat"))
    assert (sent, await acollect(from_store(store, "chat"))) == ([], HELLO)


async def test_nothing_private_is_stored(store):
    end = await published(store, [*ANSWERS["private"], *ANSWERS["loop"][:-1], *ANSWERS["failed"]])
    assert b"SECRET" not in b"".join([data async for data in store.follow("chat")])
    assert end.error.request_id == "SECRET-request"


async def test_cancel_closes_the_request(store, server):
    server.answer(Answer(bodies.words("One"), then="stall"))
    publication = await sources.chat(server.model(), "Hi").pipe(publish(store, "chat"))
    reader = await following(store)
    publication.cancel()
    assert ((await reader)[-1].status, (await publication.ended).message.text) == ("cancelled", "One")
    await until(server.requests[0].hung_up.is_set)


async def test_an_exception_in_the_source_fails_the_step(store):
    source = reactivex.concat(reactivex.from_iterable(HELLO[:3]), reactivex.throw(KeyError("SECRET")))
    await source.pipe(publish(store, "chat"))
    end = (await acollect(from_store(store, "chat")))[-1]
    assert (end.error.message, end.message.text) == ("Something went wrong on the server's side.", "He")


def test_readers_learn_that_the_writers_loop_has_shut_down(store):
    if isinstance(store, RedisStore):
        store.lease = 1

    async def write_half():
        await writing(store)
        await following(store)

    asyncio.run(write_half())
    end = collect(from_store(store, "chat"))[-1]
    assert (end.error.kind, end.message.text) == ("truncated-stream", "He")


async def test_a_slow_store_slows_the_source_and_gets_all_that_is_ready():
    class Slow(MemoryStore):
        async def create(self, id):
            writer = await super().create(id)
            write = writer.write

            async def slowly(data):
                writes.append(data)
                await go_on.wait()
                await write(data)

            writer.write = slowly
            return writer

    writes, deltas, go_on = [], [], asyncio.Event()
    model = model_answering([*[bodies.words("x")] * 1000, bodies.answer()])
    publication = await sources.chat(model, "Hi").pipe(on("text.delta", deltas.append), publish(Slow()))
    await until(lambda: deltas)
    for _ in range(200):
        await asyncio.sleep(0)
    assert len(deltas) < 100
    go_on.set()
    assert (await publication.ended).message.text == "x" * 1000
    assert len(writes) < 50


async def test_memory_expires_only_after_the_end(monkeypatch):
    now = 0
    monkeypatch.setattr(memory_store, "monotonic", lambda: now)
    store = MemoryStore(expiry=60)
    finish = await writing(store)
    now = 1000
    await finish()
    now = 1059
    assert (await reading(store)).status == 200
    now = 1060
    assert (await reading(store)).status == 404
    await published(store, HELLO)


@pytest.mark.parametrize(
    "make",
    [
        lambda: MemoryStore(expiry=0),
        lambda: RedisStore("redis://127.0.0.1", lease=0),
        lambda: RedisStore("127.0.0.1:6379"),
        lambda: publish(MemoryStore(), ""),
    ],
)
def test_bad_options(make):
    with pytest.raises(MisuseError):
        make()


# Redis alone


async def test_redis_expires_a_stream_and_never_holds_one_for_ever(redis_server, admin):
    store = RedisStore(redis_server.url, expiry=0.05)
    finish = await writing(store)
    assert 0 < admin.pttl("rxllm:chat") <= 15_050
    await finish()
    await until(lambda: not admin.keys())
    assert (await reading(store)).status == 404


async def test_streams_share_two_connections_and_leave_no_subscription(redis_server, admin):
    store = RedisStore(redis_server.url)

    async def round_trip(number):
        publication = await sources.chat(sources.fake(f"Answer {number}"), "Hi").pipe(publish(store))
        return text_of(await acollect(from_store(store, publication.id)))

    assert await asyncio.gather(*map(round_trip, range(200))) == [f"Answer {n}" for n in range(200)]
    assert len(admin.client_list()) == 3
    await until(lambda: not admin.pubsub_channels())


async def test_idle_connections_are_closed_and_come_back(redis_server, admin):
    store = RedisStore(redis_server.url, lease=0.5)
    await published(store, HELLO)
    await until(lambda: len(admin.client_list()) == 1)
    assert await acollect(from_store(store, "chat")) == HELLO


async def test_a_silent_model_is_not_taken_for_dead(redis_server, admin):
    store = RedisStore(redis_server.url, lease=3)
    finish = await writing(store)
    reader = await following(RedisStore(redis_server.url, lease=3))
    await until(lambda: admin.xlen("rxllm:chat") > 6)  # four renewals, which is longer than the lease
    await finish()
    assert await reader == HELLO


PRODUCER = """
import sys
import reactivex
from rxllm import ContentStart, StepStart, TextDelta
from rxllm.sinks.publish import publish
from rxllm.stores.redis import RedisStore

half = reactivex.of(StepStart(), ContentStart(0, "text"), TextDelta(0, "He"))
source = reactivex.concat(half, reactivex.never())
publication = source.pipe(publish(RedisStore(sys.argv[1], lease=1), "chat")).run()
print("started", flush=True)
print(publication.ended.result(30).error.message)
"""


@pytest.mark.skipif(not hasattr(signal, "SIGSTOP"), reason="needs POSIX signals")
@pytest.mark.parametrize("fate", ["SIGKILL", "SIGSTOP"])
async def test_when_the_producer_dies_all_readers_get_the_same_failure(redis_server, fate):
    store, command = RedisStore(redis_server.url), [sys.executable, "-c", PRODUCER, redis_server.url]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as producer:
        try:
            assert producer.stdout.readline() == "started\n"
            reader, client = await following(store), reading(store)
            producer.send_signal(getattr(signal, fate))
            events = await reader
            producer.send_signal(signal.SIGCONT)
            assert ("its lease ran out" in producer.stdout.read()) == (fate == "SIGSTOP")
        finally:
            producer.kill()
    assert (events[-2].content.text, events[-1].error.kind) == ("He", "truncated-stream")
    assert await acollect(from_store(store, "chat")) == events
    assert [frame["id"] for frame in frames((await client).body)] == ["1", "2", "3", "4", "5", "done"]
    assert frames((await reading(store, last_event_id=4)).body) == frames(client.body)[4:]


async def test_lost_connections_are_made_again(redis_server, admin):
    store = RedisStore(redis_server.url, lease=900)
    finish = await writing(store)
    reader = await following(store)
    await until(admin.pubsub_channels)
    admin.client_kill_filter(_type="pubsub")
    admin.client_kill_filter(_type="normal", skipme=True)
    await finish()
    assert await reader == HELLO


async def test_a_write_that_is_sent_twice_is_stored_once(redis_server):
    store = RedisStore(redis_server.url)
    writer = await store.create("chat")
    await writer.write(b"a")
    writer._number -= 1
    await writer.write(b"a")
    await writer.close(finished=True)
    assert [data async for data in store.follow("chat")] == [b"a"]


async def test_a_reader_does_not_run_on_into_another_stream_of_the_same_id(redis_server, admin):
    store = RedisStore(redis_server.url)
    writer = await store.create("chat")
    await writer.write(b"mine")
    reader = store.follow("chat")
    assert await anext(reader) == b"mine"
    admin.delete("rxllm:chat")
    await (await store.create("chat")).write(b"another's")
    with pytest.raises(StreamError, match="not-found"):
        assert [data async for data in reader if data] == []
    with pytest.raises(StreamError, match="no longer takes"):
        await writer.write(b"more")


async def test_when_redis_goes_away(redis_server, server):
    store = RedisStore(redis_server.url, lease=1)
    server.answer(Answer(bodies.words("One"), then="stall"))
    publication = await sources.chat(server.model(), "Hi").pipe(publish(store, "chat"))
    reader, client = await following(store), reading(store)
    await client.sees(b"One")
    redis_server.kill()

    for end in (await reader)[-1], await publication.ended:
        assert (end.error.kind, end.message.text) == ("network", "One")
    await until(server.requests[0].hung_up.is_set)
    assert payloads((await client).body)[-2]["error"]["kind"] == "network"
    assert [frame.get("id") for frame in frames(client.body)] == ["1", "2", "3", None, None, "done"]
    assert (await reading(store)).status == 503
    with pytest.raises(StreamError, match="Redis failed"):
        await sources.chat(server.model(), "Hi").pipe(publish(store))
    assert len(server.requests) == 1

    with redis_server:
        await published(store, HELLO)
        assert await acollect(from_store(store, "chat")) == HELLO


async def test_a_refused_password_is_not_shown(redis_server, admin):
    admin.config_set("requirepass", "right")
    store = RedisStore(f"redis://:SECRET@127.0.0.1:{redis_server.port}")
    with pytest.raises(StreamError, match="AuthenticationError") as raised:
        await published(store, [TextDelta(0, "")])
    assert "SECRET" not in repr(raised.value) + repr(store)
