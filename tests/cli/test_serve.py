import gc
import signal
import subprocess
import sys
import weakref
from pathlib import Path

import httpx
import openai
import pytest

from rxllm import default_models, web
from rxllm.cli import main
from rxllm.cli.serve import _collecting, _models
from tests.support import bodies
from tests.support.server import Answer

ASKED = {"model": "front", "messages": [{"role": "user", "content": "Hi {name}"}]}
CHAT = "source: {chat: test/model}"


@pytest.fixture
def spec(tmp_path):
    def write(text, name="front.yaml"):
        (tmp_path / name).write_text(text, "utf-8")
        return tmp_path / name

    return write


@pytest.fixture
def serving(spec, server, monkeypatch):
    monkeypatch.setitem(default_models.models, "test/model", server.model())
    server.answer(bodies.answer("Hello."))

    def serving(text=CHAT, client="127.0.0.1", **options):
        transport = httpx.ASGITransport(web.gateway(_models([spec(text)]), **options), client=(client, 1))
        http = httpx.AsyncClient(transport=transport, base_url="http://localhost:8000")
        return lambda headers=None, **more: http.post(
            "/v1/chat/completions", json=ASKED | more, headers=headers
        )

    return serving


def test_the_command(spec):
    path = spec(
        "source: {chat: {model: {fake: Mail ann@example.com now.}}}\noperators: [redact: ann@example.com]"
    )
    command = [sys.executable, "-m", "rxllm", "serve", path, "--port", "0", "--key", "sesame"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, cwd=Path(__file__).parents[2]
    ) as process:
        try:
            url = process.stderr.readline().split()[-1]
            assert url.startswith("http://127.0.0.1:")
            with openai.OpenAI(base_url=url, api_key="sesame") as client:
                said = client.responses.create(model="front", input="Hi").output_text
                assert said.startswith("Mail ") and "ann@" not in said
                with pytest.raises(openai.AuthenticationError):
                    client.with_options(api_key="wrong").models.list()
            process.send_signal(signal.SIGINT)
            assert (process.wait(20), process.stderr.read().strip()) == (130, "")
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("text", "arguments", "why"),
    [
        (CHAT, ["--host", "0.0.0.0"], "RXLLM_SERVE_KEY"),
        (CHAT, ["--host", ""], "RXLLM_SERVE_KEY"),
        (CHAT, ["--port", "8123"], "OPENAI_BASE_URL points at this server"),
        ("operators: [retry]", [], "needs a source"),
        ("source: {chat: {model: {fake: Hi}}}\noperators: [snapshots]", [], "snapshots does not give"),
    ],
)
def test_what_is_not_served(spec, capsys, monkeypatch, text, arguments, why):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://localhost:8123/v1")
    monkeypatch.setattr("socket.create_server", None)  # a guard that fails must not open a port
    assert main(["serve", str(spec(text)), *arguments]) == 1
    assert why in capsys.readouterr().err


async def test_the_request_is_passed_on_and_the_spec_has_the_last_word(serving, server):
    post = serving(
        "source: {chat: {model: test/model, system: Ours, temperature: 0, max_tokens: 50}}\nsink: result"
    )
    tool = {"type": "function", "function": {"name": "tide"}}
    ignored = {"api_base": "http://127.0.0.1:9", "api_key": "theirs", "extra_headers": {"x-a": "b"}}
    headers = {"authorization": "Bearer theirs", "x-a": "b"}
    response = await post(headers, temperature=1, max_tokens=99, seed=7, tools=[tool], **ignored)
    assert (response.json()["model"], response.json()["choices"][0]["message"]["content"]) == (
        "front",
        "Hello.",
    )
    [request] = server.requests
    sent = request.json
    assert (sent["temperature"], sent["max_tokens"], sent["seed"], len(sent["tools"])) == (0, 50, 7, 1)
    assert [message["content"] for message in sent["messages"]] == ["Ours", "Hi {name}"]
    assert (request.headers["authorization"], "x-a" in request.headers) == ("Bearer test-key", False)
    assert b"theirs" not in request.body


async def test_a_fallback_gets_the_request_too(serving, server):
    failing = "source: {chat: {model: {fake: [[{error: {kind: overloaded, message: Busy}}]]}}}\n"
    response = await serving(f"{failing}operators: [fallback: [chat: test/model]]")(seed=7, stream=True)
    assert ("Hello." in response.text, server.requests[0].json["seed"]) == (True, 7)


async def test_one_budget_covers_every_request(serving):
    post = serving(f"{CHAT}\noperators: [budget: {{tokens: 40}}]")
    statuses = [(await post(max_tokens=5)).status_code for _ in range(5)]
    assert (statuses[0], statuses[-1]) == (200, 402)


async def test_a_providers_rate_limit_is_passed_on(serving, server):
    server.answer(Answer(bodies.error("Slow down"), 429, {"retry-after": "7"}))
    response = await serving("source: {chat: {model: test/model, max_retries: 0}}", reveal="errors")(
        stream=True
    )
    assert (response.status_code, response.headers["retry-after"]) == (429, "7")
    assert response.json()["error"]["message"] == "Slow down"


async def test_input_that_the_model_cannot_take_is_the_clients_mistake(serving):
    response = await serving()(
        messages=[{"role": "user", "content": [{"type": "file", "file": {"file_data": "cG5n"}}]}]
    )
    assert response.status_code == 400


@pytest.mark.parametrize(
    ("options", "request_", "status"),
    [
        ({}, {"headers": {"origin": "https://example.com"}}, 403),
        ({}, {"headers": {"sec-fetch-site": "cross-site"}}, 403),
        ({}, {"headers": {"host": "example.com:8000"}}, 403),
        ({}, {"headers": {"host": "[::1]:8000"}}, 200),
        ({"client": "192.0.2.1"}, {}, 403),
        ({"key": "k"}, {}, 401),
        ({"key": "k"}, {"headers": {"x-api-key": "k", "origin": "null"}}, 403),
        ({"key": "k", "client": "192.0.2.1"}, {"headers": {"x-api-key": "k", "host": "example.com"}}, 200),
        ({}, {"model": "test/model"}, 404),
        ({}, {"n": 2}, 400),
        ({"max_bytes": 20}, {}, 400),
    ],
)
async def test_who_and_what_is_refused(serving, server, options, request_, status):
    response = await serving(**options)(**request_)
    assert (response.status_code, len(server.requests)) == (status, status == 200)
    assert ("error" in response.json()) == (status != 200)


async def test_garbage_that_holds_large_requests_is_collected_however_few_objects_it_has():
    class Cycle:
        pass

    async def app(scope, receive, send):
        cycle = Cycle()
        cycle.itself, cycle.message = cycle, await receive()
        left.add(cycle)

    async def receive():
        return {"type": "http.request", "body": bytes(8 * 2**20)}

    left, collecting = weakref.WeakSet(), _collecting(app)
    gc.disable()
    try:
        for _ in range(10):
            await collecting({}, receive, None)
        assert len(left) <= 4
    finally:
        gc.enable()
