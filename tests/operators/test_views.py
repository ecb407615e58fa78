"""`demux` and `snapshots`."""

import asyncio

import pytest
from reactivex import operators as rx

from rxllm import Reasoning, Text, ToolCall, sinks
from rxllm import operators as ops
from tests.support.bodies import DONE, call, chunk, words
from tests.support.streams import acollect, collect, decoding, result, untimed

BODY = chunk(reasoning="Hm") + words("a", "b") + call(0, "c", "f", "") + call(0, None, None, '{"x":1}')


def test_demux_hands_over_each_part_as_it_starts():
    log, parts = [], []

    def handle(part):
        parts.append(part)
        log.append((part.index, part.name, part.call_id))
        part.subscribe(lambda event: log.append(event.delta))

    source = decoding(BODY + DONE)
    events = collect(source.pipe(ops.demux(text=handle, reasoning=handle, tool_call=handle)))
    assert untimed(events) == untimed(collect(source))
    assert log == [(0, None, None), "Hm", (1, None, None), "a", "b", (2, "f", "c"), '{"x":1}']
    assert [part.done.result(0) for part in parts] == [
        Reasoning("Hm"),
        Text("ab"),
        ToolCall("c", "f", {"x": 1}, '{"x":1}'),
    ]
    assert [event.delta for event in sinks.iterate(parts[1])] == ["a", "b"]  # a late reader misses nothing


async def test_async_handlers_finish_before_the_stream_does():
    seen = []

    async def handle(part):
        seen.append([event.delta async for event in sinks.iterate(part)])
        await asyncio.sleep(0)
        seen.append(await part.done)

    await acollect(decoding(BODY + DONE).pipe(ops.demux(text=handle)))
    assert seen == [["a", "b"], Text("ab")]


async def test_done_settles_on_failure_and_on_disposal():
    parts = []
    await acollect(decoding(BODY).pipe(ops.demux(tool_call=parts.append)))
    await decoding(words("a", "b")).pipe(ops.demux(text=parts.append), rx.take(3), sinks.result())
    assert ((await parts[0].done).arguments, await parts[1].done) == (None, Text("a"))


def test_a_bug_in_a_handler_is_raised():
    async def broken(part):
        raise KeyError

    for handler in (broken, lambda part: {}[part.index]):
        with pytest.raises(KeyError):
            result(decoding(BODY).pipe(ops.demux(text=handler)))


@pytest.mark.parametrize("order", [list, reversed])
def test_a_snapshot_is_the_same_whenever_it_is_read(order):
    snapshots = list(sinks.iterate(decoding(BODY + DONE).pipe(ops.check_protocol(), ops.snapshots())))
    texts = {id(each): each.message.text for each in order(snapshots)}
    assert [texts[id(each)] for each in snapshots if each.event.type == "text.delta"] == ["a", "ab"]
    [arriving] = [each.message.tool_calls[0] for each in snapshots if each.event.type == "tool-call.delta"]
    assert (arriving.arguments_text, arriving.arguments) == ('{"x":1}', None)
    assert snapshots[-1].message is snapshots[-1].event.message
