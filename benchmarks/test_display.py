"""The notebook display, in virtual time: a frame for every 60 characters, as from a fast model."""

from types import SimpleNamespace

import IPython
import pytest
import reactivex
from reactivex.testing import TestScheduler

from rxllm import StepStart, TextDelta, sinks
from rxllm.render.notebook import cell

PARAGRAPH = "A **generator** makes its $n^2$ items one at a time. " * 6 + "\n\n"


@pytest.mark.parametrize("paragraphs", [100, 1000])
def test_a_long_answer(measure, note, monkeypatch, paragraphs):
    text, sent = PARAGRAPH * paragraphs, []
    deltas = [TextDelta(0, text[at : at + 60]) for at in range(0, len(text), 60)]
    shell = SimpleNamespace(kernel=object(), execution_count=0)

    def send(bundle, **_):
        sent.append(len(bundle["text/html"]))
        return SimpleNamespace(update=send)

    monkeypatch.setattr(IPython, "get_ipython", lambda: shell)
    monkeypatch.setattr(cell, "display", send)
    monkeypatch.setattr(cell.CellOutput, "stands_for", lambda self, value: None)

    def show():
        shell.execution_count += 1
        sent.clear()
        events, time = reactivex.Subject(), TestScheduler()
        with events.pipe(sinks.display()).subscribe(scheduler=time):
            for event in (StepStart(), *deltas):
                events.on_next(event)
                time.advance_by(0.1)
        return sinks.last_displayed().text

    measure("a displayed answer", f"{len(text):,} characters", show, text, len(deltas))
    note(f"a displayed answer of {len(text):,} characters: {sum(sent) / len(text):.0f} sent for each")
