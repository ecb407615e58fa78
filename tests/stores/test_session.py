import asyncio
import os
from itertools import count
from pathlib import Path

import pytest

from rxllm import (
    ErrorInfo,
    MemoryStore,
    MisuseError,
    Rates,
    Session,
    SessionBusyError,
    SqliteStore,
    StreamError,
    Usage,
    pipelines,
    sources,
    tool,
)
from rxllm.sources import fake_call
from tests.support.stores import address, open_store, redis_server, store, worker  # noqa: F401
from tests.support.streams import acollect, on

DOLLAR = Rates(input=1_000_000, output=0)
ECHO = sources.fake(lambda sent: [f"{len(sent)}: {sent.system}", Usage(1, 1)], rates=DOLLAR)


async def test_it_keeps_the_conversation_the_system_prompt_and_the_cost(store):  # noqa: F811
    session = Session(store, "chat")
    for input, system in (("a", "Old."), ("b", None), ("c", "New.")):
        end = await pipelines.loop(ECHO, input, system=system, session=session)
    assert [message.text for message in end.transcript] == [
        "New.",
        "a",
        "2: Old.",
        "b",
        "4: Old.",
        "c",
        "6: New.",
    ]
    assert (await session.transcript(), (await session.total_cost()).total, end.total_cost.total) == (
        end.transcript,
        3,
        1,
    )


async def test_list_fork_and_delete(store):  # noqa: F811
    session = Session(store, "chat")
    for input in "ab":
        await pipelines.loop(ECHO, input, session=session)
    fork = await session.fork("copy", at=2)
    assert (await pipelines.loop(ECHO, "other", session=fork)).transcript[-1].text == "3: "
    assert len(await session.transcript()) == 4
    with pytest.raises(MisuseError, match="exists already"):
        await session.fork("copy")
    await session.delete()
    assert ([each.id for each in await Session.all(store)], len(await session.transcript())) == (["copy"], 0)
    with pytest.raises(MisuseError, match="is empty"):
        await pipelines.loop(ECHO, session=session)


async def test_two_workers_that_resume_one_approval_run_the_tool_once(store):  # noqa: F811
    paid = []
    pay = tool(lambda: paid.append(1), name="pay", approval=True)
    model, session = sources.fake(fake_call("pay"), "Paid."), Session(store, "chat")
    await pipelines.loop(model, "Pay.", tools=[pay], session=session)
    decisions = {(await session.pending())[0].id: True}
    both = (
        pipelines.loop(model, tools=[pay], session=Session(store, "chat"), decisions=decisions)
        for _ in range(2)
    )
    outcomes = await asyncio.gather(*both, return_exceptions=True)
    assert (paid, sum(isinstance(each, SessionBusyError | MisuseError) for each in outcomes)) == ([1], 1)


async def test_a_summary_is_paid_for_once_and_a_fork_keeps_it():
    session, summaries = Session(MemoryStore(), "chat"), []
    writer = sources.fake(lambda _: summaries.append(1) or "A summary.")
    compact = pipelines.Compaction(context_window=4000, model=writer)
    end = await pipelines.loop(sources.fake("Ok."), ["word " * 300] * 8, compact=compact, session=session)
    paid = len(summaries)
    for continued in ({"session": await session.fork("copy")}, {"session": session}):
        last = await pipelines.loop(sources.fake("Ok."), "More.", compact=compact, **continued)
        assert (len(last.transcript), last.compacted) == (
            11,
            await continued["session"].transcript(compacted=True),
        )
    await pipelines.loop(sources.fake("Ok."), end.compacted + "More.", compact=compact)
    assert (len(summaries), "A summary." in last.compacted[0].text) == (paid, True)
    assert len(await (await session.fork("early", at=3)).transcript(compacted=True)) == 3


class Watched(MemoryStore):
    """It notes the size of each write, and fails the one with the number `failing`."""

    def __init__(self, failing=None):
        super().__init__()
        self.sizes, self._failing = [], failing

    async def hold(self, id):
        writer = await super().hold(id)
        write = writer.write

        async def watched(data):
            self.sizes.append(len(data))
            if len(self.sizes) == self._failing:
                raise StreamError(ErrorInfo("network", "The disk is full."))
            await write(data)

        writer.write = watched
        return writer


def counting(store, ran, steps):  # noqa: F811
    numbers = count()
    model = sources.fake(lambda _: fake_call("note", n=next(numbers)))
    note = tool(lambda n: ran.append(n), name="note")
    return pipelines.loop(
        model, "Go.", tools=[note], session=Session(store, "s"), stop_when=pipelines.step_limit(steps)
    )


async def test_a_steps_write_does_not_grow_with_the_history():
    await counting(watched := Watched(), [], 60)
    assert sum(watched.sizes[-30:]) < 1.1 * sum(watched.sizes[1:31])


@pytest.mark.parametrize(("failing", "runs"), [(1, 0), (2, 0), (3, 0), (4, 1), (5, 1)])
async def test_a_failed_write_stops_the_run_before_the_next_side_effect(failing, runs):
    ran, ends = [], []
    with pytest.raises(StreamError, match=r"could not be saved.*disk is full"):
        await counting(watched := Watched(failing), ran, 9).pipe(on("loop.end", ends.append))
    assert (len(ran), len(watched.sizes)) == (runs, failing)
    assert [end.reason for end in ends] == ["failed"] * (failing > 1)


async def test_a_cancelled_run_is_saved_and_lets_go():
    session = Session(MemoryStore(), "chat")
    agent = pipelines.loop(sources.fake("One two three."), "Go.", session=session)
    task = asyncio.ensure_future(agent.pipe(on("text.delta", lambda _: task.cancel())))
    with pytest.raises(asyncio.CancelledError) as raised:
        await task
    assert await session.transcript() == raised.value.partial.transcript
    assert (await pipelines.loop(ECHO, "Again.", session=session)).reason == "stop"


# It kills itself at the nth checkpoint: before and after each write, at each event, and inside each tool.
CRASHING = """
import asyncio, os, signal, sys
from itertools import count
from reactivex import operators as rx
from rxllm import Session
from tests.stores.test_session import crash_agent
from tests.support.stores import open_store
import docstring_parser, jsonschema_rs, rxllm.wires.mixed_input  # once here, not in every child

def run(address, effects, at):
    passed = count()

    def checkpoint(event=None):
        if getattr(event, "type", "") in ("step.end", "tool.end"):
            with open(effects, "a") as file:
                print("seen", event.type, file=file)
        if next(passed) == at:
            os.kill(os.getpid(), signal.SIGKILL)

    store = open_store(address)
    hold = store.hold

    async def holding(id):
        writer = await hold(id)
        class Crashing:
            close = writer.close
            async def write(self, data):
                checkpoint(), await writer.write(data), checkpoint()
        return Crashing()

    store.hold = holding
    agent = crash_agent(Session(store, str(at)), effects, checkpoint, "Go.")
    asyncio.run(asyncio.wait_for(agent.pipe(rx.do_action(lambda e: "delta" in e.type or checkpoint(e))), 60))

for at in count():
    if not (child := os.fork()):
        run(sys.argv[1], f"{sys.argv[2]}/{at}", at)
        os._exit(0)
    if os.waitpid(child, 0)[1] != signal.SIGKILL:
        break
print(at, flush=True)
"""


def crash_agent(session, effects, checkpoint, input=()):
    def act(name):
        with open(effects, "a") as file:
            print("ran", name, file=file)
        checkpoint()
        return name

    def reply(sent):
        calls = [[fake_call("pay"), fake_call("read")], [fake_call("helper")], ["Done."]]
        return calls[sum(message.role == "assistant" for message in sent)]

    def helper():
        model = sources.fake(lambda sent: "Sent." if len(sent) > 1 else fake_call("send"), rates=DOLLAR)
        return pipelines.loop(model, "Send it.", tools=[tool(lambda: act("send"), name="send")])

    tools = [
        tool(lambda: act("pay"), name="pay", sequential=True),
        tool(lambda: act("read"), name="read", idempotent=True),
        tool(helper, idempotent=True),
    ]
    return pipelines.loop(sources.fake(reply, rates=DOLLAR), input, tools=tools, session=session)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks and sends SIGKILL")
async def test_after_a_kill_at_any_checkpoint_nothing_is_lost_and_no_tool_runs_twice(address, tmp_path):  # noqa: F811
    with worker(CRASHING, address, tmp_path) as process:
        checkpoints = int(process.stdout.readline())
    assert checkpoints > 50
    unknown = 0
    for at in range(checkpoints):
        session, effects = Session(open_store(address), str(at)), tmp_path / str(at)
        effects.touch()
        saved, seen = await session.transcript(), effects.read_text()
        assert sum(message.role == "assistant" for message in saved) >= seen.count("seen step.end")
        assert sum(len(message.tool_results) for message in saved) >= seen.count("seen tool.end")
        events = await acollect(crash_agent(session, effects, lambda: None, () if saved else "Go."))
        transcript, ran = events[-1].transcript, effects.read_text()
        assert (events[-1].reason, transcript[-1].text, await session.transcript()) == (
            "stop",
            "Done.",
            transcript,
        )
        pay, read, helper = (result.content for message in transcript for result in message.tool_results)
        assert (read, helper, len(transcript)) == ("read", "Sent.", 6)
        assert ran.count("ran send") <= 1
        assert (
            ran.count("ran pay") == 1 if pay == "pay" else "may have run" in pay and ran.count("ran pay") <= 1
        )
        unknown += pay != "pay"
    assert 0 < unknown < 10


async def test_a_session_of_version_1_opens(tmp_path):
    store = SqliteStore(tmp_path / "store.db")  # noqa: F811
    writer = await store.hold("chat")
    await writer.write(Path(__file__).with_name("session-v1.jsonl").read_bytes())
    await writer.close(finished=True)
    session = Session(store, "chat")
    transcript = await session.transcript()
    assert [message.role for message in transcript] == ["system", "user", "assistant", "tool"]
    assert ((await session.total_cost()).total, transcript[3].tool_results[0].content) == (2, "Shipped.")
    assert [(call.id, call.arguments) for call in await session.pending()] == [
        ("scripted-0-1/scripted-0-0", {"order": 12})
    ]


@pytest.mark.parametrize(
    "log",
    [
        b'{"format":"rxllm.session","version":2}\n',
        b"notes\n",
        b'{"format":"rxllm.session","version":1}\n{"type":"new"}\n',
    ],
)
async def test_a_log_that_cannot_be_read_is_refused_and_left_alone(log):
    store = MemoryStore()  # noqa: F811
    writer = await store.hold("chat")
    await writer.write(log)
    await writer.close(finished=True)
    with pytest.raises(MisuseError, match="Cannot open the session 'chat'"):
        await pipelines.loop(ECHO, "Hi", session=Session(store, "chat"))
    assert await store.read("chat") == [log]
