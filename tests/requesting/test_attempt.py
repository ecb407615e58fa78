import asyncio
import socket
import threading
from contextvars import ContextVar
from dataclasses import replace

import httpx
import pytest

from rxllm import (
    Image,
    Message,
    Model,
    Reasoning,
    Stage,
    StreamError,
    Text,
    TextEventTarget,
    ToolCall,
    operator,
    pipelines,
    sinks,
    sources,
)
from rxllm import operators as ops
from rxllm.catalog import prices
from rxllm.protocol import tokens
from rxllm.requesting import attempt
from tests.support.bodies import answer, calling, words
from tests.support.server import Answer
from tests.support.streams import acollect, model_answering, on


async def test_no_task_is_woken_for_an_event(server):
    go, tasks = threading.Event(), []
    server.answer(Answer([words("a"), go, answer("b")]))
    watch = on("text.delta", lambda _: (tasks.append(asyncio.current_task()), go.set()))
    await sources.chat(server.model(), "?").pipe(watch, sinks.result())
    assert tasks[1] is None


async def test_listeners_see_the_subscribers_context_on_a_reused_connection(server):
    user, seen = ContextVar("user"), []

    async def ask(name):
        user.set(name)
        go, target = threading.Event(), TextEventTarget()
        server.answer(Answer([words("a"), go, answer("b")]))
        target.on("step.start", lambda _: user.set(user.get().upper()))
        target.on("text.delta", lambda _: seen.append(user.get()) or go.set())
        await sources.chat(server.model(), "?").pipe(ops.with_event_target(target), sinks.result())

    for name in ("ann", "bo"):
        await asyncio.create_task(ask(name))
    assert (seen, server.connections) == (["ANN", "ANN", "BO", "BO"], 1)


@pytest.mark.parametrize(
    ("fields", "header"),
    [
        ({"provider": "openai"}, "Bearer from-the-environment"),
        ({"wire": "openai-chat", "api_key": lambda: "fetched"}, "Bearer fetched"),
        ({"provider": "openai", "base_url": "https://elsewhere.test"}, None),
        ({"provider": "groq"}, None),
    ],
)
async def test_a_models_own_transport_gets_the_credential_if_there_is_one(monkeypatch, fields, header):
    monkeypatch.setenv("OPENAI_API_KEY", "from-the-environment")
    script, posts = sources.fake("Hi").transport, []

    async def transport(post):
        posts.append(post)
        return await script(post)

    model = Model(id="m", transport=transport, **{"wire": "openai-chat"} | fields)
    assert (await pipelines.complete(model, "?")).text == "Hi"
    assert posts[0].headers.get("authorization") == header


async def test_a_script_and_a_recording_fetch_no_credential(tmp_path):
    def unwanted(model):
        return replace(model, api_key=lambda: pytest.fail("The key was fetched."))

    await pipelines.complete(unwanted(sources.fake("Hi")), "?", record=tmp_path / "run")
    assert (await pipelines.complete(unwanted(sources.recorded(tmp_path / "run")), "?")).text == "Hi"


async def test_a_cache_hit_is_known_at_step_start_and_passes_no_gate(tmp_path):
    gated = []

    async def gate(start, flow):
        gated.append(start)
        return lambda end: None

    class Gated(Stage):
        def start(self):
            self.connect(self.branch(self.flow.downstream._replace(gates=(gate,))))

    source = sources.chat(sources.fake("Hi"), "?", cache=tmp_path).pipe(operator(Gated))
    starts = [(await acollect(source))[0] for _ in range(2)]
    assert ([start.cached for start in starts], gated) == ([False, True], starts[:1])


@pytest.mark.parametrize("has_client", [False, True])
async def test_a_network_failure_names_its_cause_and_no_secret(server, has_client):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        model = server.model(base_url=f"http://me:hunter2@127.0.0.1:{unused.getsockname()[1]}?key=test-key")
        async with httpx.AsyncClient() as client:
            with pytest.raises(StreamError, match=r"ConnectionRefusedError: \[\w+ \d+\]") as raised:
                await pipelines.complete(model, "?", max_retries=0, client=client if has_client else None)
    assert not any(secret in repr(raised.value) for secret in ("hunter2", "test-key"))


async def test_only_the_end_of_a_step_waits_for_the_price_list(server, monkeypatch):
    load, has_output, loaded = prices.load, threading.Event(), threading.Event()

    def slow_load():
        if not loaded.is_set():
            assert threading.current_thread() is not threading.main_thread()
            assert has_output.wait(5)
            loaded.set()
        return load()

    monkeypatch.setattr(prices, "load", slow_load)
    monkeypatch.setattr(prices, "loaded", loaded.is_set)
    model = server.answer(answer("Hi")).model(provider="openai", id="gpt-4o")
    source = sources.chat(model, "?").pipe(
        ops.accumulate_cost(), on("text.delta", lambda _: has_output.set())
    )
    assert (await acollect(source))[-1].cost.total > 0
    assert loaded.is_set()


async def test_a_loop_encodes_each_message_once_for_its_fingerprint(monkeypatch):
    encoded, crc32 = [], tokens.crc32
    monkeypatch.setattr(tokens, "crc32", lambda data, before: encoded.append(data) or crc32(data, before))
    model = model_answering([calling(("c1", "missing", {}))])
    end = await pipelines.loop(model, list("abcde"), stop_when=pipelines.step_limit(2))
    assert encoded.count(encoded[0]) == 1
    assert end.transcript[-2].fingerprint == tokens.fingerprint(end.transcript[:-1])


@pytest.mark.parametrize(
    "asked",
    [
        Message.user(Image(b"\x89PNG\r\n\x1a\n" + bytes(3_000_000), "image/png")),
        Message.user(Image(url="data:image/png;base64," + "A" * 3_000_000)),
        Message("assistant", (ToolCall("c1", "save", {}, "{}" + " " * 3_000_000),)),
        Message("assistant", (Reasoning("", encrypted_content="A" * 3_000_000), Text("So"))),
    ],
    ids=["bytes", "data-url", "call", "reasoning"],
)
async def test_a_large_history_is_encoded_on_a_thread(server, monkeypatch, asked):
    prepare, threads = attempt.prepare, []
    monkeypatch.setattr(
        attempt, "prepare", lambda *a, **k: threads.append(threading.current_thread()) or prepare(*a, **k)
    )
    message = await pipelines.complete(server.answer(answer("Hi")).model(), [asked])
    assert message.fingerprint == tokens.fingerprint([asked, message])
    assert [thread is threading.main_thread() for thread in threads] == [False]
