"""The display in virtual time, with a list for a cell. test_display_kernel.py uses a real kernel."""

import asyncio
import sys
import threading
from decimal import Decimal

import pytest
import reactivex
from reactivex.testing import TestScheduler

from rxllm import (
    ContentEnd,
    ContentStart,
    Cost,
    ErrorInfo,
    Labelled,
    LoopEnd,
    MemoryStore,
    Message,
    MisuseError,
    Reasoning,
    ReasoningDelta,
    Session,
    StepEnd,
    StepStart,
    StreamError,
    Text,
    TextDelta,
    Timings,
    ToolCall,
    ToolCallDelta,
    ToolEnd,
    ToolProgress,
    ToolResult,
    ToolStart,
    Usage,
    UserInput,
    pipelines,
    sources,
    tool,
)
from rxllm.protocol.events import whole_part
from rxllm.sinks.display import display, last_displayed
from tests.sinks.cells import Cell
from tests.sinks.pages import Page

START, BUSY = StepStart("p/m"), ErrorInfo("overloaded", "Busy.")


@pytest.fixture
def frames(monkeypatch):
    return Cell(monkeypatch).frames


class Screen:
    def __init__(self, frames):
        self.frames, self.events, self.time = frames, reactivex.Subject(), TestScheduler()
        self.subscription = self.events.pipe(display()).subscribe(scheduler=self.time)

    def after(self, *events):
        for event in events:
            self.events.on_next(event)
        self.time.advance_by(1.0)
        return Page(self.frames[-1])


def step(text, start=START, status="completed", **fields):
    end = StepEnd(status, Message.assistant(text), purpose=start.purpose, **fields)
    return [start, ContentStart(0, "text"), TextDelta(0, text), ContentEnd(0, Text(text)), end]


def shown(frames, *events):
    value = reactivex.of(*events).pipe(display()).run()
    return value, Page(frames[-1]).lines


def test_a_source_is_not_shown_until_it_runs(frames):
    stream = sources.chat(sources.fake("**Hello** there."), "Hi").pipe(display())
    assert frames == []
    assert stream.run().text == "**Hello** there."
    assert Page(frames[0]).lines == ["waiting for the model"]
    assert Page(frames[-1]).lines[0] == "Hello there."


def test_reasoning_is_open_while_it_arrives_and_then_folds(frames):
    screen = Screen(frames)
    page = screen.after(START, ContentStart(0, "reasoning"), ReasoningDelta(0, "Let me"))
    assert (page.lines, "details open" in page.tags) == (["Thinking…", "Let me", "streaming · p/m"], True)
    page = screen.after(ReasoningDelta(0, " see."), ContentEnd(0, Reasoning("Let me see.")))
    assert (page.lines[:2], "details" in page.tags) == (["Reasoning · 3 words", "Let me see."], True)


def test_a_card_goes_from_pending_to_running_to_its_result(frames):
    screen, call = Screen(frames), ToolCall("a", "weather", {"city": "Oslo"})
    opening = START, ContentStart(0, "tool-call", "a", "weather"), ToolCallDelta(0, "a", '{"city": "Os')
    assert screen.after(*opening).lines[:-1] == ["weather", "city: Os", "pending"]
    running = ContentEnd(0, call), StepEnd("completed", Message.assistant(call)), ToolStart("a")
    assert screen.after(*running).lines == ["weather", "city: Oslo", "running", "running tools · p/m"]
    assert screen.after(ToolProgress("a", "50%")).lines[:-1] == ["weather", "city: Oslo", "running", "50%"]
    result = whole_part(0, ToolResult("a", "Snow"))
    assert screen.after(*result).lines[:-1] == ["weather", "city: Oslo", "done", "→ Snow"]
    again = START, *whole_part(0, call), StepEnd("completed", Message.assistant(call)), ToolStart("a")
    screen.after(*again)
    screen.subscription.dispose()
    assert screen.after().lines[:7] == [
        "weather",
        "city: Oslo",
        "done",
        "→ Snow",
        "weather",
        "city: Oslo",
        "outcome unknown",
    ]


def test_the_last_line_sums_the_steps(frames):
    last = {"timings": Timings(0, 1, 0, 42), "total_cost": Cost(total=Decimal("0.0125"))}
    _, lines = shown(frames, *step("A", usage=Usage(900, 5)), *step("B", usage=Usage(1000, 6), **last))
    assert lines == ["A", "B", "p/m · 2 steps · 1,900 tokens in · 11 tokens out · 42 tokens/s · $0.012500"]


def test_the_output_of_a_retried_step_is_withdrawn(frames):
    message, lines = shown(frames, *step("Wro", status="failed", error=BUSY, retrying=True), *step("Right"))
    assert message.text == "Right"
    assert lines[:-1] == ["Trying again overloaded: Busy.", "Withdrawn output", "Wro", "Right"]


def test_compaction_is_a_notice_and_not_the_answer(frames):
    summary = Reasoning("In short")
    compaction = (
        StepStart("p/small", purpose="compaction"),
        *whole_part(0, summary),
        StepEnd("completed", Message.assistant(summary), purpose="compaction"),
    )
    message, lines = shown(frames, *step("Long"), *compaction, LoopEnd("budget", "Spent $1."))
    assert message.text == "Long"
    assert lines == [
        *("Long", "The conversation was compacted", "Summary", "In short"),
        *("The loop stopped: budget Spent $1.", "p/m · 2 steps"),
    ]


def test_a_failed_compaction_says_so(frames):
    with pytest.raises(StreamError):
        shown(frames, *step("In", StepStart(purpose="compaction"), "failed", error=BUSY))
    assert Page(frames[-1]).lines == ["The conversation was not compacted", "overloaded Busy.", "failed"]


def test_a_real_loop(frames):
    def add(a: int, b: int) -> int:
        return a + b

    model = sources.fake(sources.fake_call("add", a=1, b=2), "It is 3.")
    assert pipelines.loop(model, "Add.", tools=[add]).pipe(display()).run().text == "It is 3."
    assert Page(frames[-1]).lines[:-1] == ["add", "a: 1", "b: 2", "done", "→ 3", "It is 3."]


def test_a_failure_is_shown_and_raised(frames):
    with pytest.raises(StreamError, match="overloaded") as raised:
        shown(frames, *step("Half", status="failed", error=BUSY))
    assert raised.value.partial.text == last_displayed().text == "Half"
    assert Page(frames[-1]).lines == ["Half", "overloaded Busy.", "p/m · failed"]


@pytest.mark.parametrize(("events", "text"), [([], ""), ([TextDelta(0, "Half")], "Half")])
def test_a_stream_with_no_end_is_truncated(frames, events, text):
    with pytest.raises(StreamError, match="truncated-stream") as raised:
        shown(frames, *events)
    assert raised.value.partial.text == text


def test_a_bug_upstream_keeps_what_had_arrived(frames):
    broken = reactivex.concat(reactivex.of(*step("Half")[:3]), reactivex.throw(KeyError("bug")))
    with pytest.raises(KeyError):
        broken.pipe(display()).run()
    assert Page(frames[-1]).lines == ["Half", "p/m · cancelled"]
    assert last_displayed().text == "Half"


def test_labelled_streams_are_columns_and_give_results(frames):
    left, right = step("Yes"), step("N", status="failed", error=BUSY)
    mixed = [
        item for a, b in zip(left, right, strict=True) for item in (Labelled("<a>", a), Labelled("b", b))
    ]
    results, lines = shown(frames, *mixed)
    assert results == {"<a>": left[-1], "b": right[-1]}
    assert lines == ["<a>", "Yes", "p/m", "b", "N", "overloaded Busy.", "p/m · failed"]


def test_a_column_names_its_model_once(frames):
    sources.compare(sources.chat(sources.fake("Yes"), "Hi")).pipe(display()).run()
    assert " ".join(Page(frames[-1]).lines).count("fake/scripted") == 1


@pytest.mark.parametrize("items", [["text"], [START, Labelled("a", START)], [Labelled("a", START), START]])
def test_other_things_are_refused(frames, items):
    with pytest.raises(MisuseError, match="shows events, all labelled or none"):
        shown(frames, *items)


def test_a_tool_that_has_ended_does_not_wait_for_its_result_to_say_so(frames):
    calls = [ToolCall(id, id, {}) for id in "abc"]
    page = Screen(frames).after(
        START,
        *(event for at, call in enumerate(calls) for event in whole_part(at, call)),
        *map(ToolStart, "abc"),
        *(ToolProgress("b", "50%"), ToolEnd("b", "b", 1), ToolEnd("c", "c", 1, "Broke.")),
    )
    assert page.lines[:-1] == ["a", "running", "b", "done", "c", "failed", "Broke."]


async def test_after_a_stop_each_card_says_what_became_of_its_tool(frames):
    release, napping = threading.Event(), asyncio.Event()

    def block():
        release.wait(10)

    async def nap():
        napping.set()
        await asyncio.Event().wait()

    @tool(sequential=True)
    def later(): ...

    model = sources.fake([sources.fake_call(name) for name in ("block", "nap", "later")])
    agent = pipelines.loop(model, "Go.", tools=[block, nap, later], grace=0)
    task = asyncio.ensure_future(agent.pipe(display()))
    await napping.wait()
    task.cancel()
    await asyncio.wait([task])
    release.set()
    lines = [line for line in Page(frames[-1]).lines if not line.startswith("→")]
    assert lines[:6] == ["block", "outcome unknown", "nap", "stopped", "later", "not run"]


def test_a_call_waits_and_its_denial_is_no_failure(frames):
    @tool(approval=True)
    def refund(order: int): ...

    model, session = sources.fake(sources.fake_call("refund", order=12), "No."), Session(MemoryStore(), "a")
    pipelines.loop(model, "Refund.", tools=[refund], session=session).pipe(display()).run()
    assert Page(frames[-1]).lines[:-1] == [
        *("refund", "order: 12", "waits for approval"),
        "Waiting for a decision on refund (scripted-0-0). Run the loop again with decisions=.",
    ]
    earlier = len(Page(frames[-1]).lines)
    pipelines.loop(model, tools=[refund], session=session, decisions={"scripted-0-0": False}).pipe(
        display()
    ).run()
    *lines, footer = Page(frames[-1]).lines[earlier:]
    assert lines == ["refund", "order: 12", "denied", "→ The call was denied.", "No."]
    assert "steps" not in footer  # resuming made no request


def test_a_sub_agent_is_under_its_card_and_in_the_totals(frames):
    def ask():
        return pipelines.loop(sources.fake(["At *noon*.", Usage(1, 1)], id="small"), "Tide?")

    model = sources.fake([sources.fake_call("ask"), Usage(10, 1)], ["Sail.", Usage(10, 1)])
    pipelines.loop(model, "When?", tools=[ask]).pipe(display()).run()
    lines = Page(frames[-1]).lines
    assert lines[:5] == ["ask", "done", "→ At *noon*.", "Sub-agent ask", "At noon."]
    assert lines[5].startswith("fake/small · 1 token in · 1 token out")
    assert lines[7].startswith("fake/scripted · 2 steps · 21 tokens in · 3 tokens out")


def test_steering_is_shown_where_it_came(frames):
    end = LoopEnd("stop", undelivered=(Message.user("Late"),))
    _, lines = shown(frames, *step("A"), UserInput(Message.user("*Shorter*")), *step("B"), end)
    assert lines[:-1] == ["A", "Added while running", "*Shorter*", "B", "Too late to be sent Late"]


@pytest.mark.parametrize(("reason", "why"), [("length", "limit on output"), ("content-filter", "filter")])
def test_a_cut_answer_gets_one_notice(frames, reason, why):
    _, (_, notice, _) = shown(frames, *step("Half", status="incomplete", reason=reason), LoopEnd(reason))
    assert notice.startswith("The answer was cut short")
    assert why in notice


def test_a_retry_says_how_long_it_waits(frames):
    page = Screen(frames).after(
        START, step("", status="failed", error=BUSY, retrying=True, retry_in=7.96)[-1]
    )
    assert (page.lines[0], page.lines[-1]) == (
        "Trying again in 8 s overloaded: Busy.",
        "waiting to try again · p/m",
    )


def test_a_notebook_without_the_extra_is_told_before_any_request(frames, monkeypatch):
    monkeypatch.setitem(sys.modules, "markdown_it", None)
    asked = []
    with pytest.raises(ImportError, match='needs the "notebook" extra'):
        sources.chat(sources.fake(asked.append), "Hi").pipe(display()).run()
    assert asked == []


def test_with_no_notebook_it_prints(capsys):
    assert reactivex.of(*step("Hello")).pipe(display()).run().text == "Hello"
    assert capsys.readouterr().out == "Hello\n"


def test_with_no_notebook_labelled_streams_print_in_turn(capsys):
    left, right = step("Yes"), step("N", status="failed", error=BUSY)
    mixed = [item for a, b in zip(left, right, strict=True) for item in (Labelled("a", a), Labelled("b", b))]
    assert list(reactivex.of(*mixed).pipe(display()).run()) == ["a", "b"]
    assert capsys.readouterr().out == "== a ==\nYes\n\n== b ==\nN\n[overloaded: Busy.]\n\n"
