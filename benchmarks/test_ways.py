"""Each way of consuming a stream from the loopback server, at one size and at ten times that."""

import asyncio
import json

import pytest

from benchmarks import bodies
from benchmarks.readers import model_at
from rxllm import Budget, TextEventTarget, pipelines, sinks, sources
from rxllm import operators as ops


def through(*operators):
    """Makers of operators, since some operators serve one stream."""

    def way(model):
        async def read():
            source = sources.chat(model, "Hello.").pipe(*(make() for make in operators))
            message = await source.pipe(sinks.final_message())
            return message.tool_calls[0].arguments if message.tool_calls else message.text

        return read

    return way


def blocking(model):
    return lambda: pipelines.complete(model, "Hello.").run().text


def async_for(model):
    async def read():
        async for event in sinks.iterate(sources.chat(model, "Hello.")):
            last = event
        return last.message.text

    return read


def plain_for(model):
    def read():
        for event in sinks.iterate(sources.chat(model, "Hello.")):
            last = event
        return last.message.text

    return read


def listening(listener):
    target = TextEventTarget()
    target.on("text.delta", listener)
    return lambda: ops.with_event_target(target)


async def ignore(event):
    pass


def snapshots(model):
    async def read():
        return (await sources.chat(model, "Hello.").pipe(ops.snapshots())).message.text

    return read


def loop(model):
    async def read():
        return (await pipelines.loop(model, "Hello.").pipe(sinks.final_message())).text

    return read


def serving(model):
    async def read():
        sent = []

        async def send(message):
            sent.append(message.get("body", b""))

        response = sources.chat(model, "Hello.").pipe(sinks.serve())
        await response({"type": "http", "method": "GET", "headers": []}, asyncio.Event().wait, send)
        last = next(line for line in reversed(b"".join(sent[-3:]).splitlines()) if b'"step.end"' in line)
        return json.loads(last.removeprefix(b"data:"))["message"]["content"][0]["text"]

    return read


WAYS = {
    "await": through(),
    ".run()": blocking,
    "async for": async_for,
    "for": plain_for,
    "listener": through(listening(lambda event: None)),
    "async listener": through(listening(ignore)),
    "demux": through(lambda: ops.demux(text=lambda part: part.subscribe(lambda event: None))),
    "snapshots": snapshots,
    "partial_json": through(lambda: ops.partial_json(lambda update: None)),
    "loop": loop,
    "serve": serving,
    "budget": through(lambda: ops.budget(Budget(dollars=1000))),
    "broadcast": through(ops.broadcast),
    "smooth": through(ops.smooth),
    "coalesce": through(ops.coalesce),
    "stop_at": through(lambda: ops.stop_at("THE END")),
    "redact": through(lambda: ops.redact(r"sk-\w+")),
    "split_think_tags": through(ops.split_think_tags),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("count", [30, 10_000, 100_000])
def test_way(measure, origin, way, count):
    kind = "tool" if way == "partial_json" else "text"
    read = WAYS[way](model_at("openai-chat", f"{origin}/openai-chat/{kind}/{count}/burst"))
    events, repeats = (None, 20) if count == 30 else (count, 1)
    measure(f"ways, {count:,}", way, read, bodies.expected(kind, count), events, repeats)
