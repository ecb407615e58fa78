"""The display in a real IPython kernel, seen as a front end sees it."""

from pathlib import Path

import pytest
from jupyter_client.manager import start_new_kernel

from tests.sinks.pages import Page
from tests.support.bodies import words
from tests.support.server import Answer

SETUP = """
import asyncio
from rxllm import Message, Model, sources
from rxllm.sinks.display import display, last_displayed
from IPython.display import display as show

stream = sources.chat(sources.fake("Hello there."), "Hi").pipe(display())
"""
both_ways = pytest.mark.parametrize("form", ["await {}", "{}.run()"])


class Kernel:
    def __init__(self, manager, client):
        self.manager, self.client = manager, client

    def run(self, code, interrupt_at=None):
        """The outputs that name this cell as theirs, each as its type and content."""
        request, outputs = self.client.execute(code, stop_on_error=False), []
        while True:
            message = self.client.get_iopub_msg(timeout=60)
            kind, content = message["msg_type"], message["content"]
            if message["parent_header"].get("msg_id") != request or kind == "execute_input":
                continue
            if kind != "status":
                outputs.append((kind, content))
            elif content["execution_state"] == "idle":
                return outputs
            if interrupt_at and interrupt_at in content.get("data", {}).get("text/html", ""):
                self.manager.interrupt_kernel()
                interrupt_at = None


@pytest.fixture(scope="module")
def kernel():
    manager, client = start_new_kernel(cwd=Path(__file__).parents[2])
    try:
        kernel = Kernel(manager, client)
        assert kernel.run(SETUP) == []
        yield kernel
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def kinds(outputs):
    return [kind for kind, _ in outputs if kind != "update_display_data"]


def last_page(outputs):
    return Page([content["data"]["text/html"] for _, content in outputs if "data" in content][-1])


@both_ways
def test_each_cell_gets_its_own_output_and_the_answer_once(kernel, form):
    for _ in range(2):
        outputs = kernel.run(form.format("stream"))
        assert kinds(outputs) == ["display_data"]
        assert len({content["transient"]["display_id"] for _, content in outputs}) == 1
        assert last_page(outputs).lines[0] == outputs[-1][1]["data"]["text/plain"] == "Hello there."


def test_the_message_can_still_be_shown(kernel):
    assert kinds(kernel.run("stream.run()\nmessage = stream.run()\nshow(message)")) == ["display_data"] * 3
    outputs = kernel.run("message")
    assert kinds(outputs) == ["execute_result"]
    assert last_page(outputs).lines == ["assistant", "Hello there.", "fake/scripted"]
    assert last_page(kernel.run("stream.run()\nMessage.user('Other')")).lines == ["user", "Other"]


def test_showing_a_source_does_not_run_it(kernel):
    outputs = kernel.run("asked = []\nsources.chat(sources.fake(asked.append), 'Hi')")
    assert list(outputs[0][1]["data"]) == ["text/plain"]
    assert kernel.run("asked")[0][1]["data"] == {"text/plain": "[]"}


@both_ways
def test_an_interrupt_closes_the_request_and_keeps_the_partial_message(kernel, server, form):
    server.answer(Answer(words("Once", " upon"), then="stall"))
    model = f"Model(provider='test', id='m', wire='openai-chat', base_url={server.url!r}, api_key='k')"
    outputs = kernel.run(form.format(f"sources.chat({model}, 'Hi').pipe(display())"), interrupt_at="upon")
    assert server.requests[0].hung_up.wait(10)
    assert kinds(outputs) == ["display_data", "error"]
    assert last_page(outputs).lines == [
        *("Once upon", "test/m · cancelled"),
        "Interrupted. sinks.last_displayed() gives what had arrived.",
    ]
    outputs = kernel.run("last_displayed().text, last_displayed().status")
    assert outputs[0][1]["data"]["text/plain"] == "('Once upon', 'cancelled')"
