"""Heartbeats at the moments when an answer ends or its client leaves."""

import asyncio

import pytest
from reactivex import operators as rx

from rxllm import pipelines, sinks, sources
from rxllm.web.kept_alive import KeptAlive
from tests.web.support import until


async def test_a_heartbeat_that_has_not_begun_is_dropped_when_the_work_ends():
    """It would send the status 200 after the response has chosen to send an error's status."""
    written = []

    async def write(data):
        written.append(data)

    async def no_work():
        pass

    client = KeptAlive(write, 15)
    client.idle_since -= 15
    await client.during(no_work())
    assert written == []


@pytest.mark.skipif(not hasattr(asyncio, "eager_task_factory"), reason="needs Python 3.12")
async def test_a_loop_that_starts_its_tasks_at_once():
    written = []

    async def write(data):
        written.append(data)

    async def work():
        await until(lambda: len(written) > 1)
        await client.write(b"Hi")

    asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
    client = KeptAlive(write, 0.001)
    await client.during(work())
    assert (written[:2], written[-1]) == ([b"", b""], b"Hi")


async def test_a_tool_keeps_its_grace_where_a_send_to_a_client_that_left_raises():
    left, seen = asyncio.Event(), []

    async def book():
        """Books."""
        left.set()
        for _ in range(10):  # each of these timers is due after a heartbeat's
            await asyncio.sleep(0.002)
        return "Booked"

    async def receive():
        await left.wait()
        await asyncio.sleep(0)
        return {"type": "http.disconnect"}

    async def send(message):
        if any(task.cancelling() for task in asyncio.all_tasks()):
            raise ConnectionResetError

    answer = pipelines.loop(sources.fake(sources.fake_call("book")), "Hi", tools=[book], grace=60)
    response = answer.pipe(rx.do_action(seen.append), sinks.serve(heartbeat=0.001))
    await response({"type": "http", "method": "POST", "headers": []}, receive, send)
    assert (seen[-2].content.content, seen[-1].reason) == ("Booked", "disconnected")
