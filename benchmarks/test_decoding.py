"""Decoding in memory, beside a bare typed msgspec decode of the same payloads."""

import pytest

from benchmarks import bodies
from rxllm import operators as ops
from rxllm import pipelines, sinks, sources
from rxllm.protocol.fragments import Frame
from rxllm.protocol.limits import DEFAULT_LIMITS
from rxllm.wires import get_wire
from tests.support.shared import SHARED, load
from tests.support.streams import split


def payloads(wire, body):
    frames = get_wire(wire).framer(DEFAULT_LIMITS.event_bytes).feed(body)
    return [frame.data for frame in frames if isinstance(frame, Frame) and frame.data.startswith("{")]


def generated(wire):
    return [(b"".join(bodies.events(wire, "text", 5000)), bodies.expected("text", 5000))]


def recorded(wire):
    """Real responses, which nothing was tuned on. Most are short, so they weigh the cost of a step."""
    cases = [
        load(path) for path in sorted(SHARED.glob(f"corpus/{wire}/*.json")) if "large-event" not in path.name
    ]
    sound = [(body, case["expected"]) for case, body in cases if not case["expected"]["failed"]]
    return [(body, expected["text"]) for body, expected in sound if "text" in expected] or pytest.skip(
        "no corpus"
    )


@pytest.mark.parametrize("bare", [True, False], ids=["msgspec", "rxllm"])
@pytest.mark.parametrize("wire", bodies.MODELS)
@pytest.mark.parametrize("responses", [generated, recorded])
def test_decoding(measure, responses, wire, bare):
    cases = responses(wire)
    texts = [text for body, _ in cases for text in payloads(wire, body)]
    decode, row = get_wire(wire).translator.decoder.decode, f"in memory, {responses.__name__}, {wire}"
    reads = [split(body, 65536) for body, _ in cases]

    def msgspec():
        return sum(1 for _ in map(decode, texts))

    async def rxllm():
        return [
            (await sources.from_bytes(each).pipe(pipelines.decode(wire), sinks.final_message())).text
            for each in reads
        ]

    if bare:
        measure(row, "msgspec", msgspec, len(texts), len(texts))
    else:
        measure(row, "rxllm", rxllm, [text for _, text in cases], len(texts))


@pytest.mark.parametrize("megabytes", [6, 60])
def test_one_huge_event_in_small_reads(measure, megabytes):
    reads = split(b"data: " + b"x" * megabytes * 10**6 + b"\n\n", 1000)

    async def read():
        return len((await sources.from_bytes(reads).pipe(ops.sse_decode())).data)

    measure("one event in 1 kB reads", f"{megabytes} MB", read, megabytes * 10**6)


@pytest.mark.parametrize("stages", [1, 2, 3, 4])
def test_stage_by_stage(measure, stages):
    """Each figure includes the stages before it."""
    reads = split(b"".join(bodies.events("anthropic", "text", 5000)), 65536)
    operators = [ops.sse_decode(), ops.parse_wire("anthropic"), ops.track_tool_calls(), ops.assemble()]
    name, last = [
        ("sse_decode", "Frame"),
        ("parse_wire", "End"),
        ("track_tool_calls", "End"),
        ("assemble", "StepEnd"),
    ][stages - 1]

    async def read():
        return type(await sources.from_bytes(reads).pipe(*operators[:stages])).__name__

    measure("stages, anthropic", name, read, last, 5000)
