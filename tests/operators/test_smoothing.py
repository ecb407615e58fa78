from itertools import accumulate

import pytest
import reactivex as rx
from hypothesis import given
from hypothesis import strategies as st
from reactivex import operators as stock
from reactivex.subject import Subject
from reactivex.testing import TestScheduler

from rxllm import MisuseError, sinks
from rxllm import operators as ops
from rxllm.operators.smoothing import coalesce, smooth
from rxllm.protocol.errors import TRUNCATED
from rxllm.protocol.events import ContentStart, StepStart, TextDelta
from rxllm.protocol.fragments import End, Piece
from rxllm.runtime.flow import Flow
from tests.operators.text_streams import assembled, cut_texts, deltas_of, saying, through, timed
from tests.support.streams import collect


@pytest.mark.parametrize(
    ("by", "units"),
    [
        ("word", ["Hello ", "big\n", "\nworld."]),
        ("word", ["你", "好", "。", "ok ", "ส", "안녕 ", "x"]),
        ("word", ["x" * 64, "xx"]),
        ("sentence", ["Pi is 3.14. ", '"Is it?" ', "# Yes\n", "\n好的。", "End"]),
        ("sentence", ["x " * 200, "x"]),
    ],
)
def test_units(by, units):
    text = "".join(units)
    assert deltas_of(collect(saying(text).pipe(smooth(by)))) == units
    assert deltas_of(collect(saying(*text).pipe(smooth(by)))) == units


@given(cut_texts("a", " ", ". ", "\n", '"', "好", "。", "x" * 40))
def test_the_cuts_do_not_matter(deltas):
    for operator in (smooth(), smooth("sentence")):
        events, whole = through(operator, assembled(*deltas)), through(operator, assembled("".join(deltas)))
        assert events[:-1] == whole[:-1]


@pytest.mark.parametrize("operator", [smooth(), smooth(delay=0.001), coalesce(60)])
@pytest.mark.parametrize("end", [End(), End(TRUNCATED), End(cancelled="cancelled")])
def test_nothing_is_lost_at_any_ending(operator, end):
    events = assembled(Piece("reasoning", "a"), Piece("reasoning", " b"), "c", " d", end=end)
    assert through(operator, events)[-1] == events[-1]


@pytest.mark.parametrize("operator", [smooth(), smooth(delay=0.001), coalesce(60)])
def test_held_text_comes_out_of_a_stream_that_is_cut_or_raises(operator):
    cut = saying("a", " b", " c").pipe(stock.take(4))
    assert cut.pipe(operator, sinks.result()).run().message.text == "a b"
    seen = []
    with pytest.raises(KeyError):
        rx.concat(cut, rx.throw(KeyError())).pipe(
            operator, stock.do_action(seen.append), sinks.result()
        ).run()
    assert "".join(deltas_of(seen)) == "a b"


def test_pacing():
    assert timed(assembled("a b c ", "d"), [0, 0, 0, 50, 50, 50], smooth(delay=10))[2:] == [
        (0, "a "),
        (10, "b "),
        (20, "c "),
        (50, "d"),
        (50, "content.end"),
        (50, "step.end"),
    ]


def test_a_burst_is_spread_evenly_over_the_lag():
    seen = timed(assembled("a " * 11), [0] * 5, smooth(delay=5, max_lag=10))
    assert [time for time, delta in seen if delta == "a "] == pytest.approx(list(range(11)))


@given(
    st.lists(st.tuples(st.integers(0, 12), st.integers(1, 40)), min_size=1, max_size=6),
    st.sampled_from([0, 2]),
)
def test_no_delta_is_further_behind_than_the_lag(bursts, delay):
    times = list(accumulate(wait for wait, _ in bursts))
    events = assembled(*("a " * words for _, words in bursts))
    seen = timed(events, [0, 0, *times, times[-1], times[-1]], smooth(delay=delay, max_lag=10))
    arrivals = [time for time, (_, words) in zip(times, bursts, strict=True) for _ in range(words)]
    given_at = [time for time, delta in seen if delta == "a "]
    assert all(0 <= left - came <= 10.001 for came, left in zip(arrivals, given_at, strict=True))


def test_pacing_pauses_a_source_that_runs_ahead():
    clock, source = TestScheduler(), Subject()
    flow = Flow.of(clock)
    source.pipe(smooth(delay=1)).subscribe(scheduler=flow)
    for event in (StepStart(), ContentStart(0, "text"), TextDelta(0, "a " * 1000)):
        source.on_next(event)
    assert not flow.is_paused
    source.on_next(TextDelta(0, "a " * 100))
    assert flow.is_paused
    clock.advance_to(2000.0)
    assert not flow.is_paused


def test_a_cancellation_does_not_wait_for_the_backlog():
    signal = Subject()
    words = saying("word " * 20_000).pipe(smooth(delay=0.01), ops.cancel_on(signal))
    events = collect(
        words.pipe(stock.do_action(lambda event: event.type == "text.delta" and signal.on_next(0)))
    )
    assert events[-1].message.text == "word " * 20_000


def test_coalesce():
    times = [0, 0, 1, 2, 3, 12, 40, 41, 42, 42]
    assert timed(assembled(*"abcdef"), times, coalesce(10))[2:] == [
        (1, "a"),
        (11, "bc"),
        (21, "d"),
        (40, "e"),
        (42, "f"),
        (42, "content.end"),
        (42, "step.end"),
    ]


def test_coalesce_keeps_interleaved_parts_apart():
    pieces = [Piece(kind, text, kind) for text in "abc" for kind in ("reasoning", "text")]
    events = through(coalesce(60), assembled(*pieces))
    assert (deltas_of(events, "reasoning.delta"), deltas_of(events)) == (["a", "bc"], ["abc"])


def test_misuse():
    with pytest.raises(MisuseError, match="Did you mean 'word'"):
        smooth("words")
    with pytest.raises(MisuseError, match="from 0 up, not -1"):
        smooth(delay=-1)
    with pytest.raises(MisuseError, match="above 0"):
        coalesce(0)
    with pytest.raises(MisuseError, match="before operators that drop events"):
        collect(saying("a").pipe(stock.filter(lambda event: event.type == "text.delta"), smooth()))
