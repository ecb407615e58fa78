import threading

import httpx
import pytest

from rxllm import MisuseError, pipelines, sinks, sources
from rxllm import operators as ops
from tests.support.bodies import answer, error, words
from tests.support.server import Answer
from tests.support.streams import acollect, decoding, on, result, split

BODY = answer("a", "b")
decode = pipelines.decode("openai-chat")


async def each(chunks):
    for chunk in chunks:
        yield chunk


@pytest.mark.parametrize(
    "shape", [bytes, bytearray, lambda b: split(b, 5), lambda b: iter([b"", b]), lambda b: each([b])]
)
def test_any_iterable(shape):
    assert result(decoding(shape(BODY))).message.text == "ab"


def test_an_event_is_delivered_by_the_read_that_completes_it():
    log = []

    def reads():
        for piece in (words("a")[:-1], b"\n", answer("b")):
            log.append("read")
            yield piece

    result(decoding(reads()).pipe(on("text.delta", lambda event: log.append(event.delta))))
    assert log == ["read", "read", "a", "read", "b"]


def test_an_iterator_that_blocks_can_be_cancelled_and_is_closed():
    cancel, go_on, closed = threading.Event(), threading.Event(), threading.Event()

    def reads():
        try:
            yield words("a")
            cancel.set()
            go_on.wait(5)
            yield words("b")
        finally:
            closed.set()

    end = result(decoding(reads()).pipe(ops.cancel_on(cancel)))
    go_on.set()
    assert (end.status, end.message.text, closed.wait(5)) == ("cancelled", "a", True)


def failing(exception):
    yield words("a")
    raise exception


def test_a_network_error_is_data_and_a_bug_is_not():
    end = result(decoding(failing(ConnectionResetError())))
    assert (end.error.kind, end.message.text) == ("network", "a")
    with pytest.raises(ZeroDivisionError):
        result(decoding(failing(ZeroDivisionError())))


def test_misuse_names_the_fix():
    with pytest.raises(MisuseError, match="not from str"):
        result(decoding(["text"]))
    with pytest.raises(MisuseError, match=r"pipelines\.decode"):
        sources.from_bytes(BODY).pipe(sinks.result()).run()
    with pytest.raises(MisuseError, match="sse_decode"):
        sources.from_bytes(BODY).pipe(ops.parse_wire("anthropic")).run()


def test_a_file(tmp_path):
    (tmp_path / "body").write_bytes(BODY)
    source = sources.from_file(tmp_path / "body").pipe(decode)
    assert [result(source).message.text for _ in range(2)] == ["ab", "ab"]
    with pytest.raises(FileNotFoundError):
        sources.from_file(tmp_path / "absent")


async def test_an_open_response(server):
    server.answer(BODY, Answer(error("Slow down"), 429), BODY)
    async with httpx.AsyncClient() as client:
        for status in ("completed", "failed"):
            response = await client.send(client.build_request("POST", server.url), stream=True)
            end = (await acollect(sources.from_response(response).pipe(decode)))[-1]
            assert (end.status, response.is_closed) == (status, True)
    assert end.error.kind == "rate-limit"


def test_a_blocking_response_and_one_already_read(server):
    server.answer(BODY)
    with httpx.stream("POST", server.url) as response:
        assert result(sources.from_response(response).pipe(decode)).message.text == "ab"
    for response in (httpx.post(server.url), httpx.Response(200, content=BODY)):
        assert result(sources.from_response(response).pipe(decode)).message.text == "ab"


async def test_a_response_is_closed_even_if_the_stream_was_cancelled_beforehand(server):
    server.answer(Answer(words("a"), then="stall"))
    (cancel := threading.Event()).set()
    async with httpx.AsyncClient() as client:
        response = await client.send(client.build_request("POST", server.url), stream=True)
        [*_, end] = await acollect(sources.from_response(response).pipe(decode, ops.cancel_on(cancel)))
        assert (end.status, response.is_closed) == ("cancelled", True)
