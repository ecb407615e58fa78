from decimal import Decimal

import reactivex
from reactivex.testing import ReactiveTest, TestScheduler

from rxllm import (
    ContentEnd,
    ErrorInfo,
    Labelled,
    LoopEnd,
    Message,
    Rates,
    StepStart,
    TextDelta,
    Usage,
    sources,
)
from rxllm import operators as ops
from rxllm.protocol.events import (
    ToolEnd,
    ToolEvent,
    ToolProgress,
    ToolStart,
    ToolWaiting,
    UserInput,
    whole_part,
)
from rxllm.protocol.parts import ToolCall, ToolResult
from rxllm.sinks.rows import rows


def table(source, *columns):
    return [tuple(row[column] for column in columns) for row in source.pipe(rows()).run()]


def test_each_event_is_a_row_with_the_same_plain_columns():
    model = sources.fake(["Hi there", Usage(10, 5)], rates=Rates(input=Decimal(1), output=Decimal(2)))
    source = sources.chat(model, "?").pipe(ops.accumulate_cost())
    assert table(source, "type", "index", "content_type", "text", "status", "output_tokens", "cost") == [
        ("step.start", None, None, None, None, None, None),
        ("content.start", 0, "text", None, None, None, None),
        ("text.delta", 0, "text", "Hi", None, None, None),
        ("text.delta", 0, "text", " there", None, None, None),
        ("content.end", 0, "text", "Hi there", None, None, None),
        ("step.end", None, None, None, "completed", 5, 0.00002),
    ]
    assert len({tuple(row) for row in source.pipe(rows()).run()}) == 1


def test_a_failure_is_a_row():
    source = sources.chat(sources.fake(ErrorInfo("auth", "No.")), "?")
    assert table(source, "model", "status", "reason", "error")[-1] == (
        "fake/scripted",
        "failed",
        "auth",
        "No.",
    )


def test_tool_rows_name_their_tool():
    events = [
        *whole_part(0, ToolCall("c1", "add", {}, "{}")),
        ToolStart("c1"),
        ToolProgress("c1", 0.5),
        *whole_part(0, ToolResult("c1", "Broke.", "add", is_error=True)),
        LoopEnd("stop"),
    ]
    assert table(reactivex.from_iterable(events), "call_id", "name", "text", "error", "reason")[1:] == [
        ("c1", "add", "{}", None, None),
        ("c1", "add", None, None, None),
        ("c1", "add", "0.5", None, None),
        ("c1", "add", None, None, None),
        ("c1", "add", "Broke.", "Broke.", None),
        (None, None, None, None, "stop"),
    ]


def test_labelled_streams_count_their_own_steps_and_times_run_from_subscription():
    scheduler = TestScheduler()
    source = scheduler.create_cold_observable(
        ReactiveTest.on_next(1, Labelled("a", StepStart("x/a"))),
        ReactiveTest.on_next(2, Labelled("b", StepStart("x/b"))),
        ReactiveTest.on_next(3, Labelled("a", StepStart("x/a"))),
        ReactiveTest.on_next(5, Labelled("b", TextDelta(0, "Hi"))),
        ReactiveTest.on_completed(6),
    )
    found = scheduler.start(lambda: source.pipe(rows())).messages[0].value.value
    assert [(row["time"], row["label"], row["step"], row["model"]) for row in found] == [
        (1, "a", 0, "x/a"),
        (2, "b", 0, "x/b"),
        (3, "a", 1, "x/a"),
        (5, "b", 0, "x/b"),
    ]


def test_sub_agents_waiting_calls_denials_and_steering():
    events = [
        ToolEvent("c1", TextDelta(0, "Inner")),
        ToolEnd("c1", "ask", 1.5, "Broke."),
        ToolWaiting(ToolCall("c2", "pay", {}, "{}"), "approval"),
        ContentEnd(0, ToolResult("c3", "Denied.", "pay", is_error=True, denied=True)),
        UserInput(Message.user("Shorter")),
    ]
    assert table(reactivex.from_iterable(events), "label", "name", "text", "status", "reason", "error") == [
        ("c1", None, "Inner", None, None, None),
        (None, "ask", None, None, None, "Broke."),
        (None, "pay", "{}", "waiting", "approval", None),
        (None, "pay", "Denied.", "denied", None, None),
        (None, "user", "Shorter", None, None, None),
    ]
