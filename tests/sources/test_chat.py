import asyncio
import signal
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import trustme
from reactivex import operators as rx
from reactivex.scheduler import NewThreadScheduler

from rxllm import MisuseError, Model, StreamError, Timeouts, pipelines, sinks, sources
from rxllm import operators as ops
from tests.support.bodies import answer, error, words
from tests.support.server import Answer, Server
from tests.support.streams import acollect, collect, of_type, on, result

SILENT = Answer(words("a"), then="stall")
BUSY = Answer(error("Busy"), 529, {"retry-after": "0"})


def hello(server, **options):
    return pipelines.complete(server.answer(answer("Hi")).model(), "Hello.", **options)


def test_a_source_is_cold(server):
    source = hello(server)
    repr(source)
    assert server.requests == []
    assert [source.run().text, source.run().text] == ["Hi", "Hi"]
    assert [request.path for request in server.requests] == ["/chat/completions"] * 2
    assert server.requests[0].headers["authorization"] == "Bearer test-key"


async def test_connections_are_reused_when_the_end_of_the_body_trails_done(server):
    server.answer(Answer([answer("Hi"), 0.005]))
    for _ in range(5):
        await pipelines.complete(server.model(), "Hello.")
    assert server.connections == 1
    assert asyncio.all_tasks() == {asyncio.current_task()}


def test_many_threads_and_many_loops(server):
    source = hello(server)

    async def awaited():
        return await source

    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda n: source.run() if n % 2 else asyncio.run(awaited()), range(32))
    assert [message.text for message in answers] == ["Hi"] * 32


async def test_blocking_inside_a_running_loop(server):
    source = sources.chat(server.answer(answer("Hi")).model(), "Hello.")
    assert source.pipe(sinks.final_message()).run().text == "Hi"
    assert collect(source)[-1].status == "completed"
    assert source.pipe(rx.last()).run().status == "completed"  # RxPY's own run()
    assert (await source.pipe(rx.last())).status == "completed"


def test_blocking_inside_a_callback(server):
    inner = []
    source = sources.chat(server.answer(answer("Hi")).model(), "Hello.")
    result(source.pipe(on("text.delta", lambda _: inner.append(hello(server).run().text))))
    assert inner == ["Hi"]


async def test_a_sink_is_woken_from_another_thread(server):
    source = sources.chat(server.answer(answer("Hi")).model(), "Hello.")
    assert (await source.pipe(rx.observe_on(NewThreadScheduler()), sinks.final_message())).text == "Hi"


async def test_stock_time_operators_run_on_the_loop(server):
    threads = set()
    source = sources.chat(server.answer(answer("Hi")).model(), "Hello.")
    await acollect(
        source.pipe(rx.delay(0.001), rx.do_action(lambda _: threads.add(threading.current_thread())))
    )
    assert threads == {threading.current_thread()}


def test_disposing_closes_the_connection(server):
    arrived = threading.Event()
    subscription = (
        sources.chat(server.answer(SILENT).model(), "Hi")
        .pipe(on("text.delta", lambda _: arrived.set()))
        .subscribe()
    )
    assert arrived.wait(5)
    subscription.dispose()
    assert server.requests[0].hung_up.wait(5)


async def test_cancelling_the_task_closes_the_connection(server):
    source = sources.chat(server.answer(SILENT).model(), "Hi")
    task = asyncio.ensure_future(source.pipe(on("text.delta", lambda _: task.cancel()), sinks.result()))
    with pytest.raises(asyncio.CancelledError):
        await task
    assert await asyncio.to_thread(server.requests[0].hung_up.wait, 5)


def test_ctrl_c_closes_the_connection(server):
    interrupt = on("text.delta", lambda _: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        result(sources.chat(server.answer(SILENT).model(), "Hi").pipe(interrupt))
    assert server.requests[0].hung_up.wait(5)


def test_a_stock_take_reports_a_truncated_stream(server):
    with pytest.raises(StreamError) as raised:
        sources.chat(server.answer(SILENT).model(), "Hi").pipe(rx.take(3), sinks.final_message()).run()
    assert (raised.value.kind, raised.value.partial.text) == ("truncated-stream", "a")
    assert server.requests[0].hung_up.wait(5)


@pytest.mark.parametrize("type", ["step.start", "text.delta", "step.end"])
def test_a_bug_in_a_callback_is_not_taken_for_a_network_failure(server, type):
    def broken(event):
        if event.type == type:
            raise BrokenPipeError

    failed = []
    done = threading.Event()
    source = sources.chat(server.answer(answer("Hi")).model(), "Hello.")
    source.subscribe(broken, lambda error: (failed.append(error), done.set()))
    assert done.wait(5)
    assert isinstance(failed[0], BrokenPipeError)


async def test_a_client_serves_one_loop(server):
    async with httpx.AsyncClient() as client:
        assert (await hello(server, client=client)).text == "Hi"
        with pytest.raises(MisuseError, match="another event loop"):
            hello(server, client=client).run()


def test_a_missing_key_fails_in_the_stream():
    start, end = collect(sources.chat("anthropic/claude-sonnet-4-5", "Hi"))
    assert (start.model, end.error.kind, end.sent) == ("anthropic/claude-sonnet-4-5", "auth", False)
    assert "ANTHROPIC_API_KEY" in end.error.message


def test_an_environment_key_stays_with_its_provider(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-from-the-environment")
    end = result(sources.chat(Model(provider="openai", id="m", base_url=server.url), "Hi"))
    assert (end.error.kind, server.requests) == ("auth", [])


def test_a_key_that_the_server_echoes_is_in_no_event(server):
    model = server.answer(Answer(error("Bad key: test-key"), 401)).model()
    assert "test-key" not in repr((model, collect(sources.chat(model, "Hi"))))


def test_proxy_variables_work(server, monkeypatch):
    with Server() as proxy:
        proxy.answer(answer("By proxy"))
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        assert hello(server).run().text == "By proxy"
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        assert hello(server).run().text == "Hi"


def test_certificates_are_checked_and_ca_variables_work(monkeypatch, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Server(context) as server:
        with pytest.raises(StreamError, match="certificate"):
            hello(server).run()
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert hello(server).run().text == "Hi"


@pytest.mark.parametrize(
    "first", [BUSY, Answer(status=None, then="close"), Answer(status=None, then="reset")]
)
def test_a_failure_before_output_is_retried(server, first):
    events = collect(sources.chat(server.answer(first, answer("Hi")).model(), "Hello."))
    assert [(end.status, end.retrying) for end in of_type(events, "step.end")] == [
        ("failed", True),
        ("completed", False),
    ]


@pytest.mark.parametrize(
    ("reply", "requests"),
    [
        (BUSY, 3),
        (Answer(words("a"), then="close"), 1),
        (Answer(error("Bad key"), 401), 1),
        (Answer(error("No credit", code="insufficient_quota"), 429), 1),
        (Answer(error("prompt is too long"), 400), 1),
        (Answer(then="stall"), 1),
    ],
)
def test_what_is_retried_by_default(server, reply, requests):
    end = result(sources.chat(server.answer(reply).model(), "Hi", timeouts=Timeouts(first_output=0.5)))
    assert (end.status, len(server.requests)) == ("failed", requests)


def test_mistakes_raise_at_once():
    with pytest.raises(MisuseError, match="Did you mean 'anthropic'"):
        sources.chat("antropic/claude", "Hi")
    with pytest.raises(MisuseError, match="Did you mean 'max_tokens'"):
        sources.chat("openai/gpt-5", "Hi", max_token=5)
    with httpx.Client() as blocking, pytest.raises(MisuseError, match="AsyncClient"):
        sources.chat("openai/gpt-5", "Hi", client=blocking)


SCRIPT = """
import asyncio, os, sys
from rxllm import Model, pipelines
heavy = set("httpx truststore genai_prices jsonschema_rs botocore IPython aiostream redis regex".split())
assert not heavy & set(sys.modules), heavy & set(sys.modules)
answer = pipelines.complete(Model(id="m", wire="openai-chat", base_url=sys.argv[1]), "Hi")
async def main():
    return await answer
print(answer.run().text, asyncio.run(main()).text)
"""


def test_a_script_imports_nothing_heavy_and_exits_quietly(server):
    command = [sys.executable, "-X", "dev", "-c", SCRIPT, server.answer(answer("Hi")).url]
    run = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert run.stdout == "Hi Hi\n"
    assert "Warning" not in run.stderr
    assert "Unclosed" not in run.stderr


async def test_a_stream_can_be_iterated_directly():
    source = sources.chat(sources.fake("Hi"), "Hello.")
    assert (
        [event.type async for event in source]
        == [event.type for event in source]
        == [e.type for e in collect(source)]
    )


@pytest.mark.parametrize(
    ("slip", "advice"),
    [
        (lambda chat: chat().pipe(ops.retry), r"retry\(\)"),
        (lambda chat: chat(base_url="x"), r"Model\("),
        (lambda chat: chat(timeouts=5), r"Timeouts\("),
        (lambda chat: ops.budget(5), r"Budget\("),
        (lambda chat: ops.fallback("openai/gpt-5"), r"sources\.chat\("),
    ],
)
def test_common_slips_say_what_to_write(slip, advice):
    with pytest.raises(MisuseError, match=advice):
        slip(lambda **options: sources.chat("openai/gpt-5", "Hi", **options))
