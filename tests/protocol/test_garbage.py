import asyncio
import gc
import sys
import weakref
from contextlib import aclosing
from decimal import Decimal

import pytest
from msgspec.structs import force_setattr

from rxllm import Budget, ErrorInfo, Message, Rates, Reasoning, pipelines, sinks, sources
from rxllm import operators as ops
from rxllm.protocol.events import Labelled, Raw, ToolEvent, ToolProgress
from tests.support import bodies
from tests.support.server import Answer
from tests.support.streams import acollect, collect
from tests.web.support import Client


def tracked_in(value):
    """The objects that a value keeps alive and that each full collection has to visit."""
    if isinstance(value, Decimal):  # newer Pythons track every one, which we cannot change
        return []
    if isinstance(value, tuple):
        inner = value
    else:
        inner = [getattr(value, name) for name in getattr(value, "__struct_fields__", ())]
    return [value] * gc.is_tracked(value) + [each for item in inner for each in tracked_in(item)]


@pytest.mark.parametrize(
    "script", ["Yes.", [Reasoning("Hm."), "Yes."], ["Ye", ErrorInfo("network", "Cut.")]], ids=repr
)
def test_results_and_events_give_the_collector_no_work(script):
    model, budget = sources.fake(script), Budget(dollars=1, rates=Rates(input=1, output=1))
    ends = pipelines.batch(model, ["One?", None], budget=budget).run()
    events = collect(pipelines.loop(model, "One?"))
    gc.collect(0)  # Python stops tracking a tuple of plain values when a collection first sees it
    assert ends[0].cost and ends[1].error
    assert [tracked_in(each) for each in (*ends, *events) if tracked_in(each)] == []


@pytest.mark.parametrize(
    "wrap",
    [
        Raw,
        lambda value: ToolProgress("c1", value),
        lambda value: Labelled("a", ToolEvent("c1", ToolProgress("c2", value))),
    ],
)
def test_a_cycle_through_an_object_of_the_program_is_collected(wrap):
    class Job:
        pass

    job = Job()
    job.latest, alive = wrap(job), weakref.ref(job)
    del job
    gc.collect()
    assert alive() is None


def test_a_message_frees_what_it_has_cached():
    cached, message = object(), Message.user("Hi")
    before = sys.getrefcount(cached)
    force_setattr(message, "_fingerprinted", cached)
    del message
    assert sys.getrefcount(cached) == before


async def awaited(stream):
    await stream.pipe(sinks.result())


async def served(stream):
    await Client(stream.pipe(sinks.serve("openai")))


async def left(stream):
    async with aclosing(aiter(stream)) as events:
        await anext(events)


@pytest.mark.parametrize("read", [awaited, acollect, served, left])
@pytest.mark.parametrize("outcome", ["answered", "cut", "rejected", "over budget"])
async def test_a_request_leaves_no_cycle_that_holds_its_input(server, read, outcome):
    """Otherwise a server would keep each prompt until the next collection."""
    whole = bodies.answer("Yes.")
    reply = {"cut": whole[: len(whole) // 2], "rejected": Answer(b"No.", status=400)}.get(outcome, whole)
    model, budget = server.answer(reply).model(), Budget(tokens=1 if outcome == "over budget" else 10**9)
    prompt = "".join(["Tide", "?"] * 10)
    references = sys.getrefcount(prompt)
    gc.disable()
    try:
        operators = ops.stop_at("End"), ops.retry(0), ops.redact("secret"), ops.budget(budget)
        await read(sources.chat(model, prompt).pipe(*operators))
        for _ in range(10):
            await asyncio.sleep(0)
        still_held = sys.getrefcount(prompt) - references
    finally:
        gc.enable()
    assert not still_held
