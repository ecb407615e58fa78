import asyncio
import subprocess
import sys
from itertools import count

import pytest
import reactivex
from aiostream import pipe, stream

from rxllm import MisuseError, pipelines, sinks, sources
from rxllm import operators as ops
from rxllm.pipelines.aio import aiostream_pipe, from_aiostream, to_aiostream
from rxllm.transport.recording.format import read
from tests.support.bodies import answer, words
from tests.support.server import Answer
from tests.support.streams import model_answering, result, split


async def test_a_source_is_a_stream_that_can_be_read_again():
    events = to_aiostream(sources.chat(sources.fake("One two", "Three"), "?"))
    texts = events | pipe.filter(lambda e: e.type == "text.delta") | pipe.map(lambda e: e.delta)
    assert [await stream.list(texts), await stream.list(texts)] == [["One", " two"], ["Three"]]


async def test_operators_and_sinks_are_pipes():
    chunks = stream.iterate(split(answer("Hi", " there"), 10))
    decoded = chunks | aiostream_pipe(pipelines.decode("openai-chat")) | aiostream_pipe(ops.check_protocol())
    assert (await (decoded | aiostream_pipe(sinks.final_message()))).text == "Hi there"


def test_a_stream_feeds_a_source_with_no_loop_running():
    source = from_aiostream(stream.iterate(split(answer("Hi"), 10))).pipe(pipelines.decode("openai-chat"))
    assert [result(source).message.text for _ in range(2)] == ["Hi", "Hi"]


async def test_leaving_closes_the_request(server):
    server.answer(Answer(words("Hi"), then="stall"))
    assert (await to_aiostream(sources.chat(server.model(), "?"))[2]).delta == "Hi"
    assert await asyncio.to_thread(server.requests[0].hung_up.wait, 5)


@pytest.mark.parametrize(
    ("between", "heard"), [(lambda xs: xs, "timeout"), (pipe.map(lambda e: e), "cancelled")]
)
async def test_a_stop_ends_the_step_and_reaches_a_source_that_is_next_to_it(server, tmp_path, between, heard):
    server.answer(Answer(words("Hi"), then="stall"))
    events = to_aiostream(sources.chat(server.model(), "?", record=tmp_path / "run")) | between
    end = await (
        events
        | aiostream_pipe(ops.timeout(first_output=60, silence=0.05))
        | aiostream_pipe(ops.check_protocol())
    )
    assert (end.error.kind, end.message.text) == ("timeout", "Hi")
    source_end = read(tmp_path / "run")[1][0].end
    assert (source_end.reason or source_end.error.kind) == heard


async def test_a_slow_reader_slows_the_source_across_both_bridges():
    reads = count()
    endless = model_answering(words(str(next(reads))) for _ in range(10_000))
    events = (
        to_aiostream(sources.chat(endless, "?"))
        | pipe.map(lambda e: e)
        | aiostream_pipe(ops.check_protocol())
    )
    async with events.stream() as streamer:
        await anext(streamer)
        for _ in range(2000):
            await asyncio.sleep(0)
        assert next(reads) < 200


async def test_errors_cross_in_both_directions():
    with pytest.raises(KeyError):
        await to_aiostream(reactivex.throw(KeyError()))
    with pytest.raises(KeyError):
        await from_aiostream(stream.throw(KeyError()))
    with pytest.raises(MisuseError, match="not a list"):
        from_aiostream([])


@pytest.mark.parametrize("use", [to_aiostream, from_aiostream, aiostream_pipe])
def test_without_the_extra_the_error_says_how_to_install_it(use, monkeypatch):
    monkeypatch.setitem(sys.modules, "aiostream", None)
    with pytest.raises(ImportError, match=r"\.\[aiostream\]"):
        use(None)


def test_aiostream_is_imported_on_first_use():
    check = "import sys, rxllm.pipelines.batch; sys.exit('aiostream' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
