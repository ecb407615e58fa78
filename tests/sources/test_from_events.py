import threading

import pytest
import reactivex
from hypothesis import given
from hypothesis import strategies as st

from rxllm import ErrorInfo, Image, Reasoning, ToolResult, ToolStart, event_to_json
from rxllm import operators as ops
from rxllm.sources.from_events import from_events
from tests.support import bodies
from tests.support.streams import collect, on, result, split
from tests.web.support import call, results, step

EVENTS = [
    *step("Bad", error=ErrorInfo("overloaded", "Busy"), retrying=True),
    *step(
        Reasoning("Hmm"), "Größe", Image(b"png", "image/png"), call("c1", city="Oslo"), reason="tool-calls"
    ),
    ToolStart("c1"),
    *results(ToolResult("c1", "Rain", "weather")),
    *step("Wet."),
]
DONE = b"event: done\ndata: [DONE]\n\n"


def body_of(events):
    return b"".join(b"data: %b\n\n: heartbeat\n\n" % event_to_json(event).encode() for event in events)


@given(st.integers(1, 500))
def test_events_come_back_however_the_reads_fall(size):
    assert collect(from_events(split(body_of(EVENTS) + DONE, size))) == EVENTS


@pytest.mark.parametrize("count", range(len(EVENTS) + 1))
@pytest.mark.parametrize("tail", [b"", b'data: {"type":"text.del'])
def test_a_cut_anywhere_closes_the_parts_and_fails_a_step(count, tail):
    events = collect(from_events(body_of(EVENTS[:count]) + tail))
    assert events[-1].error.kind == "truncated-stream"
    kept = count - (count > 0 and getattr(EVENTS[count - 1], "content_type", "") in ("image", "tool-result"))
    assert events[:kept] == EVENTS[:kept]


def test_the_terminal_event_counts_without_its_blank_line():
    assert collect(from_events(body_of(EVENTS) + DONE[:-1])) == EVENTS


def test_a_network_error_keeps_what_had_arrived():
    def chunks():
        yield body_of(step("Hello")[:3])
        raise ConnectionResetError

    end = result(from_events(chunks()))
    assert (end.error.kind, end.message.text) == ("network", "He")


@pytest.mark.parametrize("body", [bodies.answer("Hi"), b"<html>Sign in</html>", b'data: {"type":"new"}\n\n'])
def test_another_format_is_named_as_such(body):
    error = result(from_events(body)).error
    assert (error.kind, error.message[:36]) == ("invalid-response", "This is not a stream of rxllm events")


def test_it_can_be_cancelled():
    stop = threading.Event()
    body = reactivex.concat(reactivex.of(body_of(step("Hello")[:3])), reactivex.never())
    end = result(from_events(body).pipe(on("text.delta", lambda _: stop.set()), ops.cancel_on(stop)))
    assert (end.status, end.message.text) == ("cancelled", "He")
