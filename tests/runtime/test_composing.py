"""What one operator says or does reaches the requests that it is about, and no others."""

import asyncio

import msgspec
import pytest
import reactivex
from reactivex import operators as rx

from rxllm import (
    ErrorInfo,
    MemoryStore,
    MisuseError,
    OutputError,
    Rates,
    TextEventTarget,
    Timeouts,
    Usage,
    pipelines,
    sinks,
    sources,
)
from rxllm import operators as ops
from rxllm.protocol.run_state import RunState
from tests.support.bodies import answer, call, words
from tests.support.server import Answer
from tests.support.streams import on

SINKS = [
    sinks.result,
    sinks.final_message,
    sinks.transcript,
    sinks.rows,
    sinks.timeline,
    sinks.terminal,
    sinks.display,
]


def look(n: int) -> str:
    return "more"


@pytest.mark.parametrize("sink", SINKS)
def test_retry_and_run_tools_do_not_reach_behind_a_sink(sink):
    planner = pipelines.loop(sources.fake(ErrorInfo("overloaded", "Busy", True, 0), "A plan."), "Plan.")
    plans, later = [], sources.chat(sources.fake(sources.fake_call("look", n=1)), "Go.")
    chain = planner.pipe(on("loop.end", plans.append), sink(), rx.flat_map(lambda _: later))
    transcript = chain.pipe(ops.retry(), ops.run_tools([look]), sinks.transcript()).run()
    assert (plans[0].transcript[-1].text, transcript[-1].tool_results[0].content) == ("A plan.", "more")


@pytest.mark.parametrize(
    "second_choice", [ops.fallback, lambda backup: lambda first: sources.hedge(first, backup, delay=9)]
)
def test_a_side_request_in_a_backup_keeps_its_own_prompt(second_choice):
    echo = sources.fake(lambda sent: sent[-1].text)
    routes = []
    backup = pipelines.complete(echo, "Which?").pipe(
        rx.flat_map(lambda route: routes.append(route.text) or sources.chat(echo, "placeholder"))
    )
    agent = pipelines.loop(
        sources.fake(ErrorInfo("auth", "No")), "History", each_step=[second_choice(backup)]
    )
    assert (agent.pipe(sinks.final_message()).run().text, routes) == ("History", ["Which?"])


@pytest.mark.parametrize("combine", [sources.compare, reactivex.merge])
async def test_a_slow_stream_neither_slows_its_sibling_nor_mutes_its_timeout(combine, server):
    timed_out, target = asyncio.Event(), TextEventTarget()
    target.on("step.start", lambda _: timed_out.wait())
    slow = sources.chat(sources.fake("a"), "Hi").pipe(ops.with_event_target(target))
    server.answer(Answer(words("b"), then="stall"))
    stalled, ends = sources.chat(server.model(), "Hi", timeouts=Timeouts(silence=0.01)), []
    await combine(slow, stalled.pipe(on("step.end", lambda end: (ends.append(end), timed_out.set())))).pipe(
        sinks.rows()
    )
    assert (ends[0].error.kind, ends[0].message.text) == ("timeout", "b")


@pytest.mark.parametrize("between", [[], [ops.broadcast()]])
async def test_a_timeout_covers_a_step_that_a_hedge_has_not_shown(server, between):
    server.answer(call(0, "c", "look", '{"n": 1}') + answer(), Answer([], then="stall"))
    agent = pipelines.loop(
        server.model(), "Go.", tools=[look], each_step=[lambda r: sources.hedge(r, delay=9)]
    )
    assert (await agent.pipe(*between, ops.timeout(first_output=0.5), sinks.result())).error.kind == "timeout"


async def test_coalesce_stops_reading_while_its_consumer_is_away():
    reads = 0

    async def endless():
        nonlocal reads
        while True:
            reads += 1
            yield words("x" * 1000)
            await asyncio.sleep(0)

    items = aiter(sources.from_bytes(endless()).pipe(pipelines.decode("openai-chat"), ops.coalesce(600)))
    await anext(items)
    for _ in range(500):
        await asyncio.sleep(0)
    assert 60 < reads < 70
    await items.aclose()


LIMITS = {
    "step-limit": pipelines.step_limit(1),
    "cost-limit": pipelines.cost_limit("0.000001"),
    "doom-loop": (),
    "condition": lambda state: True,
}


@pytest.mark.parametrize("reason", LIMITS)
def test_a_loop_that_was_stopped_has_given_no_answer(reason):
    model = sources.fake(['{"n": 0}', sources.fake_call("look", n=1)], rates=Rates(input=1, output=1))
    agent = pipelines.loop(model, "Go.", tools=[look], stop_when=LIMITS[reason])
    message = agent.pipe(sinks.final_message()).run()
    assert (message.status, message.reason) == ("incomplete", reason)
    with pytest.raises(OutputError, match=reason):
        agent.pipe(sinks.output({"type": "object"})).run()


def test_a_loop_that_ends_on_its_tool_is_complete():
    model = sources.fake(sources.fake_call("look", n=1))
    agent = pipelines.loop(model, "Go.", tools=[look], stop_when=pipelines.tool_called("look"))
    assert agent.pipe(sinks.final_message()).run().status == "completed"


@pytest.mark.parametrize("again", [[rx.map(lambda _: 1 / 0), rx.retry(3)], [rx.repeat(2)]])
@pytest.mark.parametrize("in_loop", [True, False])
def test_a_stock_operator_cannot_run_tools_twice(again, in_loop):
    paid = []

    def pay():
        paid.append(1)

    model = sources.fake(sources.fake_call("pay"))
    agent = pipelines.loop(model, "Go.", tools=[pay], stop_when=pipelines.step_limit(1))
    agent = agent if in_loop else sources.chat(model, "Go.").pipe(ops.run_tools([pay]))
    with pytest.raises(MisuseError, match="already run tools"):
        agent.pipe(sinks.result(), *again).run()
    assert paid == [1]
    agent.pipe(sinks.result()).run()  # another run is the user's own choice
    assert paid == [1, 1]


async def test_an_edit_reaches_the_transcript_of_a_stored_stream():
    store, agent = MemoryStore(), pipelines.loop(sources.fake("<think>Private.</think>Public."), "Hi")
    publication = await agent.pipe(sinks.publish(store, reveal=["input", "transcript"]))
    stored = sources.from_store(store, publication.id)
    assert (await stored.pipe(ops.split_think_tags(), sinks.transcript()))[-1].text == "Public."


def test_the_state_of_a_run_can_be_saved_and_continued_at_any_event():
    model = sources.fake([sources.fake_call("look", n=1), Usage(9000, 1)], "Done.")
    compact = pipelines.Compaction(context_window=4000, model=sources.fake("A summary."))
    events = list(pipelines.loop(model, ["word " * 500] * 3, tools=[look], compact=compact))
    state = RunState()
    for event in events[:-1]:
        state.feed(event)
        state = msgspec.json.decode(msgspec.json.encode(state), type=RunState)
    assert (state.transcript, state.steps) == (events[-1].transcript, 2)
    assert "A summary." in state.compacted[0].text
    assert state.compacted[-1].text == "Done."
