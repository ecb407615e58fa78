"""A session with the other features, and each way that a resumed run can end."""

import asyncio
from itertools import count

import pytest
import reactivex
from msgspec.structs import replace
from reactivex import operators as rx
from reactivex.subject import Subject

from rxllm import (
    ErrorInfo,
    Image,
    MemoryStore,
    MisuseError,
    Session,
    SqliteStore,
    ToolCall,
    Transcript,
    pipelines,
    sinks,
    sources,
    tool,
)
from rxllm import operators as ops
from rxllm.sources import fake_call
from tests.pipelines.test_sub_agents import DOLLAR, calling, leaf, nested
from tests.support.streams import acollect, of_type, on

RESET = ErrorInfo("network", "Reset", retryable=True)


@pytest.fixture
def session():
    return Session(MemoryStore(), "s")


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tool(approval=True)
    async def pay():
        paid.append(1)
        await asyncio.sleep(0)
        return "paid"

    return pay


def results_in(transcript):
    return [result for message in transcript for result in message.tool_results]


async def approve_all(agent, session):
    return await agent(decisions={call.id: True for call in await session.pending()})


@pytest.mark.parametrize("child", [None, "plain", "own session"])
@pytest.mark.parametrize("ending", ["cancel", "dispose", "raise"])
async def test_a_resume_may_end_at_any_event(pay, paid, ending, child):
    for at in count():
        paid.clear()
        session = Session(MemoryStore(), "s")
        own = Session(session.store, "child") if child == "own session" else None

        def delegate(own=own):
            return pipelines.loop(calling("pay"), "Pay.", tools=[pay], session=own)

        def agent(input=(), session=session, delegate=delegate, **options):
            used = tool(delegate, idempotent=True) if child else pay
            return pipelines.loop(calling(used.name), input, tools=[used], session=session, **options)

        [call] = (await agent("Go.")).pending
        stop, seen = Subject(), []

        def end_it(event, at=at, stop=stop, seen=seen):
            seen.append(event)
            if len(seen) == at + 1:
                stop.on_next(1 / 0 if ending == "raise" else None)

        cut = rx.take_until(stop) if ending == "dispose" else ops.cancel_on(stop)
        try:
            await agent(decisions={call.id: True}).pipe(rx.do_action(end_it), cut, rx.count())
        except ZeroDivisionError:
            assert ending == "raise"
        if ending == "cancel":
            assert await session.transcript() == seen[-1].transcript
        end = await approve_all(agent, session)
        end = await approve_all(agent, session) if end.pending else end
        [result] = results_in(end.transcript)
        assert (end.reason, await session.transcript()) == ("stop", end.transcript)
        assert len(paid) <= 1
        assert not (paid and "did nothing" in result.content)
        assert paid or "paid" not in result.content
        if len(seen) <= at:
            assert paid
            break


@pytest.mark.parametrize("way", ["retry", "fallback", "hedge", "redact"])
async def test_a_session_holds_what_the_run_ended_with(session, way):
    def photo():
        return ["A photo \ud83d.", Image(b"\x89PNG\r\n\x1a\n\xff", "image/png")]

    good = sources.fake(["secret", fake_call("photo")], "Seen.", rates=DOLLAR)
    model, each_step = {
        "retry": (
            sources.fake(["Half", RESET], fake_call("photo"), ["Half", RESET], "Seen.", rates=DOLLAR),
            ops.retry(delay=0),
        ),
        "fallback": (sources.fake(["Half", RESET], rates=DOLLAR), ops.fallback(sources.chat(good, "?"))),
        "hedge": (
            sources.fake("Slow.", delay=60, rates=DOLLAR),
            lambda first: sources.hedge(first, sources.chat(good, "?"), delay=0),
        ),
        "redact": (good, ops.redact("secret")),
    }[way]
    agent = pipelines.loop(model, "Go.", tools=[photo], session=session, each_step=[each_step])
    end = (await acollect(agent))[-1]
    assert (await session.transcript(), await session.total_cost()) == (end.transcript, end.total_cost)
    assert (len(end.transcript), len(results_in(end.transcript)[0].attachments)) == (4, 1)
    assert way != "redact" or b"secret" not in b"".join(await session.store.read("s"))


@pytest.mark.parametrize("kept_in", ["transcript", "session", "sessions of their own"])
async def test_two_sub_agents_wait_and_are_decided_one_at_a_time(pay, paid, session, kept_in):
    def delegate(n: int):
        own = Session(session.store, f"child {n}") if kept_in == "sessions of their own" else None
        return pipelines.loop(calling("pay"), "Pay.", tools=[pay], session=own)

    model = sources.fake([fake_call("delegate", n=1), fake_call("delegate", n=2)], "Done.", rates=DOLLAR)
    options = {"tools": [delegate], "session": None if kept_in == "transcript" else session}
    end = await pipelines.loop(model, "Go.", **options)
    for left in (2, 1):
        assert (end.reason, len(end.pending), len(paid)) == ("waiting", left, 2 - left)
        assert not options["session"] or await session.pending() == end.pending
        input = () if options["session"] else Transcript.from_json(end.transcript.to_json())
        end = (await acollect(pipelines.loop(model, input, decisions={end.pending[-1].id: True}, **options)))[
            -1
        ]
    assert ([result.content for result in results_in(end.transcript)], paid) == (["<paid>"] * 2, [1, 1])


async def test_a_sub_agent_with_its_own_session_gets_its_input_once_after_a_crash(session):
    own, after_crash = Session(session.store, "child"), MemoryStore()

    async def crash():
        for id in ("s", "child"):
            writer = await after_crash.hold(id)
            await writer.write(b"".join(await session.store.read(id)))
            await writer.close(finished=True)

    def agent(own, session, *input):
        child = pipelines.loop(calling("crash"), "Work.", tools=[crash], session=own)
        delegate = tool(lambda: child, name="delegate", idempotent=True)
        return pipelines.loop(calling("delegate"), input, tools=[delegate], session=session)

    await agent(own, session, "Go.")
    await agent(Session(after_crash, "child"), Session(after_crash, "s"))
    transcript = await Session(after_crash, "child").transcript()
    assert [message.role for message in transcript] == ["user", "assistant", "tool", "assistant"]


async def test_a_sub_agent_that_waits_with_no_loop_to_resume_it_has_not_finished(pay):
    def delegate():
        return sources.chat(calling("pay"), "Pay.", tools=[pay]).pipe(ops.run_tools([pay]))

    [result] = results_in((await pipelines.loop(calling("delegate"), "Go.", tools=[delegate])).transcript)
    assert (result.is_error, "(waiting)" in result.content) == (True, True)


@pytest.mark.parametrize(
    "compact", [False, pipelines.Compaction(context_window=200, reserve=0, keep_tokens=1)]
)
async def test_an_old_decision_never_fits_a_new_call_with_the_same_id(pay, session, compact):
    def reply(sent):
        return ToolCall("call_0", "pay", {}) if sent[-1].text == "Pay." else "Done."

    def agent(input=(), **options):
        return pipelines.loop(
            sources.fake(reply), input, tools=[pay], session=session, compact=compact, **options
        )

    [first] = (await agent("Pay.")).pending
    await agent(decisions={first.id: True})
    await agent("Some talk. " * 100)
    await agent("More talk.")
    assert bool(compact) == ("call_0" not in (await session.transcript(compacted=True)).to_json())
    assert (await agent("Pay.")).reason == "waiting"
    with pytest.raises(MisuseError, match="No call with the id"):
        await agent(decisions={first.id: True})


async def test_a_result_is_withheld_if_after_tool_raises(pay, paid, session):
    options = {"tools": [pay], "session": session}
    [call] = (await pipelines.loop(calling("pay"), "Go.", **options)).pending
    with pytest.raises(ZeroDivisionError):
        await pipelines.loop(
            calling("pay"), decisions={call.id: True}, after_tool=lambda *_: 1 / 0, **options
        )
    end = await pipelines.loop(calling("pay"), **options)
    assert (end.transcript[-1].text, paid) == ("<The tool ran, but its result was withheld.>", [1])


async def test_a_denial_stays_one_when_after_tool_rewords_it(pay):
    options = {"tools": [pay], "stop_when": pipelines.tool_called("pay")}
    first = await pipelines.loop(calling("pay"), "Go.", **options)
    options |= {
        "decisions": {first.pending[0].id: False},
        "after_tool": lambda _, result: result.content[:99],
    }
    end = await pipelines.loop(calling("pay"), first.transcript, **options)
    assert (end.reason, results_in(end.transcript)[0].denied) == ("stop", True)


async def test_a_quick_result_is_saved_while_an_earlier_call_still_runs(session):
    quick_has_ended = asyncio.Event()

    async def slow():
        await quick_has_ended.wait()
        return results_in(await session.transcript())[0].content

    model = sources.fake([fake_call("slow"), fake_call("quick")], "Done.")
    agent = pipelines.loop(model, "Go.", tools=[slow, tool(lambda: "Quick.", name="quick")], session=session)
    end = await agent.pipe(rx.do_action(lambda event: event.type == "tool.end" and quick_has_ended.set()))
    assert [(each.name, each.content) for each in results_in(end.transcript)] == [
        ("slow", "Quick."),
        ("quick", "Quick."),
    ]


def test_a_blocking_caller_resumes(pay, paid, tmp_path):
    options = {"tools": [pay], "session": Session(SqliteStore(tmp_path / "chats.db"), "s")}
    [call] = list(pipelines.loop(calling("pay"), "Go.", **options))[-1].pending
    resumed = pipelines.loop(calling("pay"), decisions={call.id: True}, **options)
    assert (resumed.pipe(sinks.final_message()).run().text, paid) == ("<paid>", [1])


async def test_a_system_prompt_alone_is_no_input(session):
    with pytest.raises(MisuseError, match="is empty"):
        await pipelines.loop(sources.fake("Hello?"), system="Be brief.", session=session)
    assert await Session.all(session.store) == []


async def test_a_step_is_not_lost_to_an_error_that_comes_while_it_is_saved(session):
    def failing(step):
        return step.pipe(rx.concat(reactivex.throw(ZeroDivisionError())))

    events = []
    agent = pipelines.loop(sources.fake("Done."), "Go.", session=session, each_step=[failing])
    with pytest.raises(ZeroDivisionError):
        await agent.pipe(rx.do_action(events.append))
    assert [end.message.text for end in of_type(events, "step.end")] == ["Done."]


async def test_a_step_that_cannot_be_written_as_json_fails_the_run(pay, paid, session):
    def tag(event):
        if event.type != "step.end":
            return event
        return replace(event, message=replace(event.message, name=object()))

    agent = pipelines.loop(calling("pay"), "Go.", tools=[pay], session=session, each_step=[rx.map(tag)])
    with pytest.raises(TypeError, match="object"):
        await asyncio.wait_for(agent, 5)


async def test_the_cost_includes_what_is_nested_in_a_sub_agent_with_its_own_session(session):
    child = tool(lambda: nested(leaf, 1, session=Session(session.store, "child")), name="child")
    end = await pipelines.loop(calling("child"), "Go.", tools=[child], session=session)
    assert (await session.total_cost()).total == end.total_cost.total == 6


async def test_going_on_after_a_cancelled_answer_does_not_end_the_request_with_it(session):
    stop, model = Subject(), sources.fake("Half an answer.", lambda sent: f"After: {sent[-1].role}")
    await pipelines.loop(model, "Go.", session=session).pipe(
        ops.cancel_on(stop), on("text.delta", stop.on_next)
    )
    end = await pipelines.loop(model, session=session)
    assert (end.transcript[1].status, end.transcript[-1].text) == ("cancelled", "After: user")
    assert await session.transcript() == end.transcript
