"""Each feature through each way of reading a stream, at a usual size and at ten times that.

A scenario takes a size, and gives a function that builds the stream, and the last value that it should give.
The figures are CPU for each unit of size, so a feature that scales well has the same figure in both rows.
"""

import json
from collections import deque
from dataclasses import dataclass
from itertools import count

import pytest
from opentelemetry.sdk.trace import TracerProvider
from reactivex import operators as rx

from benchmarks.test_text_operators import asking, prose
from rxllm import (
    Budget,
    Model,
    RateLimit,
    Session,
    SqliteStore,
    pipelines,
    sinks,
    sources,
    tool,
)
from rxllm import operators as ops
from tests.support import bodies
from tests.support.streams import _Reply

SCENARIOS = {}
_names = count()


def scenario(size, unit):
    def add(function):
        SCENARIOS[function.__name__.replace("_", " ")] = function, size, unit
        return function

    return add


def text_of(stream):
    return stream.pipe(sinks.final_message(), rx.map(lambda message: message.text))


def scripted(reply):
    """A model that does not read its requests, as `sources.fake` does. `reply` gets each request's number."""
    requests = count()

    async def transport(post):
        return _Reply([reply(next(requests))], 200, {})

    return Model(id="m", wire="openai-chat", transport=transport)


def calling(name, steps, calls=1):
    """Makes `calls` calls in each of `steps` steps, and then answers."""

    def reply(step):
        if step >= steps:
            return bodies.answer("Done.")
        return bodies.calling(*[(f"c{step}-{n}", name, {"port": f"{step}-{n}"}) for n in range(calls)])

    return scripted(reply)


async def tide(port: str):
    return "Noon."


def agent(steps, **options):
    return pipelines.loop(
        calling("tide", steps), "Tides?", tools=[tide], stop_when=pipelines.step_limit(steps + 1), **options
    )


@dataclass
class Tide:
    port: str
    heights: list[float]


def tides(items):
    expected = [Tide(f"Port {number}", [4.2, 0.3]) for number in range(items)]
    return asking((json.dumps([vars(each) for each in expected]), "stop")), expected


@scenario(100, "item")
def partial_output(items):
    source, expected = tides(items)
    return lambda: source.pipe(ops.partial_output(list[Tide])), expected


@scenario(100, "item")
def elements(items):
    source, expected = tides(items)
    return lambda: source.pipe(ops.elements(list[Tide])), expected[-1]


@scenario(1000, "delta")
def a_function_as_model(deltas):
    source = asking((prose(deltas), "stop"))
    return lambda: text_of(sources.chat(lambda transcript: source, "Hi")), prose(deltas)


@scenario(1000, "delta")
def a_sub_agent(deltas):
    source = asking((prose(deltas), "stop"))

    def research(port: str):
        return source

    return lambda: text_of(pipelines.loop(calling("research", 1), "Hi", tools=[research])), "Done."


@scenario(1000, "delta")
def rows(deltas):
    source = asking((prose(deltas), "stop"))
    return lambda: source.pipe(sinks.rows(), rx.map(bool)), True


@scenario(200, "message")
def input_as_dicts(messages):
    call = {"type": "function_call", "name": "tide", "arguments": '{"port": "Orla"}'}
    history = []
    for number in range(messages // 4):
        history += [
            {"role": "user", "content": [{"type": "text", "text": prose(50)}]},
            call | {"call_id": f"c{number}"},
            {"role": "tool", "tool_call_id": f"c{number}", "content": prose(50)},
            {"role": "assistant", "content": prose(50)},
        ]
    model = scripted(lambda _: bodies.answer("Done."))
    return lambda: text_of(sources.chat(model, [*history, "Go on."])), "Done."


@scenario(20, "step")
def a_loop(steps):
    return lambda: text_of(agent(steps)), "Done."


@scenario(20, "step")
def a_session(steps):
    store = SqliteStore("sessions.db")
    return lambda: text_of(agent(steps, session=Session(store, f"chat-{next(_names)}"))), "Done."


@scenario(20, "step")
def tracing(steps):
    provider = TracerProvider()
    return lambda: text_of(agent(steps).pipe(ops.trace(provider))), "Done."


@scenario(20, "step")
def a_budget_and_a_rate_limit(steps):
    limits = ops.budget(Budget(tokens=10**12)), ops.rate_limit(RateLimit(requests=10**6, tokens=10**12))
    return lambda: text_of(agent(steps).pipe(*limits)), "Done."


@scenario(20, "step")
def a_stored_budget(steps):
    budget = Budget(tokens=10**12, store=SqliteStore("limits.db"), key="team")
    return lambda: text_of(agent(steps).pipe(ops.budget(budget))), "Done."


@scenario(20, "step")
def a_redacted_loop(steps):
    return lambda: text_of(agent(steps).pipe(ops.redact(r"sk-\w+"))), "Done."


@scenario(20, "step")
def a_recorded_loop(steps):
    return lambda: text_of(agent(steps, record=f"{next(_names)}.jsonl")), "Done."


@scenario(50, "call")
def parallel_calls(calls):
    return lambda: text_of(pipelines.loop(calling("tide", 1, calls), "Hi", tools=[tide])), "Done."


@scenario(50, "call")
def calls_that_wait(calls):
    guarded = tool(tide, approval=True)

    def pending():
        run = pipelines.loop(calling("tide", 1, calls), "Hi", tools=[guarded])
        return run.pipe(rx.last(), rx.map(lambda end: len(end.pending)))

    return pending, calls


@scenario(20, "tool")
def many_tools(number):
    tools = [tool(tide, name=f"port.{each}") for each in range(number)]
    return lambda: text_of(pipelines.loop(calling("port_1", 2), "Hi", tools=tools)), "Done."


@scenario(10, "stream")
def compare(streams):
    source = asking((prose(100), "stop"))
    lanes = {f"model {number}": source for number in range(streams)}
    return lambda: sources.compare(lanes).pipe(sinks.results(), rx.map(len)), streams


def ways_to_read(build):
    async def awaited():
        return await build()

    async def iterated():
        async for value in build():
            last = value
        return last

    return {
        "await": awaited,
        "async for": iterated,
        ".run()": lambda: build().run(),
        "for": lambda: deque(build(), maxlen=1)[0],
    }


@pytest.mark.parametrize("way", ways_to_read(None))
@pytest.mark.parametrize("times", [1, 10])
@pytest.mark.parametrize("name", SCENARIOS)
def test_feature(measure, tmp_path, monkeypatch, name, times, way):
    monkeypatch.chdir(tmp_path)
    make, size, unit = SCENARIOS[name]
    build, expected = make(size * times)
    row = f"{name}, {size * times:,} {unit}s"
    measure(row, way, ways_to_read(build)[way], expected, size * times, seconds=0.1)
