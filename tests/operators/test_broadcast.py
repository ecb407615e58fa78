import asyncio
import threading

import pytest
from reactivex import operators as rx
from reactivex.subject import Subject

from rxllm import MisuseError, TextEventTarget, sinks, sources
from rxllm import operators as ops
from tests.support.bodies import answer, words
from tests.support.server import Answer
from tests.support.streams import acollect, collect, on, result, text_of


@pytest.fixture
def go_on():
    return threading.Event()


@pytest.fixture
def shared(server, go_on):
    server.answer(Answer([words("a"), go_on, answer(*"b" * 200)]))
    return sources.chat(server.model(), "Hi").pipe(ops.broadcast())


async def test_late_consumers_on_any_thread_get_everything_from_one_request(server, shared, go_on):
    begun = asyncio.Event()
    first = asyncio.ensure_future(acollect(shared.pipe(on("text.delta", lambda _: begun.set()))))
    await begun.wait()
    late = await asyncio.to_thread(collect, shared.pipe(on("text.delta", lambda _: go_on.set())))
    assert late == await first == await acollect(shared)
    assert (text_of(late), len(server.requests)) == ("a" + "b" * 200, 1)


async def test_one_that_is_slow_fails_leaves_or_cancels_does_not_hurt_the_rest(shared, go_on):
    target, finished, signal = TextEventTarget(), asyncio.Event(), Subject()
    target.on("text.delta", lambda _: finished.wait())
    slow = asyncio.ensure_future(shared.pipe(sinks.dispatch(target)))
    healthy = asyncio.ensure_future(acollect(shared))
    failed, left, cancelled = await asyncio.gather(
        shared.pipe(on("text.delta", lambda _: 1 / 0), sinks.result()),
        shared.pipe(rx.take(3), sinks.result()),
        shared.pipe(
            ops.cancel_on(signal), on("text.delta", signal.on_next), ops.check_protocol(), sinks.result()
        ),
        return_exceptions=True,
    )
    go_on.set()
    assert (type(failed), left.message.text, cancelled.status) == (ZeroDivisionError, "a", "cancelled")
    assert len(text_of(await healthy)) == 201
    finished.set()
    assert len((await slow).text) == 201


def test_the_request_is_closed_when_everybody_has_left(server, shared):
    shared.pipe(rx.take(3), sinks.result()).run()
    assert server.requests[0].hung_up.wait(5)
    assert (result(shared).status, len(server.requests)) == ("cancelled", 1)


def test_a_late_subscriber_does_not_need_the_first_ones_loop():
    shared, late = sources.chat(sources.fake("Hi"), "Hi").pipe(ops.broadcast()), []
    first = asyncio.run(acollect(shared))
    shared.subscribe(late.append)
    assert late == first


async def test_blocking_the_loop_that_it_runs_on_is_refused(shared, go_on):
    first = asyncio.ensure_future(acollect(shared))
    await asyncio.sleep(0)
    with pytest.raises(MisuseError, match="Await it"):
        result(shared)
    go_on.set()
    await first
