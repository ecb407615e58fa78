"""The display in a real IPython kernel, seen as a front end sees it."""

import time
from pathlib import Path

import pytest
from jupyter_client.manager import start_new_kernel

from tests.sinks.pages import Page
from tests.support.bodies import answer, words
from tests.support.server import Answer

SETUP = """
import asyncio
from rxllm import Message, Model, pipelines, sinks, sources
from rxllm.sinks.display import display, last_displayed
from IPython.display import display as show

stream = sources.chat(sources.fake("Hello there."), "Hi").pipe(display())
"""
both_ways = pytest.mark.parametrize("form", ["await {}", "{}.run()"])


class Kernel:
    def __init__(self, manager, client):
        self.manager, self.client = manager, client

    def run(self, code, interrupt_at=None, interrupt_when=None):
        """The outputs that name this cell as theirs, each as its type and content."""
        request, outputs = self.client.execute(code, stop_on_error=False), []
        if interrupt_when:
            interrupt_when()
            self.manager.interrupt_kernel()
        while True:
            message = self.client.get_iopub_msg(timeout=15)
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
    """Each output as it was last drawn."""
    drawn = {
        content.get("transient", {}).get("display_id"): content for _, content in outputs if "data" in content
    }
    return Page("".join(content["data"]["text/html"] for content in drawn.values()))


def traceback(outputs):
    [error] = [content for kind, content in outputs if kind == "error"]
    return error["traceback"]


def value_of(kernel, expression):
    return kernel.run(expression)[0][1]["data"]["text/plain"]


def model_at(server):
    return f"Model(provider='test', id='m', wire='openai-chat', base_url={server.url!r}, api_key='k')"


@both_ways
def test_each_cell_gets_its_own_output_and_the_answer_once(kernel, form):
    for _ in range(2):
        outputs = kernel.run(form.format("stream"))
        assert set(kinds(outputs)) == {"display_data"}
        text, _ = last_page(outputs).lines
        assert text == outputs[-1][1]["data"]["text/plain"] == "Hello there."


def test_the_message_can_still_be_shown(kernel):
    assert last_page(kernel.run("message = stream.run()\nshow(message)")).lines.count("Hello there.") == 2
    outputs = kernel.run("message")
    assert kinds(outputs) == ["execute_result"]
    assert last_page(outputs).lines == ["assistant", "Hello there.", "fake/scripted"]
    assert last_page(kernel.run("stream.run()\nMessage.user('Other')")).lines[2:] == ["user", "Other"]


def test_showing_a_source_does_not_run_it(kernel):
    outputs = kernel.run("asked = []\nsources.chat(sources.fake(asked.append), 'Hi')")
    assert list(outputs[0][1]["data"]) == ["text/plain"]
    assert kernel.run("asked")[0][1]["data"] == {"text/plain": "[]"}


@both_ways
def test_an_interrupt_closes_the_request_and_keeps_the_partial_message(kernel, server, form):
    server.answer(Answer(words("Once", " upon"), then="stall"))
    model = model_at(server)
    outputs = kernel.run(form.format(f"sources.chat({model}, 'Hi').pipe(display())"), interrupt_at="upon")
    assert server.requests[0].hung_up.wait(10)
    assert traceback(outputs) == ["Stopped. The whole conversation is in the variable rxllm_transcript."]
    assert value_of(kernel, "[each.text for each in rxllm_transcript]") == "['Hi', 'Once upon']"
    assert last_page(outputs).lines == [
        *("Once upon", "test/m · cancelled"),
        "Interrupted. sinks.last_displayed() gives what had arrived.",
    ]
    outputs = kernel.run("last_displayed().text, last_displayed().status")
    assert outputs[0][1]["data"]["text/plain"] == "('Once upon', 'cancelled')"


def until_asked(server, requests=1):
    deadline = time.monotonic() + 15
    while len(server.requests) < requests:
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("cell", "line"),
    [
        (
            "await {}.pipe(sinks.final_message())",
            "The whole conversation is in the variable rxllm_transcript.",
        ),
        ("{}.pipe(sinks.rows()).run()", "What had arrived is in the variable rxllm_partial."),
        ("await {}.pipe(sinks.terminal())", "The whole conversation is in the variable rxllm_transcript."),
        ("await {}", "The whole conversation is in the variable rxllm_transcript."),
        ("async for event in {}: pass", ""),
        ("for event in {}: pass", ""),
    ],
)
def test_stop_ends_any_sink_in_one_line_while_the_model_is_silent(kernel, server, cell, line):
    server.answer(Answer(words("Once"), then="stall"))
    outputs = kernel.run(
        cell.format(f"pipelines.loop({model_at(server)}, 'Hi')"), None, lambda: until_asked(server)
    )
    assert traceback(outputs) == [f"Stopped. {line}".strip()]
    assert server.requests[0].hung_up.wait(10)


def test_a_stopped_batch_keeps_its_finished_answers(kernel, server):
    server.answer(Answer(answer("Done")), Answer(words("Once"), then="stall"))
    cell = f"answers = await pipelines.batch({model_at(server)}, ['a', 'b'], concurrency=1)"
    outputs = kernel.run(cell, None, lambda: until_asked(server, 2))
    assert traceback(outputs) == ["Stopped. What had arrived is in the variable rxllm_partial."]
    assert value_of(kernel, "[end.status for end in rxllm_partial]") == "['completed', 'cancelled']"


@both_ways
def test_a_failed_step_is_one_line_and_tb_gives_the_rest(kernel, form):
    kernel.run("from rxllm import ErrorInfo\nwrong = sources.fake(ErrorInfo('auth', 'Wrong\\n\\x1b[2Jkey.'))")
    outputs = kernel.run(form.format("sources.chat(wrong, 'Hi').pipe(display())"))
    assert traceback(outputs) == [r"StreamError: auth: Wrong \x1b[2Jkey."]
    assert len(traceback(kernel.run("%tb"))) > 3


def test_a_bug_keeps_its_traceback(kernel):
    cell = "import reactivex\nawait reactivex.throw(KeyError('bug')).pipe(display())"
    assert len(traceback(kernel.run(cell))) > 3
