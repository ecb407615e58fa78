"""Draws the tutorial's diagrams. Run `python -m docs.diagrams` to write them to docs/images.

Each marble diagram is drawn from a real run of its operator, and a test checks that the files are current.
"""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any

import reactivex
from reactivex import operators as rx

from docs.drawing import MARGIN, WIDTH, Lane, Marble, arrow, marbles, picture, pill, text
from rxllm import Rates, Reasoning, ToolResult, Usage, pipelines, sources
from rxllm import operators as ops
from rxllm.protocol.fragments import CallEnd, CallFragment, CallPiece, Finish

IMAGES = Path(__file__).parent / "images"


class Recorder:
    """Puts an item in the column of the input that caused it, or in the next if that place is taken."""

    def __init__(self, describe: Callable[[Any], Marble | None]) -> None:
        self.describe = describe  # gives None for an item to leave out
        self.lanes: list[Lane] = []
        self._column = -1

    def lane(self, label: str) -> Any:
        """Returns an operator that records a new lane. The first lane is the input."""
        lane, is_input = Lane(label), not self.lanes
        self.lanes.append(lane)

        def add(item: Any) -> None:
            if marble := self.describe(item):
                if is_input or self._column in lane.marbles:
                    self._column += 1
                lane.marbles[self._column] = marble

        def complete() -> None:
            lane.end = self._column

        return rx.do_action(add, on_completed=complete)

    async def around(self, source: Any, operator: Any, before: str, after: str) -> list[Lane]:
        """Runs the source through the operator, and returns the lanes."""
        await source.pipe(self.lane(before), operator, self.lane(after))
        return self.lanes


async def sse_decode() -> str:
    def describe(item: Any) -> Marble:
        if isinstance(item, bytes):
            return Marble([repr(item)[1:]])
        return Marble(["Frame", repr(item.data)], "blue")

    chunks = sources.from_bytes([b"data: Hi", b"gh\n\n", b": ping\n\n", b"data: tide\n\nda", b"ta: now\n\n"])
    return marbles(
        "sse_decode()", await Recorder(describe).around(chunks, ops.sse_decode(), "bytes", "frames")
    )


async def track_tool_calls() -> str:
    colours = {"a": "blue", "b": "amber"}

    def describe(item: Any) -> Marble | None:
        match item:
            case CallFragment():
                labels = f"id {item.id}, {item.name}" if item.id else "no id"
                return Marble([f"index {item.index}", labels, item.arguments])
            case CallPiece():
                return Marble([f"piece of {item.call_id}", item.arguments], colours[item.call_id])
            case CallEnd(call=call):
                arguments = ", ".join(map(repr, (call.arguments or {}).values()))
                return Marble([f"end of {call.id}", f"{call.name}({arguments})"], colours[call.id])
        return Marble(["finish"]) if isinstance(item, Finish) else None

    fragments = reactivex.of(
        CallFragment(0, '{"port":', id="a", name="tide"),
        CallFragment(0, '"Orla"}'),
        CallFragment(0, '{"day":', id="b", name="wind"),
        CallFragment(0, "2}"),
        Finish("tool-calls"),
    )
    lanes = await Recorder(describe).around(
        fragments,
        ops.track_tool_calls(),
        "fragments, as the server labelled them",
        "fragments, each with its call",
    )
    return marbles("track_tool_calls()", lanes)


async def demux() -> str:
    def describe(event: Any) -> Marble | None:
        if event.type.startswith("step."):
            return None
        kind, action = event.type.split(".")
        detail = [repr(event.delta)] if action == "delta" else []
        return Marble([f"{kind}.", action, *detail], ("amber", "blue")[event.index])

    recorder = Recorder(describe)

    def handler(label: str) -> Callable[[Any], object]:
        return lambda part: part.pipe(recorder.lane(label)).subscribe()

    answer = sources.chat(sources.fake([Reasoning("Look."), "At noon."], delay=0.001), "When?")
    operator = ops.demux(reasoning=handler("given to think"), text=handler("given to show"))
    lanes = await recorder.around(
        answer, operator, "events (only those of parts are drawn)", "events, unchanged"
    )
    return marbles("demux(reasoning=think, text=show)", lanes)


async def take_until_compaction() -> str:
    def describe(event: Any) -> Marble | None:
        if event.type == "step.end":
            lines = ["step.end", f"{event.usage.total_tokens:,} tokens"]
            return (
                Marble([*lines, "needs_compaction"], "amber")
                if event.needs_compaction
                else Marble(lines, "blue")
            )
        if event.type == "content.end" and isinstance(event.content, ToolResult):
            return Marble(["tool result"])
        return Marble(["loop.end", event.reason]) if event.type == "loop.end" else None

    def read(page: int) -> str:
        return "..."

    async def run(label: str, *operators: Any) -> Lane:
        model = sources.fake(
            [sources.fake_call("read", page=1), Usage(2900, 100)],
            [sources.fake_call("read", page=2), Usage(6400, 100)],
            ["Done.", Usage(7800, 100)],
        )
        recorder = Recorder(describe)
        await pipelines.loop(model, "Read on.", tools=[read]).pipe(*operators, recorder.lane(label))
        return recorder.lanes[0]

    operator = ops.take_until_compaction(context_window=8000, reserve=2000)
    lanes = [
        await run("a loop by itself (only the ends are drawn)"),
        await run("the same loop, piped", operator),
    ]
    return marbles("take_until_compaction(context_window=8000, reserve=2000)", lanes)


async def accumulate_cost() -> str:
    def describe(event: Any) -> Marble | None:
        if event.type == "text.delta":
            return Marble(["text.delta", repr(event.delta)])
        if event.type != "step.end":
            return None
        if event.cost:
            return Marble(
                ["step.end", f"cost ${event.cost.total:.4f}", f"total ${event.total_cost.total:.4f}"], "amber"
            )
        return Marble(
            ["step.end", f"{event.usage.input_tokens:,} in", f"{event.usage.output_tokens:,} out"], "blue"
        )

    def tide() -> str:
        return "Noon."

    model = sources.fake(
        ["Looking.", sources.fake_call("tide"), Usage(1000, 100)], ["At noon.", Usage(2000, 200)]
    )
    lanes = await Recorder(describe).around(
        pipelines.loop(model, "When?", tools=[tide]),
        ops.accumulate_cost(Rates(input=3, output=15)),
        "events of two steps (only text and ends are drawn)",
        "events, with each step priced",
    )
    return marbles("accumulate_cost(Rates(input=3, output=15))", lanes)


async def pipeline() -> str:
    rows = [
        (
            "The source. sources.chat sends the request, and decodes the response in four stages.",
            [
                Marble(["the provider", "sends bytes"]),
                Marble(["sse_decode", "to frames"], "blue"),
                Marble(["parse_wire", "to fragments"], "blue"),
                Marble(["track_tool_calls", "to known calls"], "blue"),
                Marble(["assemble", "to events"], "blue"),
            ],
        ),
        (
            "Your operators, any number of them. Each takes events and gives events.",
            [
                Marble(["retry", "asks again"], "amber"),
                Marble(["accumulate_cost", "prices each step"], "amber"),
                Marble(["take_until_compaction", "stops when full"], "amber"),
                Marble(["demux", "splits the parts"], "amber"),
            ],
        ),
        (
            "One sink. It turns the events into what you want to have.",
            [
                Marble(
                    ["final_message, transcript, output, display or serve", "a value, a page or a response"]
                )
            ],
        ),
    ]
    shapes, row_height = [], 104
    for row, (label, boxes) in enumerate(rows):
        y, width = 62 + row * row_height, (WIDTH - 3 * MARGIN) / len(boxes)
        shapes.append(text(4 * MARGIN, y - 34, label, "label"))
        for column, box in enumerate(boxes):
            right = 2.5 * MARGIN + (column + 1) * width
            shapes.append(pill(right - width / 2 - 10, y, width - 20, box))
            if column < len(boxes) - 1:
                shapes.append(arrow(f"M{right - 20:g} {y}h18"))
        if row < len(rows) - 1:
            shapes.append(arrow(f"M{right - 20:g} {y}h12v40H{MARGIN}v{row_height - 40}h19"))
    return picture("From bytes to a value", len(rows) * row_height, shapes)


DIAGRAMS = (pipeline, sse_decode, track_tool_calls, demux, take_until_compaction, accumulate_cost)

if __name__ == "__main__":
    for diagram in DIAGRAMS:
        (IMAGES / f"{diagram.__name__}.svg").write_text(asyncio.run(diagram()), "utf-8")
