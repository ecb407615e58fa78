"""Streams for the tests of the text operators."""

from itertools import pairwise

import reactivex as rx
from hypothesis import strategies as st
from reactivex.subject import Subject
from reactivex.testing import TestScheduler

from rxllm import operators as ops
from rxllm.protocol.events import ContentStart, StepStart
from rxllm.protocol.fragments import End, Piece
from tests.support import bodies
from tests.support.streams import collect, decoding, of_type


def saying(*deltas):
    return decoding(bodies.answer(*deltas))


def assembled(*fragments, end=None):
    """The events of one step. A string is a piece of text."""
    pieces = [Piece("text", each) if isinstance(each, str) else each for each in fragments]
    return collect(rx.of(*pieces, end or End()).pipe(ops.assemble()))


def through(operator, events):
    return collect(rx.from_iterable(events).pipe(operator))


def deltas_of(events, type="text.delta"):
    return [event.delta for event in of_type(events, type)]


def shown_after_each(operator, *deltas):
    """The text that each delta lets out."""
    source, seen, shown = Subject(), [], []
    source.pipe(operator).subscribe(seen.append)
    source.on_next(StepStart())
    source.on_next(ContentStart(0, "text"))
    for delta in of_type(assembled(*deltas), "text.delta"):
        seen.clear()
        source.on_next(delta)
        shown.append("".join(deltas_of(seen)))
    return shown


def timed(events, times, *operators):
    """Plays the events at these virtual times. Gives the time and the text or type of each that comes out."""
    clock, source, seen = TestScheduler(), Subject(), []
    source.pipe(*operators, ops.check_protocol()).subscribe(
        lambda event: seen.append((clock.clock, getattr(event, "delta", event.type))), scheduler=clock
    )
    for time, event in zip(times, events, strict=True):
        clock.schedule_absolute(float(time), lambda *_, event=event: source.on_next(event))
    clock.schedule_absolute(float(times[-1]), lambda *_: source.on_completed())
    clock.advance_to(1000.0)
    return seen


@st.composite
def cut_texts(draw, *tokens):
    """Deltas that join to some of the tokens, cut anywhere."""
    text = "".join(draw(st.lists(st.sampled_from(tokens), min_size=1, max_size=12)))
    cuts = sorted(draw(st.sets(st.integers(0, len(text)))) | {0, len(text)})
    return [text[start:end] for start, end in pairwise(cuts)]
