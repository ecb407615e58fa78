import asyncio

import pytest
from reactivex.subject import Subject

from rxllm import (
    Budget,
    ErrorInfo,
    MemoryStore,
    Rates,
    Session,
    TextEventTarget,
    Transcript,
    Usage,
    pipelines,
    sinks,
    sources,
    tool,
)
from rxllm import operators as ops
from rxllm.protocol.events import innermost
from rxllm.sources import fake_call
from tests.support.streams import acollect, collect, of_type, text_of

DOLLAR = Rates(input=1_000_000, output=0)  # for each input token


def calling(name, **options):
    """A model that calls a tool, and then says what it gave. Each step costs a dollar."""

    def reply(sent):
        results = [result.content for message in sent for result in message.tool_results]
        return [f"<{results[-1]}>" if results else fake_call(name), Usage(1, 1)]

    return sources.fake(reply, rates=DOLLAR, **options)


def nested(leaf, depth=2, input="Go.", **options):
    """Loops within loops, of which the innermost has the tool `leaf`."""

    def delegate():
        return nested(leaf, depth - 1, system="The child's private prompt.")

    own = tool(delegate) if depth else leaf
    return pipelines.loop(calling(own.name), input, tools=[own], **options)


@tool
def leaf():
    return "top secret"


def test_its_text_is_the_result_and_its_cost_counts_at_any_depth():
    target, heard = TextEventTarget(), []
    target.on("text.delta", lambda event: heard.append(event.delta))
    events = collect(nested(leaf).pipe(ops.accumulate_cost(), ops.with_event_target(target)))
    assert "".join(heard) == text_of(events) == "<<<top secret>>>"
    assert {len(innermost(event)[0]) for event in events} == {0, 1, 2}
    assert of_type(events, "step.end")[-1].total_cost.total == events[-1].total_cost.total == 6
    end = nested(leaf).run()
    assert (end.total_cost.total, end.usage) == (6, Usage(6, 6))


@pytest.mark.parametrize("make", [sources.chat, pipelines.complete])
async def test_any_stream_will_do_and_may_be_returned_twice(make):
    stream, session = (
        make(sources.fake(["Found.", Usage(1, 1)], rates=DOLLAR), "Look."),
        Session(MemoryStore(), "s"),
    )

    async def research(n: int):
        return stream

    model = sources.fake(
        [fake_call("research", n=1), fake_call("research", n=2)], "Done.", rates=Rates(input=0, output=0)
    )
    end = (await acollect(pipelines.loop(model, "Go.", tools=[research], session=session)))[-1]
    assert [result.content for result in end.transcript[2].tool_results] == ["Found."] * 2
    assert end.total_cost == await session.total_cost()


@pytest.mark.parametrize(
    ("reply", "why"), [(["Half", ErrorInfo("auth", "No")], "auth: No"), (fake_call("leaf"), "step-limit")]
)
def test_one_that_does_not_finish_is_an_error(reply, why):
    child = tool(
        lambda: pipelines.loop(sources.fake(reply), "Go.", tools=[leaf], stop_when=pipelines.step_limit(1)),
        name="child",
    )
    [result] = pipelines.loop(calling("child"), "Go.", tools=[child]).run().transcript[2].tool_results
    assert (result.is_error, why in result.content) == (True, True)


def test_a_cost_limit_stops_a_sub_agent_in_the_middle_of_its_parents_step():
    end = collect(nested(leaf, stop_when=pipelines.cost_limit(3)))[-1]
    assert (end.reason, end.total_cost.total) == ("cost-limit", 3)


def test_a_budget_is_charged_for_sub_agents():
    budget = Budget(tokens=1_000_000)
    collect(nested(leaf).pipe(ops.budget(budget)))
    assert budget.spent == 12


def test_a_full_context_lets_a_running_sub_agent_finish():
    end = collect(nested(leaf).pipe(ops.take_until_compaction(context_window=2, reserve=0)))[-1]
    assert (end.reason, end.transcript[-1].tool_results[0].content) == ("compaction", "<<top secret>>")


@pytest.mark.parametrize("by_timeout", [False, True])
async def test_a_stop_ends_every_level(by_timeout):
    stop = Subject()

    async def hang():
        if not by_timeout:
            stop.on_next(None)
        await asyncio.Event().wait()

    def child():
        return pipelines.loop(calling("hang"), "Go.", tools=[hang], grace=0)

    agent = pipelines.loop(calling("child"), "Go.", tools=[tool(child, timeout=0.2 if by_timeout else None)])
    events = await acollect(agent.pipe(ops.cancel_on(stop)))
    inner = [event.event for event in of_type(events, "tool.event")]
    assert (inner[-1].type, inner[-1].reason) == ("loop.end", "cancelled")
    assert "part of its work" in events[-1].transcript[2].tool_results[0].content


def test_redact_reaches_every_level():
    assert "secret" not in repr(collect(nested(leaf).pipe(ops.redact("top secret"))))


@pytest.mark.parametrize("as_progress", [False, True])
async def test_a_childs_prompt_is_not_served(as_progress):
    async def relay():
        async for event in nested(leaf, 1, system="The child's private prompt."):
            yield {"wrapped": [event]}
            yield event

    agent = pipelines.loop(calling("relay"), "Go.", tools=[relay]) if as_progress else nested(leaf)
    store = MemoryStore()
    publication = await agent.pipe(sinks.publish(store))
    served = repr(await acollect(sources.from_store(store, publication.id)))
    assert ("<<top secret>>" in served, "private prompt" in served) == (True, False)


@pytest.mark.parametrize("in_session", [False, True])
async def test_a_call_that_waits_at_any_depth_pauses_the_whole_run(in_session):
    paid = []

    @tool(approval=True)
    def pay():
        paid.append(1)
        return "paid"

    session = Session(MemoryStore(), "s") if in_session else None
    first = (await acollect(nested(pay, session=session)))[-1]
    assert (first.reason, [call.name for call in first.pending], paid) == ("waiting", ["pay"], [])
    input = () if session else Transcript.from_json(first.transcript.to_json())
    assert (await nested(pay, input=input, session=session)).pending == first.pending
    end = (await acollect(nested(pay, input=input, session=session, decisions={first.pending[0].id: True})))[
        -1
    ]
    assert (end.transcript[-1].text, paid, first.total_cost.total + end.total_cost.total) == (
        "<<<paid>>>",
        [1],
        6,
    )
    if session:
        assert ((await session.total_cost()).total, await session.transcript()) == (6, end.transcript)


def test_a_new_message_denies_a_sub_agent_that_waits():
    pay = tool(lambda: 1 / 0, name="pay", approval=True)
    end = nested(pay, input=nested(pay).run().transcript + "Never mind.").run()
    assert (end.reason, end.transcript[2].tool_results[0].denied) == ("stop", True)


def test_several_lanes_are_not_taken_for_one_answer():
    child = tool(lambda: sources.compare(nested(leaf, 0, system="Private.")), name="child")
    [result] = collect(pipelines.loop(calling("child"), "Go.", tools=[child]))[-1].transcript[2].tool_results
    assert (result.is_error, "End it with a sink" in result.content) == (True, True)
