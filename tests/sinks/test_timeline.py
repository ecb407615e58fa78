from xml.etree import ElementTree

import pytest
import reactivex
from hypothesis import example, given
from hypothesis import strategies as st
from reactivex.testing import ReactiveTest, TestScheduler

from rxllm import ContentEnd, ContentStart, ErrorInfo, Labelled, Message, StepEnd, StepStart, Text, TextDelta
from rxllm.protocol.events import ToolEnd, ToolEvent, ToolStart, ToolWaiting, UserInput, whole_part
from rxllm.protocol.parts import ToolCall, ToolResult
from rxllm.sinks.timeline import timeline

SVG = "{http://www.w3.org/2000/svg}"


def picture(*timed):
    scheduler = TestScheduler()
    source = scheduler.create_cold_observable(
        *(ReactiveTest.on_next(time, event) for time, event in timed), ReactiveTest.on_completed(500)
    )
    return scheduler.start(lambda: source.pipe(timeline())).messages[0].value.value._repr_svg_()


def lanes(svg):
    groups = ElementTree.fromstring(svg).findall(f"{SVG}g")
    return [["".join(text.itertext()).strip() for text in lane.iter(f"{SVG}text")] for lane in groups]


def test_requests_parts_and_tools_have_lanes_on_one_time_axis():
    svg = picture(
        (0, StepStart("x/model")),
        (10, ContentStart(0, "text")),
        (10, TextDelta(0, "Hi")),
        (20, TextDelta(0, " there")),
        (20, ContentEnd(0, Text("Hi there"))),
        *((22, event) for event in whole_part(1, ToolCall("c1", "add", {}))),
        (23, ToolStart("c1")),
        (25, StepEnd("completed", Message.assistant(), reason="tool-calls")),
        *((40, event) for event in whole_part(0, ToolResult("c1", "3", "add"))),
        (40, StepStart("x/model")),
        (52, StepEnd("failed", Message.assistant(), error=ErrorInfo("timeout", "Slow."))),
    )
    assert lanes(svg) == [
        ["x/model", "25.0 s tool-calls"],
        ["text Hi there", "10.0 s"],
        ["call add", "0 ms"],
        ["run add", "17.0 s"],
        ["x/model", "12.0 s timeout"],
    ]
    assert 'd="M351 18v-14M451 18v-14"' in svg  # ten pixels a second, from 250
    assert 'd="M480 4h172v14H480z"' in svg


def test_labelled_streams_are_kept_together():
    svg = picture(
        (0, Labelled("a", StepStart())),
        (1, Labelled("b", StepStart())),
        (2, Labelled("a", TextDelta(0, "Hi"))),
    )
    assert [name for name, _ in lanes(svg)] == ["a", "text", "b"]


def test_an_empty_stream_is_an_empty_picture():
    assert lanes(picture()) == []


@given(st.text(st.characters()))
@example('</text><script>alert(1)</script><image href="x"/>')
@example("\x00\x1b\ud83d\uffff]]>&")
def test_model_output_stays_text(text):
    events = [
        StepStart(text),
        *whole_part(0, Text(text)),
        *whole_part(1, ToolCall("c1", text, {})),
        StepEnd("completed", Message.assistant(), reason=text),
    ]
    root = ElementTree.fromstring(picture(*enumerate(events)).encode())
    assert {each.tag.removeprefix(SVG) for each in root.iter()} == {
        "svg",
        "title",
        "g",
        "path",
        "text",
        "tspan",
    }


@pytest.mark.parametrize(
    ("event", "count"),
    [
        (lambda at: TextDelta(at % 48, "word"), 48),
        (lambda at: TextDelta(at, "word"), 1),
        (lambda at: Labelled(str(at % 3), TextDelta(at, "word")), 3),
        (lambda at: Labelled(str(at), StepStart()), 1),
    ],
)
def test_the_size_has_a_bound(event, count):
    svg = reactivex.from_iterable(map(event, range(100_000))).pipe(timeline()).run().svg
    assert len(lanes(svg)) == count
    assert len(svg) < 250_000


def test_sub_agents_waiting_calls_denials_and_steering():
    svg = picture(
        (0, ContentEnd(0, ToolCall("c1", "ask", {}))),
        (1, ToolStart("c1")),
        (2, ToolEvent("c1", StepStart("x/small"))),
        (4, ToolEnd("c1", "ask", 3)),
        (5, ToolWaiting(ToolCall("c2", "pay", {}), "approval")),
        *((9, event) for event in whole_part(0, ToolResult("c1", "Noon.", "ask"))),
        *((9, event) for event in whole_part(1, ToolResult("c3", "No.", "wipe", True, denied=True))),
        (10, UserInput(Message.user("Shorter"))),
    )
    assert lanes(svg)[1:] == [
        *(["run ask", "3.0 s"], ["tool pay", "0 ms waiting"], ["tool wipe", "0 ms denied"]),
        *(["input Shorter", "0 ms"], ["↳ ask", "0 ms"]),
    ]
    assert "#e0474c" not in svg  # the red of a failure
