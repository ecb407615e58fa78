"""What the tests of serving stand on: scripted events, an ASGI client, uvicorn, Redis and Node."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import uvicorn

from rxllm import (
    ContentEnd,
    ContentStart,
    Message,
    StepEnd,
    StepStart,
    Text,
    ToolCall,
    ToolCallDelta,
)
from rxllm.protocol.events import TEXT_DELTAS, whole_part

JS = Path(__file__).with_name("js")


def step(*parts, reason="stop", error=None, status=None, purpose="answer", input=None, **end):
    """The events of a step with these parts. Text comes in two deltas."""
    parts = tuple(Text(part) if isinstance(part, str) else part for part in parts)
    events = [StepStart("test/model", input, purpose)]
    for index, part in enumerate(parts):
        if part.type in TEXT_DELTAS:
            deltas = [TEXT_DELTAS[part.type](index, half) for half in (part.text[:2], part.text[2:])]
            events += [ContentStart(index, part.type), *deltas, ContentEnd(index, part)]
        elif isinstance(part, ToolCall):
            start, finish = whole_part(index, part)
            events += [start, ToolCallDelta(index, part.id, part.arguments_text), finish]
        else:
            events += whole_part(index, part)
    status = status or ("failed" if error else "completed")
    reason = None if error else reason
    message = Message("assistant", parts)
    return [*events, StepEnd(status, message, reason=reason, error=error, purpose=purpose, **end)]


def results(*parts):
    return [event for index, part in enumerate(parts) for event in whole_part(index, part)]


def call(id, name="weather", **arguments):
    return ToolCall(id, name, arguments, json.dumps(arguments))


def frames(body):
    """Each server-sent event that has data, as a dict of its fields."""
    blocks = [
        dict(line.split(": ", 1) for line in block.splitlines()) for block in body.decode().split("\n\n")
    ]
    return [block for block in blocks if "data" in block]


def payloads(body):
    return [
        frame["data"] if frame["data"] == "[DONE]" else json.loads(frame["data"]) for frame in frames(body)
    ]


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.002)


class Client:
    """Calls a response as an ASGI server would. It takes a body only while `reading` is set."""

    def __init__(self, response, method="POST", last_event_id=None):
        headers = [] if last_event_id is None else [(b"last-event-id", str(last_event_id).encode())]
        self.status, self.headers, self.sends, self.ended = None, {}, [], False
        self.reading, self._left = asyncio.Event(), asyncio.Event()
        self.reading.set()
        scope = {"type": "http", "method": method, "headers": headers}
        self._task = asyncio.create_task(response(scope, self._receive, self._send))

    @property
    def body(self):
        return b"".join(self.sends)

    def __await__(self):
        yield from self._task.__await__()
        return self

    async def sees(self, text):
        await until(lambda: text in self.body)

    async def leave(self):
        self._left.set()
        return await self

    async def _receive(self):
        await self._left.wait()
        return {"type": "http.disconnect"}

    async def _send(self, message):
        assert not self.ended
        if message["type"] == "http.response.start":
            assert self.status is None
            self.status = message["status"]
            self.headers = {name.decode(): value.decode() for name, value in message["headers"]}
        else:
            await self.reading.wait()
            self.sends.append(message["body"])
            self.ended = not message.get("more_body")


@contextmanager
def hosting(app):
    """Gives the URL of the app, under uvicorn on another thread."""
    config = uvicorn.Config(app, log_config=None, lifespan="off", ws="none", timeout_graceful_shutdown=2)
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            while thread.is_alive() and not server.started:
                time.sleep(0.005)
            yield url
        finally:
            server.should_exit = True
            thread.join()


def run_node(script, *arguments):
    if not shutil.which("node") or not (JS / "node_modules").exists():
        pytest.skip("needs Node, and `npm install --no-package-lock` in tests/web/js")
    done = subprocess.run(["node", JS / script, *arguments], capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := os.environ.get("CHROMIUM") or shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    flags = [
        "--disable-gpu",
        "--disable-quic",
        "--disable-background-networking",
        "--disable-component-update",
    ]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=flags)
