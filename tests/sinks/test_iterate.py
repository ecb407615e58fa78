import asyncio
import itertools

import pytest
import reactivex
from reactivex import operators as rx

from rxllm import TextEventTarget, sinks, sources
from rxllm import operators as ops
from tests.support.bodies import answer, words
from tests.support.server import Answer


def endless(server):
    return sources.chat(
        server.answer(lambda _: Answer(itertools.repeat(words("x" * 1000) * 20))).model(), "Hi"
    )


async def sent_once_stalled(server):
    """Waits until the server can send no more. One that is never slowed fails this at the size limit."""
    before = None
    while not server.requests or before != server.requests[0].sent:
        before = server.requests and server.requests[0].sent
        await asyncio.sleep(0.2)
    return before


def test_leaving_a_for_closes_the_request(server):
    for event in sinks.iterate(endless(server)):
        if event.type == "text.delta":
            break
    assert server.requests[0].hung_up.wait(5)


async def test_a_stalled_async_for_slows_the_read_through_stock_operators(server):
    async for _ in sinks.iterate(endless(server).pipe(rx.filter(lambda event: event.type == "text.delta"))):
        assert await sent_once_stalled(server) < 20e6
        break
    assert await asyncio.to_thread(server.requests[0].hung_up.wait, 5)


async def test_a_stalled_for_slows_the_read(server):
    for _ in sinks.iterate(endless(server)):
        assert await sent_once_stalled(server) < 20e6
        break


async def test_a_stalled_listener_slows_the_read(server):
    target, cancel, sent = TextEventTarget(), asyncio.Event(), []

    @target.once("text.delta")
    async def stall(_):
        sent.append(await sent_once_stalled(server))
        cancel.set()

    message = await endless(server).pipe(ops.cancel_on(cancel), sinks.dispatch(target))
    assert sent[0] < 20e6
    assert message.status == "cancelled"


async def test_nothing_is_lost_across_many_pauses(server):
    deltas = [str(n) for n in range(20_000)]
    source = sources.chat(server.answer(answer(*deltas)).model(), "Hi")
    assert [event.delta for event in sinks.iterate(source) if event.type == "text.delta"] == deltas
    assert [event.delta async for event in sinks.iterate(source) if event.type == "text.delta"] == deltas


def test_an_error_comes_after_the_items_before_it():
    items = []
    with pytest.raises(KeyError):
        items.extend(sinks.iterate(reactivex.concat(reactivex.of(1, 2), reactivex.throw(KeyError()))))
    assert items == [1, 2]
