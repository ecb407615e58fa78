"""`cancel_on`, `take_until_compaction` and `timeout`, over our own sources and over anybody's."""

import asyncio
import threading

import pytest
import reactivex
from reactivex.subject import Subject
from reactivex.testing import ReactiveTest, TestScheduler

from rxllm import (
    ContentStart,
    ErrorInfo,
    MisuseError,
    StepStart,
    TextDelta,
    Usage,
    pipelines,
    sources,
)
from rxllm import operators as ops
from tests.support.bodies import answer, call, words
from tests.support.server import Answer
from tests.support.streams import acollect, collect, decoding, of_type, on, result


@pytest.fixture(params=["threading", "asyncio", "observable"])
def signal(request):
    if request.param == "observable":
        subject = Subject()
        return subject, lambda _=None: subject.on_next(None)
    event = threading.Event() if request.param == "threading" else asyncio.Event()
    return event, lambda _=None: event.set()


async def test_cancel_while_the_server_is_silent(server, signal):
    server.answer(Answer(words("a") + call(0, "c", "f", "{}"), then="stall"))
    fire_later = on("tool-call.delta", lambda _: asyncio.get_running_loop().call_soon(signal[1]))
    end = (await acollect(sources.chat(server.model(), "Hi").pipe(ops.cancel_on(signal[0]), fire_later)))[-1]
    assert (end.status, end.message.text, end.message.tool_calls[0].arguments) == ("cancelled", "a", None)
    assert await asyncio.to_thread(server.requests[0].hung_up.wait, 5)


@pytest.mark.parametrize("ours", [True, False])
def test_cancel_in_a_burst_lets_no_further_delta_through(signal, ours):
    source = decoding(answer("a", "b", "c"))
    source = source if ours else reactivex.from_iterable(collect(source))
    end = result(source.pipe(ops.cancel_on(signal[0]), on("text.delta", signal[1])))
    assert (end.status, end.message.text) == ("cancelled", "a")


def test_a_signal_that_is_already_set_sends_nothing(server):
    (cancel := threading.Event()).set()
    end = result(sources.chat(server.model(), "Hi").pipe(ops.cancel_on(cancel)))
    assert (end.status, end.sent, server.connections) == ("cancelled", False, 0)


def test_cancel_before_the_headers(server):
    cancel = threading.Event()
    server.answer(lambda _: cancel.set() or Answer(status=None, then="stall"))
    assert result(sources.chat(server.model(), "Hi").pipe(ops.cancel_on(cancel))).status == "cancelled"
    assert server.requests[0].hung_up.wait(5)


def test_a_subject_is_closed_at_once_with_no_loop():
    source, signal, events = Subject(), Subject(), []
    source.pipe(ops.cancel_on(signal), ops.check_protocol()).subscribe(events.append)
    for event in (StepStart(), ContentStart(0, "text"), TextDelta(0, "a")):
        source.on_next(event)
    signal.on_next(None)
    assert (events[-1].status, events[-1].message.text, source.observers) == ("cancelled", "a", [])


def steps(*totals, **model):
    scripted = sources.fake(*(["Hi", Usage(total - 1, 1)] for total in totals), **model)
    return reactivex.concat(*(sources.chat(scripted, "Hi") for _ in totals))


def marks(source, **options):
    return [
        end.needs_compaction
        for end in of_type(collect(source.pipe(ops.take_until_compaction(**options))), "step.end")
    ]


def test_compaction_ends_the_stream_at_the_first_full_step():
    assert marks(steps(899, 900, 950), context_window=1000, reserve=100) == [False, True]
    assert marks(steps(749, 750, 950, context_window=1000)) == [False, True]
    assert marks(reactivex.from_iterable(collect(steps(749, 750, 950))), context_window=1000) == [False, True]


def test_the_window_comes_from_the_catalog(server):
    server.answer(answer("a", tokens=(100_000, 5)), answer("b", tokens=(120_000, 5)))
    step = sources.chat(server.model(provider="openai", id="gpt-4o"), "Hi")
    assert marks(reactivex.concat(step, step, step)) == [False, True]
    assert len(server.requests) == 2


def test_with_an_unknown_window_only_an_overflow_counts():
    assert marks(steps(10**9)) == [False]
    assert marks(sources.chat(sources.fake(ErrorInfo("context-overflow", "Too long")), "Hi")) == [True]
    assert marks(sources.chat(sources.fake(ErrorInfo("auth", "No")), "Hi")) == [False]


def test_when_stops_in_mid_step():
    until_b = ops.take_until_compaction(when=lambda event: event == TextDelta(0, "b"))
    end = result(decoding(answer("a", "b", "c")).pipe(until_b))
    assert (end.status, end.message.text, end.needs_compaction) == ("cancelled", "ab", True)
    signal = Subject()
    end = result(
        decoding(answer("a", "b")).pipe(
            ops.take_until_compaction(when=signal), on("text.delta", signal.on_next)
        )
    )
    assert (end.message.text, end.needs_compaction) == ("a", True)


def test_a_reserve_must_leave_room():
    with pytest.raises(MisuseError, match="no room"):
        ops.take_until_compaction(context_window=100, reserve=100)


@pytest.mark.parametrize(
    ("limits", "at", "text", "why"),
    [
        ({"first_output": 5}, 205, "", "No output came within 5 s"),
        ({"first_output": 15, "silence": 30}, 260, "abc", "silent for 30 s"),
        ({"silence": 30, "total": 25}, 225, "ab", "25 s in total"),
    ],
)
def test_timeouts_in_virtual_time(limits, at, text, why):
    clock = TestScheduler()
    reads = clock.create_hot_observable(
        *(ReactiveTest.on_next(210 + 10 * n, words("abc"[n])) for n in range(3))
    )
    seen = clock.start(
        lambda: reads.pipe(pipelines.decode("openai-chat"), ops.timeout(**limits), ops.check_protocol())
    )
    last, completion = seen.messages[-2:]
    end = last.value.value
    assert (last.time, end.error.kind, end.message.text, completion.value.kind) == (at, "timeout", text, "C")
    assert why in end.error.message


def test_a_stop_is_heard_after_our_own_source_has_left():
    silent = reactivex.concat(reactivex.of(StepStart()), reactivex.never())
    failing = sources.chat(sources.fake(ErrorInfo("auth", "No")), "Hi")
    for source in (failing.pipe(ops.fallback(silent)), reactivex.concat(steps(5), silent)):
        assert result(source.pipe(ops.timeout(total=0.2))).error.kind == "timeout"
    assert (
        result(reactivex.concat(steps(5), reactivex.never()).pipe(ops.timeout(total=0.2))).status
        == "completed"
    )
