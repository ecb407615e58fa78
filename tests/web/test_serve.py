import asyncio
import sys
import threading

import pytest
import reactivex
from reactivex import operators as rx
from starlette.background import BackgroundTask

from rxllm import ErrorInfo, Labelled, MemoryStore, MisuseError, StepStart, pipelines, sinks, sources, web
from rxllm import operators as ops
from rxllm.sinks.serve import serve
from rxllm.sources.from_events import from_events
from tests.support import bodies
from tests.support.server import Answer
from tests.support.streams import acollect, model_answering, of_type, on, text_of
from tests.web.answers import ANSWERS, HOSTILE
from tests.web.support import Client, frames, payloads, step, until

FORMATS = pytest.mark.parametrize("format", ["events", "ai-sdk", "openai"])


def serving(events, *options, **more):
    return Client(reactivex.from_iterable(events).pipe(serve(*options, **more)))


async def test_our_own_format():
    client = await serving(step("Hi."), headers={"X-Chat": "7"})
    assert (client.status, client.headers) == (
        200,
        {
            "content-type": "text/event-stream; charset=utf-8",
            "cache-control": "no-store, no-transform",
            "x-accel-buffering": "no",
            "x-content-type-options": "nosniff",
            "x-chat": "7",
        },
    )
    assert client.body.decode().split("\n\n") == [
        'data: {"type":"step.start","model":"test/model"}',
        'data: {"type":"content.start","index":0,"content_type":"text"}',
        'data: {"type":"text.delta","index":0,"delta":"Hi"}',
        'data: {"type":"text.delta","index":0,"delta":"."}',
        'data: {"type":"content.end","index":0,"content":{"type":"text","text":"Hi."}}',
        'data: {"type":"step.end","status":"completed","message":{"role":"assistant",'
        '"content":[{"type":"text","text":"Hi."}]},"reason":"stop"}',
        "event: done\ndata: [DONE]",
        "",
    ]


@FORMATS
@pytest.mark.parametrize("name", ANSWERS)
async def test_every_stream_ends_with_the_terminal_event_and_keeps_its_secrets(format, name):
    client = await serving(ANSWERS[name], format)
    assert client.ended
    if (format, name) == ("openai", "empty"):
        assert client.status == 502
        return
    assert payloads(client.body).index("[DONE]") == len(frames(client.body)) - 1
    assert b"SECRET" not in client.body
    if format == "ai-sdk":
        assert payloads(client.body)[-2]["type"] == "finish"


@pytest.mark.parametrize("name", ANSWERS)
async def test_what_is_left_keeps_to_the_grammar(name):
    assert await acollect(from_events((await serving(ANSWERS[name])).body))


@pytest.mark.parametrize(
    ("reveal", "shown"),
    [
        ("input", {"SECRET prompt"}),
        ("transcript", {"SECRET history"}),
        ("raw", {'"SECRET":1'}),
        ("errors", {"SECRET-request", "KeyError: SECRET"}),
        ("compaction", {"SECRET summary", '"content":"SECRET"'}),
    ],
)
async def test_reveal_shows_only_what_it_names(reveal, shown):
    events = [*ANSWERS["private"], *ANSWERS["failed"], *ANSWERS["loop"]]
    body = (await serving(events, reveal=reveal)).body.decode()
    secrets = {"SECRET prompt", "SECRET history", '"SECRET":1', "SECRET-request", "KeyError: SECRET"}
    assert {each for each in secrets | {"SECRET summary", '"content":"SECRET"'} if each in body} == shown


@pytest.mark.parametrize("format", ["ai-sdk", "openai"])
async def test_a_revealed_summary_is_still_not_the_answer(format):
    assert b"CRET summary" not in (await serving(ANSWERS["loop"], format, reveal="compaction")).body


async def test_the_server_log_gets_the_details_that_the_client_does_not(caplog):
    client = await serving(ANSWERS["failed"])
    error = {"kind": "overloaded", "message": "The model is overloaded. Try again later."}
    assert payloads(client.body)[-2]["error"] == error
    assert "SECRET-request" in caplog.text


@FORMATS
async def test_output_cannot_break_out_of_its_event(format):
    lines = (await serving(ANSWERS["hostile"], format)).body.decode().splitlines()
    assert [line for line in lines if line and not line.startswith("data: {")][-1:] == ["data: [DONE]"]
    assert len([line for line in lines if line and not line.endswith("}")]) == 1 + (format == "events")
    assert text_of(await acollect(from_events((await serving(ANSWERS["hostile"])).body))) == HOSTILE


@FORMATS
@pytest.mark.parametrize("cut", range(len(ANSWERS["loop"])))
async def test_an_exception_at_any_point_fails_the_stream_and_stays_on_the_server(format, cut, caplog):
    source = reactivex.concat(
        reactivex.from_iterable(ANSWERS["loop"][:cut]), reactivex.throw(KeyError("SECRET"))
    )
    client = await Client(source.pipe(serve(format)))
    assert b"SECRET" not in client.body
    assert b"provider-error" in client.body
    assert client.body.endswith(b"data: [DONE]\n\n") or (format, client.status) == ("openai", 502)
    assert "KeyError: 'SECRET'" in caplog.text
    if format == "events":
        assert (await acollect(from_events(client.body)))[-1].status == "failed"


async def test_items_that_are_not_events_fail_the_stream(caplog):
    client = await serving([Labelled("a", StepStart())])
    assert payloads(client.body)[-2]["status"] == "failed"
    assert "Expected a stream of events, and got a Labelled." in caplog.text


async def test_what_is_ready_goes_in_one_send_and_nothing_waits(server):
    go_on = threading.Event()
    server.answer(Answer([bodies.words("a", "b", "c"), go_on, bodies.answer("d")]))
    client = Client(sources.chat(server.model(), "Hi").pipe(serve()))
    await client.sees(b'"c"')
    assert [each.get("delta") for each in payloads(client.sends[-1])] == [None, "a", "b", "c"]
    go_on.set()
    assert payloads((await client).body)[-2]["status"] == "completed"


async def test_a_slow_client_slows_the_read():
    reads = []

    def chunks():
        for number in range(1000):
            reads.append(number)
            yield bodies.words("x")
        yield bodies.answer()

    client = Client(sources.chat(model_answering(chunks()), "Hi").pipe(serve()))
    client.reading.clear()
    await until(lambda: reads)
    for _ in range(200):
        await asyncio.sleep(0)
    assert len(reads) < 100
    client.reading.set()
    assert text_of(await acollect(from_events((await client).body))) == "x" * 1000


@FORMATS
@pytest.mark.parametrize("blocked", [False, True])
async def test_leaving_closes_the_request_to_a_silent_model_and_the_step_still_ends(server, format, blocked):
    server.answer(Answer(bodies.words("Hi"), then="stall"))
    seen = []
    client = Client(sources.chat(server.model(), "Hi").pipe(rx.do_action(seen.append), serve(format)))
    if blocked:
        client.reading.clear()
    await until(lambda: text_of(seen))
    await client.leave()
    await until(server.requests[0].hung_up.is_set)
    assert (seen[-1].status, seen[-1].reason, seen[-1].message.text) == ("cancelled", "disconnected", "Hi")


async def test_leaving_disposes_a_source_that_is_not_ours():
    disposed = []
    client = Client(
        reactivex.never().pipe(rx.finally_action(lambda: disposed.append(1)), serve(heartbeat=0.001))
    )
    await client.sees(b": heartbeat\n\n: heartbeat\n\n")
    await client.leave()
    assert disposed == [1]


async def test_a_send_that_raises_counts_as_leaving(server):
    server.answer(Answer(bodies.words("Hi"), then="stall"))

    async def send(message):
        if b"Hi" in message.get("body", b""):
            raise ConnectionResetError

    response = sources.chat(server.model(), "Go").pipe(serve())
    await response({"type": "http", "method": "POST", "headers": []}, asyncio.Event().wait, send)
    await until(server.requests[0].hung_up.is_set)


async def test_the_openai_format_stops_a_retry_that_it_cannot_show():
    model, ends = sources.fake(["Half", ErrorInfo("overloaded", "Busy", True)], "Whole"), []
    source = sources.chat(model, "Hi").pipe(ops.retry(delay=30), on("step.end", ends.append))
    assert payloads((await Client(source.pipe(serve("openai")))).body)[-2]["error"]["type"] == "overloaded"
    assert [(end.status, end.sent) for end in ends] == [("failed", True), ("cancelled", False)]


@pytest.mark.parametrize(("request_", "status"), [({"method": "HEAD"}, 200), ({"last_event_id": 0}, 204)])
async def test_a_reconnection_or_a_head_request_costs_nothing(request_, status):
    sent = []
    client = await Client(sources.chat(model_answering([], sent=sent), "Hi").pipe(serve()), **request_)
    assert (client.status, client.body, sent) == (status, b"", [])


async def test_events_from_another_thread_and_a_background_task():
    response = reactivex.from_iterable(step("Hi.")).pipe(
        rx.observe_on(reactivex.scheduler.NewThreadScheduler()), serve()
    )
    ran = []
    response.background = BackgroundTask(ran.append, 1)
    assert len(of_type(await acollect(from_events((await Client(response)).body)), "text.delta")) == 2
    assert ran == [1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "open-ai"}, "Did you mean 'openai'"),
        ({"reveal": ["error"]}, "Did you mean 'errors'"),
        ({"heartbeat": 0}, "number of seconds above 0"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(MisuseError, match=message):
        serve(**options)


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "starlette", None)
    with pytest.raises(ImportError, match=r"\[web\]"):
        serve()


async def test_a_loop_shows_its_results_and_not_its_exceptions():
    def weather(city: str):
        """The weather."""
        yield "Asking"
        yield {"Oslo": "Rain"}[city]

    calls = [sources.fake_call("weather", city="Oslo"), sources.fake_call("weather", city="Rome")]
    answer = pipelines.loop(sources.fake(calls, "Wet."), "Hi", tools=[weather], system="SECRET")
    client = await Client(answer.pipe(serve()))
    assert b"SECRET" not in client.body
    parts = [end.content for end in of_type(await acollect(from_events(client.body)), "content.end")]
    assert [part.content for part in parts if part.type == "tool-result"] == ["Rain", "The tool failed."]


async def test_leaving_a_loop_keeps_a_running_tools_result_and_starts_no_more_steps():
    finish, seen = asyncio.Event(), []

    async def book():
        """Books."""
        await finish.wait()
        return "Booked"

    answer = pipelines.loop(sources.fake(sources.fake_call("book"), "Done."), "Hi", tools=[book], grace=60)
    client = Client(answer.pipe(rx.do_action(seen.append), serve()))
    await client.sees(b"tool.start")
    await client.sees(b"step.end")
    leaving = asyncio.create_task(client.leave())
    for _ in range(20):
        await asyncio.sleep(0)
    finish.set()
    await leaving
    assert (seen[-2].content.content, seen[-1].reason) == ("Booked", "disconnected")
    assert len(of_type(seen, "step.start")) == 1


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize(
    ("format", "shown"),
    [
        ("ai-sdk", [{"type": "data-title", "transient": True, "data": None}]),
        ("ag-ui", [{"type": "CUSTOM", "name": "title", "value": None}]),
        ("events", []),
        ("openai", []),
    ],
)
async def test_a_programs_own_data(format, shown, stored):
    source = sources.chat(sources.fake("Hi."), "Go").pipe(
        rx.start_with(web.Data("title", None, transient=True))
    )
    if stored:
        store = MemoryStore()
        source = sources.from_store(store, (await source.pipe(sinks.publish(store))).id)
        assert text_of(await acollect(source)) == "Hi."
    sent = payloads((await Client(source.pipe(serve(format)))).body)
    assert [each for each in sent if "title" in str(each)] == shown
    assert "Hi." in str(sent)


async def test_version_6_of_the_ai_sdk_gets_the_failure_in_place_of_a_retry():
    sent = payloads((await serving(ANSWERS["retry"], "ai-sdk-6")).body)
    assert (sent[-3]["errorText"][:10], "reset-step" in str(sent)) == ("overloaded", False)
