"""The README's first example beside the peers, on the default client, against the loopback server."""

import pytest

from benchmarks import bodies, readers

# The name, the kind of output and the number of events.
WORK = [
    ("text, 5,000", "text", 5000),
    ("reasoning, 5,000", "reasoning", 5000),
    ("100 kB call", "tool", 12_500),
    ("reply of 30", "text", 30),
    ("text, 100,000", "text", 100_000),
]
SLOW = (readers.sdk, readers.pydantic_ai)


def cases():
    for name, kind, count in WORK:
        for wire in bodies.MODELS:
            for reader, wires in readers.WIRES_READ.items():
                if wire in wires and not (count > 20_000 and reader in SLOW):
                    wrong = (
                        wire == "gemini" and kind == "tool" and reader in (readers.aimux, readers.pydantic_ai)
                    )
                    marks = [pytest.mark.xfail(reason="it does not put partialArgs together")] * wrong
                    id = f"{kind}-{count}-{wire}-{reader.__name__}"
                    yield pytest.param(name, kind, count, wire, reader, id=id, marks=marks)


@pytest.mark.parametrize(("name", "kind", "count", "wire", "reader"), list(cases()))
def test_peer(measure, origin, name, kind, count, wire, reader):
    read = reader(wire, kind, f"{origin}/{wire}/{kind}/{count}/burst")
    events = None if kind == "tool" or count == 30 else count
    expected = bodies.expected(kind, count)
    measure(f"{name}, {wire}", reader.__name__, read, expected, events, 20 if count == 30 else 1)
