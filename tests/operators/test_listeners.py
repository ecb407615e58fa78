import asyncio

import pytest
import reactivex

from rxllm import MisuseError, TextEventTarget, sinks
from rxllm import operators as ops
from tests.support.bodies import answer
from tests.support.streams import collect, decoding, result

SOURCE = decoding(answer("a", "b")).pipe(ops.check_protocol())


def test_on_once_off_and_star():
    target, log = TextEventTarget(), []
    target.on("*", lambda event: log.append(event.type))
    target.once("text.delta", lambda event: log.append(f"once {event.delta}"))

    @target.on("text.delta")
    def removed(event):
        log.append("removed")

    target.off("text.delta", removed)
    piped = SOURCE.pipe(ops.with_event_target(target))
    assert log == []
    assert result(piped).message.text == "ab"
    assert log == [
        "step.start",
        "content.start",
        "text.delta",
        "once a",
        "text.delta",
        "content.end",
        "step.end",
    ]


def test_a_misspelt_name_suggests_the_right_one():
    with pytest.raises(MisuseError, match=r"Did you mean 'text\.delta'"):
        TextEventTarget().on("text_delta")


def test_async_listeners_are_awaited_in_order():
    target, log = TextEventTarget(), []

    @target.on("text.delta")
    async def slow(event):
        await asyncio.sleep(0)
        log.append(f"slow {event.delta}")

    target.on("text.delta", lambda event: log.append(f"quick {event.delta}"))
    assert SOURCE.pipe(sinks.dispatch(target)).run().text == "ab"
    assert log == ["slow a", "quick a", "slow b", "quick b"]


def broken(event):
    raise KeyError(event.delta)


async def broken_later(event):
    broken(event)


@pytest.mark.parametrize("listener", [broken, broken_later])
def test_a_listener_that_raises_starves_nobody(listener):
    target, log = TextEventTarget(), []
    target.on("text.delta", listener)
    target.on("text.delta", lambda event: log.append(event.delta))
    with pytest.raises(KeyError, match="a") as raised:
        SOURCE.pipe(sinks.dispatch(target)).run()
    assert (log, raised.value.partial.text) == (["a", "b"], "ab")


def test_events_that_wait_for_an_async_listener_come_before_an_error_from_upstream():
    first, second, log = TextEventTarget(), TextEventTarget(), []
    first.on("text.delta", broken)
    second.on("*", lambda event: asyncio.sleep(0, log.append(event.type)))
    events = reactivex.from_iterable(collect(SOURCE))
    with pytest.raises(KeyError):
        events.pipe(ops.with_event_target(first), sinks.dispatch(second)).run()
    assert log[-1] == "step.end"


def test_a_listener_that_awaits_something_cancelled_does_not_hang():
    async def listener(_):
        raise asyncio.CancelledError

    (target := TextEventTarget()).on("text.delta", listener)
    with pytest.raises(RuntimeError, match="cancelled") as raised:
        SOURCE.pipe(sinks.dispatch(target)).run()
    assert raised.value.partial.text == "ab"
