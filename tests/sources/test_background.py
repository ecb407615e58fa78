import asyncio
import socket
import threading

import httpx
import pytest

from rxllm import MisuseError, Model, Timeouts, default_models, pipelines, sinks, sources
from rxllm import operators as ops
from rxllm.transport import background
from tests.support.background_server import EVENTS, TEXT, WORDS, document, refusal, streaming
from tests.support.bodies import DONE, sse
from tests.support.server import Answer
from tests.support.streams import acollect, collect, of_type, on, result, text_of, untimed

CREATE, POLL, CANCEL = "POST /responses", "GET /responses/resp_1", "POST /responses/resp_1/cancel"
FROM_THE_START = "GET /responses/resp_1?stream=true"
TOO_OLD = refusal(400, "This response can no longer be streamed because it is more than 5 minutes old.")


@pytest.fixture(autouse=True)
def no_waits(monkeypatch):
    monkeypatch.setattr(background, "RETRY_SECONDS", (0,) * 4)
    monkeypatch.setattr(background, "POLL_SECONDS", 0)


def after(sequence):
    return f"{FROM_THE_START}&starting_after={sequence}"


def asked(server):
    return [f"{request.method} {request.path}" for request in server.requests]


def ask(server, *answers, background=True, **options):
    model = server.answer(*answers).model("openai-responses")
    return sources.chat(model, "Tide?", background=background, **options)


def check_whole(events):
    end = events[-1]
    assert (end.status, end.error, len(of_type(events, "step.start"))) == ("completed", None, 1)
    assert text_of(events) == end.message.text == TEXT
    assert [call.arguments for call in end.message.tool_calls] == [{"a": 1}]
    assert (end.usage.total_tokens, end.usage.estimated, end.message.response_id) == (15, False, "resp_1")


@pytest.mark.parametrize("count", range(1, len(EVENTS)))
@pytest.mark.parametrize(("extra_bytes", "then"), [(0, "end"), (60, "close")])
def test_a_dropped_connection_goes_on_from_the_last_whole_event(server, count, extra_bytes, then):
    whole = collect(ask(server, streaming()))
    events = collect(ask(server, streaming(count, extra_bytes=extra_bytes, then=then), streaming()))
    check_whole(events)
    assert untimed(events) == untimed(whole)
    assert asked(server) == [CREATE, CREATE, after(count - 1)]


def test_an_event_that_lacks_only_its_blank_line_is_given_once(server):
    check_whole(collect(ask(server, streaming(3, extra_bytes=-1), streaming())))


def test_any_number_of_drops_is_fine_while_events_come(server):
    check_whole(collect(ask(server, streaming(1, then="close"))))
    assert asked(server) == [CREATE, *map(after, range(len(EVENTS) - 1))]


def test_events_that_a_server_repeats_are_dropped(server):
    check_whole(collect(ask(server, streaming(4), streaming(ignores_cursor=True))))


def test_a_gateways_done_does_not_end_it(server):
    check_whole(collect(ask(server, sse(*EVENTS[:4]) + DONE, streaming())))


def test_failures_to_reconnect_are_retried(server):
    no_answer = Answer(status=None, then="close")
    check_whole(
        collect(ask(server, streaming(4), refusal(503), no_answer, document("in_progress"), streaming()))
    )
    assert asked(server) == [CREATE, after(3), after(3), POLL, after(3)]


def test_a_silent_connection_is_replaced(server, monkeypatch):
    monkeypatch.setattr(background, "QUIET_SECONDS", 0.05)
    check_whole(collect(ask(server, streaming(4, then="stall"), streaming())))
    assert asked(server).count(CREATE) == 1


@pytest.mark.parametrize("count", [1, 4, 10])
def test_a_response_that_is_too_old_to_stream_is_polled(server, count):
    pending = [document("queued"), *[document("in_progress")] * 6]
    check_whole(collect(ask(server, streaming(count), TOO_OLD, *pending, document("completed"))))
    assert asked(server) == [CREATE, after(count - 1), *[POLL] * 8]


def test_a_server_that_does_not_number_its_events_is_polled(server):
    unnumbered = [event | {"sequence_number": None} for event in EVENTS[:4]]
    check_whole(collect(ask(server, sse(*unnumbered), document("completed"))))
    assert asked(server) == [CREATE, POLL]


def test_a_server_that_answers_with_a_queued_document(server):
    check_whole(collect(ask(server, document("queued"), streaming())))
    assert asked(server) == [CREATE, FROM_THE_START]


@pytest.mark.parametrize("retry", [[], [ops.retry(delay=0)]])
@pytest.mark.parametrize(("status", "kind", "requests"), [(503, "overloaded", 6), (404, "not-found", 3)])
def test_giving_up_keeps_the_id_and_never_asks_again(server, retry, status, kind, requests):
    end = result(ask(server, streaming(1), refusal(status, "No, test-key.")).pipe(*retry))
    assert (end.error.kind, end.error.status, end.message.response_id) == (kind, status, "resp_1")
    assert end.error.message == "Cannot follow the background response 'resp_1'. No, [key]."
    assert [each.split()[0] for each in asked(server)] == ["POST", *["GET"] * (requests - 1)]


def test_a_request_that_was_refused_is_retried_as_usual(server):
    busy = Answer(b"", 503, {"retry-after": "0"})
    assert result(ask(server, busy, streaming())).message.text == TEXT
    assert asked(server) == [CREATE, CREATE]


@pytest.mark.parametrize("retry", [[], [ops.retry(delay=0)]])
@pytest.mark.parametrize(
    "lost",
    [
        Answer(status=None, then="close"),
        streaming(0),
        streaming(0, extra_bytes=20, then="close"),
        refusal(502),
        refusal(504),
    ],
)
def test_a_request_whose_id_was_lost_is_not_sent_again(server, lost, retry):
    end = result(ask(server, lost, streaming()).pipe(*retry))
    assert (end.status, end.deferred, end.error.retryable, asked(server)) == ("failed", True, False, [CREATE])
    assert "may be running" in end.error.message


def test_a_time_out_before_the_id_does_not_send_it_again(server, monkeypatch):
    monkeypatch.setattr(background, "CANCEL_SECONDS", 0.01)
    source = ask(server, streaming(0, then="stall"), streaming(), timeouts=Timeouts(first_output=0.2))
    assert result(source.pipe(ops.retry(delay=0))).error.kind == "timeout"
    assert asked(server) == [CREATE]


@pytest.mark.parametrize("has_client", [False, True])
async def test_a_request_that_found_no_server_is_retried(has_client):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        model = Model(id="gpt-5", wire="openai-responses", base_url=url, api_key="test-key")
        async with httpx.AsyncClient(trust_env=False) as client:
            source = sources.chat(model, "Tide?", background=True, client=client if has_client else None)
            ends = of_type(await acollect(source.pipe(ops.retry(delay=0))), "step.end")
    assert [(end.error.kind, end.deferred) for end in ends] == [("network", False)] * 3


def test_an_error_in_place_of_a_stream_is_reported(server):
    end = result(ask(server, refusal(200, "No background here."), max_retries=0))
    assert (end.error.message, end.deferred, asked(server)) == ("No background here.", False, [CREATE])


@pytest.mark.parametrize("background", [True, print])
def test_a_stop_cancels_it(server, background):
    source = ask(server, streaming(4, then="stall"), document("cancelled"), background=background)
    assert result(source.pipe(ops.stop_at("tide"))).message.text == "High "
    assert asked(server) == [CREATE, CANCEL]
    assert server.requests[1].headers["authorization"] == "Bearer test-key"


async def test_a_stop_before_the_id_has_come_waits_for_it(server):
    loop, stop, stopped = asyncio.get_running_loop(), asyncio.Event(), threading.Event()

    def slow(request):
        loop.call_soon_threadsafe(stop.set)
        stopped.wait(5)
        return streaming(1, then="stall")(request)

    source = ask(server, slow, document("cancelled")).pipe(ops.cancel_on(stop))
    async for event in sinks.iterate(source):
        if event.type == "step.end":
            assert event.status == "cancelled"
            stopped.set()
    assert asked(server) == [CREATE, CANCEL]


def test_a_cancel_that_fails_is_logged(server, caplog):
    source = ask(server, streaming(4, then="stall"), refusal(500, "No, test-key."))
    assert result(source.pipe(ops.stop_at("tide"))).status == "completed"
    assert "'resp_1' may still be running" in caplog.text and "test-key" not in caplog.text


def leave_a_for(source):
    for event in sinks.iterate(source):
        if event.type == "text.delta":
            break


def cancel_the_task(source):
    async def main():
        task = asyncio.current_task()
        with pytest.raises(asyncio.CancelledError):
            await source.pipe(on("text.delta", lambda _: task.cancel()), sinks.result())

    asyncio.run(main())


def time_out(source):
    end = result(source.pipe(ops.timeout(silence=0.2), ops.retry(delay=0)))
    assert (end.error.kind, end.message.response_id) == ("timeout", "resp_1")


@pytest.mark.parametrize("leave", [leave_a_for, cancel_the_task, time_out])
@pytest.mark.parametrize("keeps_id", [False, True])
def test_leaving_cancels_it_unless_the_program_has_the_id(server, leave, keeps_id):
    ids = []
    answers = streaming(3, then="stall"), document("cancelled")
    leave(ask(server, *answers, background=ids.append if keeps_id else True))
    assert (ids, asked(server)) == ((["resp_1"], [CREATE]) if keeps_id else ([], [CREATE, CANCEL]))


async def test_the_id_is_saved_before_any_output(server):
    seen = []

    async def save(id):
        await asyncio.sleep(0)
        seen.append(id)

    source = ask(server, streaming(), background=save)
    check_whole(await acollect(source.pipe(on("text.delta", lambda event: seen.append(event.delta)))))
    assert seen == ["resp_1", *WORDS]


def test_if_the_id_cannot_be_saved_it_is_cancelled(server):
    with pytest.raises(KeyError):
        result(ask(server, streaming(3, then="stall"), document("cancelled"), background={}.pop))
    assert asked(server) == [CREATE, CANCEL]


@pytest.mark.parametrize("answers", [[streaming(5, then="close")], [TOO_OLD, document("completed")]])
def test_it_can_be_picked_up_by_its_id(server, answers):
    check_whole(collect(sources.pick_up(server.answer(*answers).model("openai-responses"), "resp_1")))
    assert asked(server)[0] == FROM_THE_START
    assert {(each.method, each.headers["authorization"]) for each in server.requests} == {
        ("GET", "Bearer test-key")
    }


def test_a_stop_cancels_one_that_was_picked_up(server):
    model = server.answer(streaming(4, then="stall"), document("cancelled")).model("openai-responses")
    result(sources.pick_up(model, "resp_1").pipe(ops.stop_at("tide")))
    assert asked(server) == [FROM_THE_START, CANCEL]


@pytest.mark.parametrize(("id", "segment"), [("../files?a=1#", "..%2Ffiles%3Fa%3D1%23"), ("..", ".._")])
def test_an_id_stays_one_segment_of_the_path(server, id, segment):
    model = server.answer(refusal(404)).model("openai-responses", base_url=f"{server.url}/v1?api-version=1")
    assert result(sources.pick_up(model, id)).error.kind == "not-found"
    assert asked(server)[0] == f"GET /v1/responses/{segment}?stream=true&api-version=1"


def test_a_key_from_the_environment_goes_to_no_other_url(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "own-key")
    end = result(sources.pick_up(Model(provider="openai", id="gpt-5", base_url=server.url), "resp_1"))
    assert (end.error.kind, server.requests) == ("auth", [])


async def test_with_an_httpx_client(server):
    async with httpx.AsyncClient(trust_env=False) as client:
        check_whole(await acollect(ask(server, streaming(4, then="close"), streaming(), client=client)))
    assert asked(server) == [CREATE, after(3)]


def test_a_recording_and_the_cache_hold_one_unbroken_stream(server, tmp_path):
    options = {"cache": tmp_path / "cache", "record": tmp_path / "run.jsonl"}
    check_whole(collect(ask(server, streaming(4, extra_bytes=9, then="close"), streaming(), **options)))
    check_whole(collect(sources.chat(sources.recorded(options["record"]), "Tide?", background=True)))
    check_whole(collect(ask(server, refusal(500), cache=options["cache"])))
    assert asked(server) == [CREATE, after(3)]


def test_a_stop_cancels_one_that_is_recorded(server, tmp_path):
    source = ask(server, streaming(4, then="stall"), document("cancelled"), record=tmp_path / "run.jsonl")
    result(source.pipe(ops.stop_at("tide")))
    assert asked(server) == [CREATE, CANCEL]


def test_each_step_of_a_loop_runs_in_the_background(server):
    def tide(a: int):
        """The tide."""

    model = server.answer(streaming(7)).model("openai-responses")
    stop = pipelines.step_limit(2)
    events = collect(pipelines.loop(model, "Tide?", tools=[tide], background=True, stop_when=stop))
    assert (text_of(events), asked(server)) == (TEXT * 2, [CREATE, after(6)] * 2)


def test_a_spec_can_ask_for_it(server, monkeypatch):
    model = server.answer(streaming(7)).model("openai-responses")
    monkeypatch.setitem(default_models.models, model.name, model)
    spec = {"source": {"chat": {"model": model.name, "input": "Tide?", "background": True}}, "sink": "result"}
    assert pipelines.Pipeline.from_dict(spec).run().message.text == TEXT
    assert asked(server) == [CREATE, after(6)]


def test_misuse_is_refused_before_anything_is_sent():
    with pytest.raises(MisuseError, match="anthropic wire, which has no background responses"):
        sources.chat("anthropic/claude-haiku-4-5", "Tide?", background=True)
    with pytest.raises(MisuseError, match="gemini wire, which has no background responses"):
        sources.pick_up("google/gemini-2.5-flash", "resp_1")
    with pytest.raises(MisuseError, match="background= is True"):
        sources.chat("openai/gpt-5", "Tide?", background="resp_1")
    with pytest.raises(MisuseError, match="id of a response"):
        sources.pick_up("openai/gpt-5", None)
    with pytest.raises(MisuseError, match="Unknown option 'temperature'"):
        sources.pick_up("openai/gpt-5", "resp_1", temperature=0)
