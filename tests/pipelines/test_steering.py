import asyncio

import pytest
from reactivex.subject import Subject

from rxllm import MemoryStore, MisuseError, Session, pipelines, sources
from rxllm import operators as ops
from rxllm.sources import fake_call
from tests.support.streams import collect, of_type, on


def look() -> str:
    return "Seen."


def once(action):
    unused = [action]
    return lambda _: unused and unused.pop()()


@pytest.fixture
def inbox():
    return Subject()


@pytest.mark.parametrize("session", [None, Session(MemoryStore(), "s")])
def test_a_message_follows_the_running_steps_results(inbox, session):
    model = sources.fake(fake_call("look"), lambda sent: f"You said: {sent[-1].text}")
    agent = pipelines.loop(model, "Go.", tools=[look], inbox=inbox, session=session)
    events = collect(agent.pipe(on("step.start", once(lambda: inbox.on_next("Faster.")))))
    assert [message.role for message in events[-1].transcript] == [
        "user",
        "assistant",
        "tool",
        "user",
        "assistant",
    ]
    assert (events[-1].transcript[-1].text, of_type(events, "input")[0].message.text) == (
        "You said: Faster.",
        "Faster.",
    )
    assert not inbox.observers


async def test_a_message_continues_a_loop_that_would_have_ended(inbox):
    session = Session(MemoryStore(), "s")
    agent = pipelines.loop(sources.fake("One.", "Two."), "Go.", inbox=inbox, session=session)
    end = await agent.pipe(on("step.end", once(lambda: inbox.on_next("More."))))
    assert [message.text for message in end.transcript] == ["Go.", "One.", "More.", "Two."]
    assert await session.transcript() == end.transcript


@pytest.mark.parametrize("reason", ["cancelled", "step-limit", "stop"])
def test_one_that_comes_too_late_is_handed_back(inbox, reason):
    model = sources.fake("Done." if reason == "stop" else fake_call("look"))
    agent = pipelines.loop(model, "Go.", tools=[look], inbox=inbox, stop_when=pipelines.step_limit(1))
    stops = [ops.cancel_on(inbox)] if reason == "cancelled" else []
    end = collect(agent.pipe(*stops, on("step.start", lambda _: inbox.on_next("Late."))))[-1]
    assert (end.reason, [message.text for message in end.undelivered]) == (reason, ["Late."])
    assert "Late." not in end.transcript.to_json()


def test_an_inbox_is_an_observable():
    with pytest.raises(MisuseError, match="observable"):
        pipelines.loop(sources.fake("Hi"), "Go.", inbox=["Faster."])


def test_one_is_handed_back_when_the_run_raises(inbox):
    events, model = [], sources.fake(fake_call("look"))
    agent = pipelines.loop(model, "Go.", tools=[look], inbox=inbox, after_tool=lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        agent.pipe(on("step.start", lambda _: inbox.on_next("Late.")), on("loop.end", events.append)).run()
    assert [(end.reason, end.undelivered[0].text) for end in events] == [("failed", "Late.")]


async def test_a_queue_keeps_what_cannot_be_delivered():
    queue, late = asyncio.Queue(), iter(["First.", "Second."])
    agent = pipelines.loop(
        sources.fake("One.", "Two."), "Go.", inbox=queue, stop_when=pipelines.step_limit(2)
    )
    end = await agent.pipe(on("step.start", lambda _: queue.put_nowait(next(late))))
    assert [message.text for message in end.transcript] == ["Go.", "One.", "First.", "Two."]
    assert (end.reason, end.undelivered, queue.get_nowait()) == ("stop", (), "Second.")
