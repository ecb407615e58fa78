"""However people stop a stream, its operators and listeners see how it ended."""

import asyncio
import queue
import subprocess
import sys
import threading

import httpx
import pytest
from reactivex import operators as rx
from reactivex.scheduler import NewThreadScheduler
from reactivex.subject import Subject

from rxllm import ContentStart, StepStart, TextDelta, TextEventTarget, pipelines, sinks, sources
from rxllm import operators as ops
from rxllm.runtime import loops
from tests.support.bodies import answer, call, words
from tests.support.server import Answer
from tests.support.streams import on


def pay(n: int) -> str:
    return "paid"


@pytest.fixture
def seen():
    return []


@pytest.fixture
def listened(seen):
    target = TextEventTarget()
    target.on("*", seen.append)
    return ops.with_event_target(target)


@pytest.fixture
def agent(server, listened):
    """It pays, and then stalls in its second answer."""
    server.answer(call(0, "c", "pay", '{"n": 1}') + answer(), Answer(words("Paid"), then="stall"))
    return pipelines.loop(server.model(), "Pay.", tools=[pay]).pipe(listened)


def assert_ended(seen, server):
    assert [event.type for event in seen[-3:]] == ["content.end", "step.end", "loop.end"]
    assert (seen[-2].status, seen[-1].reason) == ("cancelled", "cancelled")
    assert server.requests[-1].hung_up.wait(5)


BETWEEN = {
    "nothing": [],
    "stock": [rx.map(lambda event: event)],
    "broadcast": [ops.broadcast()],
    "another thread": [rx.observe_on(NewThreadScheduler())],
}


@pytest.mark.parametrize("between", BETWEEN)
async def test_cancelling_the_task(agent, seen, server, between):
    loop = asyncio.get_running_loop()
    cancelling = on("text.delta", lambda _: loop.call_soon_threadsafe(task.cancel))
    task = asyncio.ensure_future(agent.pipe(*BETWEEN[between], cancelling, sinks.transcript()))
    with pytest.raises(asyncio.CancelledError) as raised:
        await task
    assert_ended(seen, server)
    assert raised.value.partial == seen[-1].transcript
    assert (raised.value.partial[2].tool_results[0].content, raised.value.partial[3].text) == ("paid", "Paid")


async def test_asyncio_timeout_with_a_stock_operator_last(agent, seen, server):
    with pytest.raises(TimeoutError) as raised:
        async with asyncio.timeout(None) as limit:
            expire = on("text.delta", lambda _: limit.reschedule(0))
            await agent.pipe(expire, sinks.final_message(), rx.map(lambda message: message.text))
    assert raised.value.__cause__.partial == "Paid"
    assert_ended(seen, server)


def test_leaving_a_for(agent, seen, server):
    for event in agent:
        if event.type == "text.delta":
            break
    assert_ended(seen, server)


def test_leaving_an_async_for_just_before_the_event_loop_closes(agent, seen, server):
    async def main():
        async for event in agent:
            if event.type == "text.delta":
                break

    asyncio.run(main())
    assert_ended(seen, server)


async def test_listeners_on_a_source_that_is_not_ours(listened, seen):
    source = Subject()
    task = asyncio.ensure_future(source.pipe(listened, sinks.result()))
    await asyncio.sleep(0)
    for event in (StepStart(), ContentStart(0, "text"), TextDelta(0, "a")):
        source.on_next(event)
    task.cancel()
    with pytest.raises(asyncio.CancelledError) as raised:
        await task
    assert raised.value.partial == seen[-1]
    assert (seen[-1].status, seen[-1].message.text, source.observers) == ("cancelled", "a", [])


async def test_a_second_cancellation_is_abrupt():
    began, cut = asyncio.Event(), asyncio.Event()

    async def slow():
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            cut.set()

    agent = pipelines.loop(sources.fake(sources.fake_call("slow")), "Go.", tools=[slow], grace=600)
    task = asyncio.ensure_future(agent.pipe(sinks.transcript()))
    await began.wait()
    task.cancel()
    for _ in range(20):
        await asyncio.sleep(0)
    assert not (task.done() or cut.is_set())
    task.cancel()
    with pytest.raises(asyncio.CancelledError) as raised:
        await task
    await cut.wait()
    assert "may have run" in raised.value.partial[-1].tool_results[0].content


async def test_a_cancelled_batch_keeps_its_answers():
    progress = lambda progress: progress.done == 3 and task.cancel()  # noqa: E731
    task = asyncio.ensure_future(
        pipelines.batch(sources.fake("Yes"), ["?"] * 50, concurrency=1, progress=progress)
    )
    with pytest.raises(asyncio.CancelledError) as raised:
        await task
    assert [end.message.text for end in raised.value.partial[:3]] == ["Yes"] * 3
    assert len(raised.value.partial) < 6


async def test_a_stop_ends_a_repeat():
    signal, answers = Subject(), sources.chat(sources.fake("Again"), "Hi").pipe(rx.repeat())
    end = await answers.pipe(ops.cancel_on(signal), on("step.end", signal.on_next), sinks.result())
    assert (end.status, end.message.text) == ("completed", "Again")


def test_a_blocked_listener_holds_up_no_other_thread(server):
    server.answer(answer(*"abcde"))
    client, texts, waiting = httpx.AsyncClient(), [], queue.Queue(1)
    ask = sources.chat(server.model(), "Hi", client=client)

    def consume():
        for _ in range(5):
            waiting.get()
            texts.append(ask.pipe(sinks.final_message()).run().text)
        asyncio.run_coroutine_threadsafe(client.aclose(), loops.shared_loop("clients")).result()

    threads = [
        threading.Thread(target=each, daemon=True)
        for each in (consume, ask.pipe(on("text.delta", waiting.put)).run)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(20)
    assert texts == ["abcde"] * 5


def test_threads_that_come_and_go_reuse_their_loops():
    used = set()
    ask = sources.chat(sources.fake("a"), "Hi").pipe(
        on("step.end", lambda _: used.add(asyncio.get_running_loop()))
    )
    for _ in range(20):
        thread = threading.Thread(target=ask.run)
        thread.start()
        thread.join()
    assert len(used) == 1


ASKING = """
import os, signal, threading
from reactivex.subject import Subject
from rxllm import operators as ops, pipelines, sinks, sources

def pay(): ...

def ask(call):
    threading.Timer(0.1, lambda: {stopping}).start()
    return input() == "y"

signal.signal(signal.SIGINT, signal.default_int_handler)
model, stop = sources.fake(sources.fake_call("pay")), Subject()
agent = pipelines.loop(model, "Go.", tools=[pay], before_tool=ask)
try:
    transcript = agent.pipe(ops.cancel_on(stop), sinks.transcript()).run()
except KeyboardInterrupt as interrupt:
    transcript = interrupt.partial
print(transcript[-1].tool_results[0].content, flush=True)
print("next:", input())
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a POSIX signal")
@pytest.mark.parametrize("stopping", ["os.kill(os.getpid(), signal.SIGINT)", "stop.on_next(None)"])
def test_a_prompt_that_was_stopped_does_not_take_the_next_line(stopping):
    command = [sys.executable, "-c", ASKING.format(stopping=stopping)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert "before it started" in process.stdout.readline()
        assert process.communicate("hello\n", timeout=20)[0] == "next: hello\n"
