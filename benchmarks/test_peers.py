"""The README's first example beside the peers, on the default client, against the loopback server."""

import aiohttp
import pytest

from benchmarks import bodies, readers

# The name, the kind of output, the number of events, and their delivery.
WORK = [
    ("text, 5,000", "text", 5000, "burst"),
    ("reasoning, 5,000", "reasoning", 5000, "burst"),
    ("100 kB call", "tool", 12_500, "burst"),
    ("reply of 30", "text", 30, "burst"),
    ("paced, 500", "text", 500, "paced"),
    ("text, 100,000", "text", 100_000, "burst"),
]
SLOW = (readers.sdk, readers.pydantic_ai)


def cases():
    for name, kind, count, delivery in WORK:
        for wire in bodies.MODELS:
            for reader, wires in readers.WIRES_READ.items():
                if wire in wires and not (count > 20_000 and reader in SLOW):
                    wrong = (
                        wire == "gemini" and kind == "tool" and reader in (readers.aimux, readers.pydantic_ai)
                    )
                    marks = [pytest.mark.xfail(reason="it does not put partialArgs together")] * wrong
                    id = f"{kind}-{count}-{wire}-{reader.__name__}"
                    yield pytest.param(name, kind, count, delivery, wire, reader, id=id, marks=marks)


def _effort(count, delivery):
    """Requests a round, and seconds in all. Wake-ups vary most, so paced delivery gets the longest."""
    return 20 if count == 30 else 1, 4 if delivery == "paced" else 0.6


@pytest.mark.parametrize(("name", "kind", "count", "delivery", "wire", "reader"), list(cases()))
def test_peer(measure, origin, name, kind, count, delivery, wire, reader):
    read = reader(wire, kind, f"{origin}/{wire}/{kind}/{count}/{delivery}")
    events = None if kind == "tool" or count == 30 else count
    expected = bodies.expected(kind, count)
    measure(f"{name}, {wire}", reader.__name__, read, expected, events, *_effort(count, delivery))


@pytest.mark.parametrize(("name", "kind", "count", "delivery"), [WORK[0], WORK[3], WORK[4]])
def test_aiohttp_alone(measure, runner, origin, name, kind, count, delivery):
    """The floor: reading the bytes, and doing nothing with them."""

    async def opened():
        return aiohttp.ClientSession()

    async def read():
        async with session.post(f"{origin}/openai-chat/{kind}/{count}/{delivery}", data=b"{}") as response:
            return await response.read()

    session, body = runner.run(opened()), b"".join(bodies.events("openai-chat", kind, count))
    events = None if count == 30 else count
    measure(f"{name}, openai-chat", "aiohttp alone", read, body, events, *_effort(count, delivery))
    runner.run(session.close())
