"""Whatever a server does, there is one `step.end` of the right kind, with all that had arrived."""

import gzip
import itertools
import socket
import subprocess
import sys
import zlib

import httpx
import httpx2
import pytest

from rxllm import ErrorInfo, Timeouts, sinks, sources
from tests.support.bodies import answer, chunk, error, words
from tests.support.server import Answer, Server
from tests.support.streams import acollect, of_type, result, split

BODY = words("a", "b") + chunk("stop")


@pytest.fixture(params=[None, httpx, httpx2], ids=["default", "httpx", "httpx2"])
async def ask(request, server):
    client = request.param and request.param.AsyncClient()

    async def ask(*answers, **options):
        server.answer(*answers)
        events = await acollect(sources.chat(server.model(), "Hi", client=client, max_retries=0, **options))
        [end] = of_type(events, "step.end")
        return end

    yield ask
    if client:
        await client.aclose()


def text_within(cut):
    return "ab"[: (cut >= len(words("a"))) + (cut >= len(words("a", "b")))]


@pytest.mark.parametrize(
    ("then", "kind"), [("reset", "network"), ("close", "network"), ("end", "truncated-stream")]
)
async def test_a_cut_at_any_byte(ask, then, kind):
    for cut in range(len(BODY) - 2):
        end = await ask(Answer(BODY[:cut], then=then))
        assert end.error.kind == kind
        assert end.message.text.startswith(text_within(cut)), cut


def test_a_stall_at_any_byte(server):
    server.answer(lambda request: Answer(BODY[: int(request.json["messages"][0]["content"])], then="stall"))

    def stalling(cut):
        # On a busy machine, text that is on its way must have time to arrive.
        timeouts = Timeouts(first_output=60 if text_within(cut) else 1, silence=0.3)
        return sources.chat(server.model(), str(cut), timeouts=timeouts)

    lanes = {str(cut): stalling(cut) for cut in range(len(BODY) - 2)}
    ends = sources.compare(lanes).pipe(sinks.results()).run()
    assert {cut: (end.error.kind, end.message.text) for cut, end in ends.items()} == {
        cut: ("timeout", text_within(int(cut))) for cut in lanes
    }
    assert len(server.requests) == len({request.body for request in server.requests})  # none was billed twice


@pytest.mark.parametrize("then", ["reset", "close"])
async def test_a_break_after_the_finish_signal_loses_nothing(ask, then):
    assert (await ask(Answer(BODY, then=then))).status == "completed"


async def test_a_connection_left_open_after_done_is_not_waited_for(ask, server):
    assert (await ask(Answer(answer("a"), then="stall"))).status == "completed"


def test_bytes_that_arrived_before_a_reset_reach_a_consumer_that_was_behind(server):
    server.answer(Answer([words(*"a" * 100), 0.05, words("b")], then="close"))
    text = ""
    for event in sinks.iterate(sources.chat(server.model(), "Hi")):
        if event.type == "text.delta":
            assert server.requests[0].hung_up.wait(5)
            text += event.delta
    assert text == "a" * 100 + "b"


@pytest.mark.parametrize(
    ("status", "kind"), [(429, "rate-limit"), (500, "provider-error"), (529, "overloaded")]
)
async def test_an_error_status(ask, status, kind):
    end = await ask(Answer(error("No."), status, {"retry-after": "7", "x-request-id": "r1"}))
    assert end.error == ErrorInfo(kind, "No.", True, 7, status, "r1")


async def test_a_slow_drip(ask):
    drip = [item for piece in split(BODY, 3) for item in (piece, 0.001)]
    assert (await ask(Answer(drip))).message.text == "ab"


@pytest.mark.parametrize("garbage", [bytes(range(256)), b"data: ???\n\n", b"\xff\xfe\n\n"])
async def test_garbage(ask, garbage):
    assert (await ask(garbage)).error.kind == "invalid-response"


async def test_gzip(ask):
    zipped = {"content-encoding": "gzip"}
    assert (await ask(Answer(split(gzip.compress(BODY), 9), headers=zipped))).message.text == "ab"
    assert (await ask(Answer(b"not gzip at all", headers=zipped))).error.kind == "invalid-response"


async def test_an_endless_error_body(ask):
    end = await ask(Answer(itertools.repeat(b"x" * 65536), 500))
    assert (end.error.kind, len(end.error.message) < 400) == ("provider-error", True)


async def test_a_redirect_is_not_followed(ask):
    with Server() as elsewhere:
        end = await ask(Answer(b"", 307, {"location": elsewhere.url}))
    assert (end.error.kind, end.error.status, elsewhere.connections) == ("invalid-response", 307, 0)


async def test_a_server_that_never_answers(ask):
    end = await ask(Answer(status=None, then="stall"), timeouts=Timeouts(first_output=0.1))
    assert end.error.kind == "timeout"


async def test_keep_alives_are_not_output(ask):
    pings = itertools.cycle([b": ping\n\n", 0.01])
    end = await ask(Answer(itertools.chain([words("a")], pings)), timeouts=Timeouts(silence=0.1))
    assert (end.error.kind, end.message.text) == ("timeout", "a")


def test_nobody_listening(server):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        model = server.model(base_url=f"http://127.0.0.1:{unused.getsockname()[1]}")
        assert result(sources.chat(model, "Hi", max_retries=0)).error.kind == "network"


CAPPED = """
import resource, sys
from rxllm import Model, sinks, sources
resource.setrlimit(resource.RLIMIT_DATA, (600 * 2**20,) * 2)
end = sources.chat(Model(id="m", wire="openai-chat", base_url=sys.argv[1]), "Hi").pipe(sinks.result()).run()
print(end.message.text, end.error.kind, end.error.message)
"""


def endless(start, repeated):
    return itertools.chain([words("a") + start], itertools.repeat(repeated * (2**20 // len(repeated))))


def zipped(chunks):
    stream = zlib.compressobj(1, wbits=31)
    return (stream.compress(each) + stream.flush(zlib.Z_SYNC_FLUSH) for each in chunks)


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
@pytest.mark.parametrize(
    ("reply", "limit"),
    [
        (lambda _: Answer(endless(b"data: ", b"x")), "67,108,864 bytes (Limits.event_bytes)"),
        (
            lambda _: Answer(zipped(endless(b"data: ", b"x")), headers={"content-encoding": "gzip"}),
            "event_bytes",
        ),
        (
            lambda _: Answer(endless(b"", b": " + b"x" * 9999 + b"\n\n")),
            "268,435,456 bytes (Limits.response_bytes)",
        ),
        (lambda _: words("a") + b"data: " + b"[" * 10**7 + b"\n\n", "200 (Limits.json_depth)"),
    ],
    ids=["line", "gzip", "response", "depth"],
)
def test_oversized_input_is_refused_under_a_cap_on_memory_and_time(server, reply, limit):
    server.answer(reply)
    run = subprocess.run(
        [sys.executable, "-c", CAPPED, server.url], capture_output=True, text=True, timeout=60
    )
    assert run.stdout.startswith("a invalid-response"), run.stderr
    assert limit in run.stdout
