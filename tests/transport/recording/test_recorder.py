import asyncio
import threading
from pathlib import Path

import pytest
import reactivex
from reactivex import operators as rx

from rxllm import MisuseError, sinks, sources
from rxllm.transport.recording.format import read
from tests.support.bodies import answer, error, words
from tests.support.server import Answer
from tests.support.streams import collect, model_answering, on, result, split

KEY = "sk-live/0123456789abcdef"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs" / "run.jsonl"


def bodies(path):
    return [exchange.body for exchange in read(path)[1]]


def test_one_file_holds_the_retries_and_running_again_replaces_it(server, path):
    busy = Answer(error("Busy."), 503, {"retry-after": "0"})
    source = sources.chat(server.answer(busy, answer("Hi")).model(), "?", record=path)
    collect(source)
    assert bodies(path) == [error("Busy."), answer("Hi")]
    collect(source)
    assert bodies(path) == [answer("Hi")]
    assert list(path.parent.iterdir()) == [path]


def test_requests_of_one_run_may_overlap(path):
    both = [sources.chat(model_answering(split(answer(word), 9)), word, record=path) for word in "ab"]
    list(sinks.iterate(reactivex.merge(*both)))
    assert sorted(bodies(path)) == [answer("a"), answer("b")]


def test_no_credential_is_written(server, path):
    def echo(request):
        said = f"Bad key {KEY}, {KEY.replace('/', '%2F')}, gateway-secret-1."
        headers = {"set-cookie": "session=cookie-secret", "x-request-id": KEY, "retry-after": "3"}
        return Answer(split(error(said), 5), 401, headers)

    model = server.answer(echo).model(api_key=KEY, base_url=f"{server.url}/path-secret")
    options = {
        "headers": {"Gateway-Auth": "Bearer gateway-secret-1"},
        "provider_options": {"k": "body-secret"},
    }
    end = result(sources.chat(model, "?", record=path, **options))
    assert end.error.message == "Bad key [key], sk-live%2F[key], [key]."
    assert bodies(path) == [error(end.error.message)]
    assert read(path)[1][0].response.headers == {"retry-after": "3", "x-request-id": "[key]"}
    assert "secret" not in path.read_text() and "0123456789" not in path.read_text()


def test_a_key_is_scrubbed_from_an_error_inside_a_stream(server, path):
    server.answer(words("Hi") + b"data: %b\n\n" % error(f"Revoked: {KEY}"))
    result(sources.chat(server.model(api_key=KEY), "?", record=path))
    assert bodies(path) == [words("Hi") + b"data: %b\n\n" % error("Revoked: [key]")]


async def test_cancelling_keeps_what_had_arrived(server, path):
    server.answer(Answer(words("Hi"), then="stall"))
    source = sources.chat(server.model(), "?", record=path).pipe(on("text.delta", lambda _: task.cancel()))
    task = asyncio.ensure_future(sinks.result()(source))
    with pytest.raises(asyncio.CancelledError):
        await task
    _, [exchange] = read(path)
    assert (exchange.body, exchange.end.status) == (words("Hi"), "cancelled")


def test_a_file_that_is_not_a_recording_is_refused_before_the_request(server, tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("Mine.")
    for path in (notes, tmp_path, notes / "below.jsonl"):
        with pytest.raises(MisuseError, match="Cannot record to"):
            result(sources.chat(server.model(), "?", record=path))
    assert (notes.read_text(), server.requests) == ("Mine.", [])


def test_a_later_run_takes_the_file_over_and_the_earlier_says_so(server, path):
    begun, go_on = threading.Event(), threading.Event()
    server.answer(Answer([words("Slow"), go_on, answer()]), answer("Fast"))
    source = sources.chat(server.model(), "?", record=path)

    def overtake():
        begun.wait()
        result(source)
        go_on.set()

    other = threading.Thread(target=overtake)
    other.start()
    with pytest.warns(RuntimeWarning, match="another run has replaced the file"):
        end = result(source.pipe(on("text.delta", lambda _: begun.set())))
    other.join()
    assert (end.status, end.message.text) == ("completed", "Slow")
    assert bodies(path) == [answer("Fast")]


async def test_files_are_not_opened_on_the_loop(tmp_path, path, monkeypatch):
    threads, open = set(), Path.open
    monkeypatch.setattr(
        Path, "open", lambda *a, **k: threads.add(threading.current_thread()) or open(*a, **k)
    )
    source = sources.chat(sources.fake("Hi there"), "?", record=path, cache=tmp_path / "cache")
    await sinks.result()(source.pipe(rx.repeat(2)))
    assert threads and threading.current_thread() not in threads
