import gzip
import tracemalloc
import zlib

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rxllm import Limits, pipelines, sinks, sources
from rxllm.transport.bodies import Inflater
from tests.support.bodies import answer, words
from tests.support.server import Answer
from tests.support.streams import split

COMPRESSORS = [
    ("gzip", gzip.compress),
    ("gzip", lambda data: gzip.compress(data[:5]) + gzip.compress(data[5:])),
    ("deflate", zlib.compress),
    ("deflate", lambda data: zlib.compress(data, wbits=-15)),
]


@given(
    st.sampled_from(COMPRESSORS),
    st.binary(max_size=8),
    st.sampled_from([1, 2**14, 2**16]),
    st.integers(1, 999),
)
def test_any_reads_inflate_to_the_whole_in_bounded_pieces(compressor, unit, times, size):
    encoding, compress = compressor
    inflater = Inflater(encoding)
    pieces = [piece for read in split(compress(unit * times), size) for piece in inflater.feed(read)]
    assert b"".join(pieces) == unit * times
    assert all(len(piece) <= 2**16 for piece in pieces)


async def test_a_slow_reader_gets_all_of_a_compressed_body(server):
    deltas = [f"{number:999}" for number in range(500)]
    server.answer(Answer(gzip.compress(answer(*deltas)), headers={"content-encoding": "gzip"}))
    assert [e.delta async for e in sources.chat(server.model(), "?") if e.type == "text.delta"] == deltas


async def test_a_compression_that_was_not_asked_for_is_named(server):
    server.answer(Answer(b"\x0b\x02", headers={"content-encoding": "br"}))
    end = await sources.chat(server.model(), "?").pipe(sinks.result())
    assert (end.error.kind, "content-encoding br" in end.error.message) == ("invalid-response", True)


@pytest.mark.parametrize("way", ["default", "httpx", "from_response"])
async def test_the_limit_on_a_response_bounds_memory(server, way):
    bomb = gzip.compress(words("a") + b"data: " + b"x" * 30_000_000, 5)
    server.answer(Answer(bomb, headers={"content-encoding": "gzip"}))
    limits = Limits(response_bytes=500_000)
    async with httpx.AsyncClient() as client:
        if way == "from_response":
            response = await client.send(client.build_request("POST", server.url), stream=True)
            source = sources.from_response(response).pipe(pipelines.decode("openai-chat", limits=limits))
        else:
            source = sources.chat(
                server.model(), "?", client=client if way == "httpx" else None, limits=limits
            )
        tracemalloc.start()
        try:
            end = await source.pipe(sinks.result())
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert (end.message.text, "response_bytes" in end.error.message, peak < 10_000_000) == ("a", True, True)
