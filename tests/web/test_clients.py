"""Real clients, against FastAPI under uvicorn."""

import threading

import httpx
import openai
import pytest
import reactivex
from fastapi import FastAPI, Request
from fastapi.responses import HTMLResponse

from rxllm import Model, sources
from rxllm.sinks.publish import publish
from rxllm.sinks.serve import serve
from rxllm.sources.from_events import from_events
from rxllm.sources.from_store import from_store
from rxllm.stores.memory import MemoryStore
from tests.support import bodies
from tests.support.server import Answer
from tests.support.streams import collect, result
from tests.web.answers import ANSWERS, HOSTILE
from tests.web.support import browser, hosting, run_node  # noqa: F401


@pytest.fixture(scope="module")
def url():
    app, store = FastAPI(), MemoryStore()
    reactivex.from_iterable(ANSWERS["loop"]).pipe(publish(store, "stored")).run()

    @app.post("/ai-sdk/{name}")
    async def for_ai_sdk(name: str):
        return reactivex.from_iterable(ANSWERS[name]).pipe(serve("ai-sdk"))

    @app.get("/ai-sdk/{id}/stream")
    async def resume(id: str):
        return from_store(store, id, wait=0).pipe(serve("ai-sdk"))

    @app.post("/{name}/chat/completions")
    def for_openai(name: str):
        source = from_store(store, name) if name == "stored" else reactivex.from_iterable(ANSWERS[name])
        return source.pipe(serve("openai"))

    with hosting(app) as url:
        yield url


# The AI SDK


@pytest.fixture(scope="module", params=["ai", "ai-6"])
def chats(request, url):
    cases = [*(f"send:{name}" for name in ANSWERS), "resume:stored", "resume:unknown"]
    return run_node("chat.js", request.param, f"{url}/ai-sdk", *cases) | {"package": request.param}


def shown(chat):
    fields = ("text", "input", "output", "errorText", "url", "title")
    return [(part["type"], *(part[field] for field in fields if field in part)) for part in chat["parts"]]


STEP = ("step-start",)
LOOP = [
    STEP,
    ("text", "Looking."),
    ("tool-weather", {"city": "Oslo"}, "Rain"),
    ("tool-weather", {}, "The tool failed."),
    STEP,
    ("text", "It rains."),
]


@pytest.mark.parametrize(
    ("name", "reason", "parts"),
    [
        ("text", "stop", [STEP, ("reasoning", "Hmm."), ("text", "Hello.")]),
        ("hostile", "stop", [STEP, ("text", HOSTILE)]),
        ("loop", "stop", LOOP),
        ("stored", "stop", LOOP),
        ("unknown", None, []),
        ("client-call", "tool-calls", [STEP, ("tool-weather", {"city": "Oslo"}), ("tool-weather", {})]),
        ("refusal", "content-filter", [STEP, ("text", "I can't.")]),
        ("early-retry", "stop", [STEP, ("text", "Kept.")]),
        ("cancelled", "other", [STEP, ("text", "Half"), ("tool-weather", {})]),
        (
            "image",
            "stop",
            [STEP, ("file", "data:image/png;base64,cG5n"), ("file", "data:image/gif;base64,Z2lm")],
        ),
        (
            "cited",
            "stop",
            [
                STEP,
                ("text", "See: "),
                ("text", "this."),
                ("source-url", "https://example.com/a", "A"),
                ("source-document", "Handbook"),
                ("text", "That."),
            ],
        ),
    ],
)
def test_ai_sdk_shows(chats, name, reason, parts):
    chat = chats[name]
    assert (chat["status"], chat.get("finishReason"), shown(chat)) == ("ready", reason, parts)
    assert [
        part for part in chat["parts"] if "streaming" in part.get("state", "") or part.get("preliminary")
    ] == []


def test_ai_sdk_shows_an_invalid_call_as_failed(chats):
    part = chats["invalid-call"]["parts"][1]
    assert (part["state"], part["errorText"]) == ("output-error", "Not JSON.")


@pytest.mark.parametrize(
    ("name", "text", "error"),
    [
        ("failed", "Half", "overloaded: The model is overloaded. Try again later."),
        ("cut", "Ha", "truncated-stream: The answer was cut short."),
    ],
)
def test_ai_sdk_shows_a_failure_after_what_had_arrived(chats, name, text, error):
    chat = chats[name]
    assert (chat["status"], chat["error"], shown(chat)) == ("error", error, [STEP, ("text", text)])


def test_ai_sdk_withdraws_an_abandoned_step_or_fails(chats):
    chat = chats["retry"]
    if chats["package"] == "ai":
        assert (chat["status"], shown(chat)) == ("ready", [STEP, ("text", "Kept.")])
    else:
        assert chat["status"] == "error"
        assert ("text", "Kept.") not in shown(chat)


# The openai SDK


@pytest.fixture(scope="module")
def complete(url):
    with openai.OpenAI(base_url=url, api_key="unused", max_retries=0) as client:

        def complete(name):
            chat = client.with_options(base_url=f"{url}/{name}").chat.completions
            with chat.stream(model="any", messages=[]) as stream:
                stream.until_done()
                return stream.current_completion_snapshot

        yield complete


@pytest.mark.parametrize(
    ("name", "reason", "content", "calls"),
    [
        ("text", "stop", "Hello.", []),
        ("hostile", "stop", HOSTILE, []),
        ("loop", "stop", "Looking.\n\nIt rains.", []),
        ("stored", "stop", "Looking.\n\nIt rains.", []),
        ("client-call", "tool_calls", None, [("c1", "weather", '{"city":"Oslo"}'), ("c2", "weather", "{}")]),
        ("invalid-call", "tool_calls", None, [("c1", "weather", '{"city": Oslo}')]),
        ("cut-call", "length", None, []),
        ("cancelled", "length", "Half", []),
        ("early-retry", "stop", "Kept.", []),
    ],
)
def test_openai_accumulates(complete, name, reason, content, calls):
    [choice] = complete(name).choices
    made = [
        (call.id, call.function.name, call.function.arguments) for call in choice.message.tool_calls or []
    ]
    assert (choice.message.role, choice.finish_reason) == ("assistant", reason)
    assert (choice.message.content, made) == (content, calls)


def test_openai_gets_the_rest_of_a_message(complete):
    text = complete("text")
    assert (text.model, text.choices[0].message.reasoning_content) == ("test/model", "Hmm.")
    assert text.usage.prompt_tokens_details.cached_tokens == 4
    assert text.usage.completion_tokens_details.reasoning_tokens == 2
    assert complete("loop").usage.to_dict() == {
        "prompt_tokens": 30,
        "completion_tokens": 12,
        "total_tokens": 42,
    }
    assert complete("refusal").choices[0].message.refusal == "I can't."
    images = complete("image").choices[0].message.images
    assert [image["image_url"]["url"][:14] for image in images] == ["data:image/png", "data:image/gif"]
    cited = complete("cited").choices[0].message
    spans = [annotation.url_citation for annotation in cited.annotations]
    assert [cited.content[span.start_index : span.end_index] for span in spans] == ["hi", "ha"]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("failed", "overloaded"),
        ("retry", "overloaded"),
        ("cut", "truncated-stream"),
        ("empty", "truncated-stream"),
    ],
)
def test_openai_raises(complete, name, kind):
    with pytest.raises(openai.APIError) as raised:
        complete(name)
    assert raised.value.type == kind


def test_openai_passes_over_heartbeats_and_ids():
    app, store = FastAPI(), MemoryStore()

    @app.post("/{kind}/chat/completions")
    async def slowly(kind: str):
        source = sources.chat(sources.fake("One two", delay=0.02), "Hi")
        if kind == "stored":
            source = from_store(store, (await source.pipe(publish(store))).id)
        return source.pipe(serve("openai", heartbeat=0.002))

    with hosting(app) as url:
        for kind in ("live", "stored"):
            with openai.OpenAI(base_url=f"{url}/{kind}", api_key="unused") as client:
                chunks = client.chat.completions.create(model="any", messages=[], stream=True)
                assert [chunk.choices[0].delta.content for chunk in chunks] == [None, "One", " two", None]


# Our own clients


def test_our_own_chat_source_reads_the_openai_format(url):
    model = Model(provider="proxy", id="any", wire="openai-chat", base_url=f"{url}/loop", api_key="unused")
    assert result(sources.chat(model, "Hi")).message.text == "Looking.\n\nIt rains."


@pytest.mark.parametrize("behind_middleware", [False, True])
def test_a_closed_socket_closes_the_request_to_a_silent_model(server, behind_middleware):
    server.answer(Answer(bodies.words("Hi"), then="stall"))
    app = FastAPI()
    app.post("/")(lambda: sources.chat(server.model(), "Go").pipe(serve(heartbeat=None)))
    if behind_middleware:
        app.middleware("http")(lambda request, call_next: call_next(request))
    with hosting(app) as url:
        with httpx.stream("POST", url) as response:
            assert any('"Hi"' in line for line in response.iter_lines())
        assert server.requests[0].hung_up.wait(10)


def test_from_events_reads_a_response(server):
    server.answer(bodies.answer("Hi", "."))
    app = FastAPI()
    app.get("/")(lambda: sources.chat(server.model(), "Go").pipe(serve()))
    with hosting(app) as url, httpx.stream("GET", url) as response:
        assert collect(from_events(sources.from_response(response)))[-1].message.text == "Hi."


# EventSource

PAGE = """<!doctype html><script>
var text = "", done = false, source = new EventSource("/stream");
source.onmessage = (message) => { text += JSON.parse(message.data).delta ?? "" };
source.addEventListener("done", () => { done = true });  // and forgets to close
</script>"""


def page_app():
    app = FastAPI()
    app.get("/")(lambda: HTMLResponse(PAGE))
    return app


def test_event_source_reconnects_and_bills_nothing(browser, server):  # noqa: F811
    server.answer(bodies.answer("Hi ", HOSTILE))
    app, last_event_ids = page_app(), []

    @app.get("/stream")
    async def stream(request: Request):
        last_event_ids.append(request.headers.get("last-event-id"))
        return sources.chat(server.model(), "Go").pipe(serve())

    with hosting(app) as url, browser.new_page() as page:
        page.goto(url)
        page.wait_for_function("source.readyState === EventSource.CLOSED")
        assert page.evaluate("[text, done]") == ["Hi " + HOSTILE, True]
    assert (last_event_ids, len(server.requests)) == ([None, "0"], 1)


def test_event_source_survives_a_reload_and_a_lost_connection(browser, server):  # noqa: F811
    reloaded, dropped = threading.Event(), threading.Event()
    server.answer(Answer([bodies.words("1"), reloaded, bodies.words("2"), dropped, bodies.answer("3")]))
    app, store, last_event_ids = page_app(), MemoryStore(), []
    sources.chat(server.model(), "Go").pipe(publish(store, "chat")).run()

    @app.get("/stream")
    async def stream(request: Request):
        last_event_ids.append(request.headers.get("last-event-id"))
        return from_store(store, "chat").pipe(serve())

    async def cutting_once(scope, receive, send):
        async def cut_after_2(message):
            if b'"delta":"2"' in message.get("body", b""):
                await send({"type": "http.response.body", "body": b"retry: 10\n" + message["body"]})
                dropped.set()
                raise ConnectionResetError
            await send(message)

        await app(scope, receive, cut_after_2)

    with hosting(cutting_once) as url, browser.new_page() as page:
        page.goto(url)
        page.wait_for_function("text === '1'")
        page.reload()
        page.wait_for_function("text === '1'")
        reloaded.set()
        page.wait_for_function("source.readyState === EventSource.CLOSED")
        assert page.evaluate("[text, done]") == ["123", True]
    assert (last_event_ids, len(server.requests)) == ([None, None, "4", "done"], 1)
