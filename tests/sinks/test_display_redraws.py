"""Which of a cell's outputs are sent again as a stream goes on. Sending one shuts its folds."""

import re
from collections import Counter

import pytest
import reactivex
from reactivex.testing import TestScheduler

from rxllm import ContentEnd, Image, Labelled, Reasoning, StepStart, TextDelta, ToolCall, ToolProgress, sinks
from tests.sinks.cells import Cell
from tests.sinks.pages import Page
from tests.web.support import step

IMAGE = ContentEnd(9, Image(bytes(1_700_000), "image/png"))


@pytest.fixture
def cell(monkeypatch):
    return Cell(monkeypatch)


class Showing:
    def __init__(self):
        self.events, self.time = reactivex.Subject(), TestScheduler()
        self.close = self.events.pipe(sinks.display()).subscribe(scheduler=self.time).dispose

    def tick(self, *events):
        for event in events:
            self.events.on_next(event)
        self.time.advance_by(0.101)


def paragraphs(showing, count):
    for number in range(count):
        showing.tick(TextDelta(0, f"Paragraph {number}"))
        showing.tick(TextDelta(0, " goes on" * 30 + ".\n\n"))


def test_a_burst_is_one_frame_and_silence_is_none(cell):
    showing = Showing()
    showing.tick(StepStart(), *[TextDelta(0, "a ")] * 1000)
    showing.tick()
    assert [at for at, _ in cell.sent] == [0, 0, 1]


def test_what_is_finished_is_never_sent_again_not_even_at_the_end(cell):
    showing, events = Showing(), step(Reasoning("Hm."), "First.\n\nSecond.\n\nThird.")
    showing.tick(*events[:7], TextDelta(1, "rst.\n\nSec"))
    cell.sent.clear()
    for event in (TextDelta(1, "ond.\n\n"), TextDelta(1, "Third."), *events[-2:]):
        showing.tick(event)
    showing.events.on_completed()
    assert {at for at, _ in cell.sent} == {2, 3, 4}
    assert [Page(html).lines[0] for html in cell.outputs] == [
        "Reasoning · 1 word",
        "First.",
        "Second.",
        "Third.",
        "test/model",
    ]


def test_one_card_changes_without_the_next(cell):
    showing = Showing()
    showing.tick(*step(ToolCall("a", "a", {}), ToolCall("b", "b", {})), ToolProgress("a", 1))
    cell.sent.clear()
    showing.tick(ToolProgress("a", 2))
    assert [at for at, _ in cell.sent] == [0]


def test_a_large_image_is_sent_once_and_holds_up_nothing(cell):
    showing = Showing()
    showing.tick(IMAGE)
    showing.tick(TextDelta(0, "Next"))
    assert "Next" in cell.frames[-1]
    showing.close()
    assert sum("<img" in html for _, html in cell.sent) == 1


def test_in_columns_a_large_image_waits_for_the_end(cell):
    showing = Showing()
    showing.tick(Labelled("a", IMAGE))
    showing.tick(Labelled("b", TextDelta(0, "Next")))
    assert {"Next", "[an image, shown when the stream ends]"} <= set(Page(cell.frames[-1]).lines)
    showing.close()
    assert "img" in Page(cell.frames[-1]).tags


def test_a_long_answer_is_whole_and_in_fewer_outputs_than_jupyterlab_shows(cell):
    showing = Showing()
    paragraphs(showing, 400)
    showing.close()
    assert [line.split()[1] for line in Page(cell.frames[-1]).lines[:400]] == list(map(str, range(400)))
    assert len(cell.outputs) <= 36


@pytest.mark.parametrize("formulas", [0, 6])
def test_a_paragraph_of_a_long_answer_is_sent_only_a_few_times(cell, formulas):
    showing = Showing()
    for number in range(400):
        showing.tick(TextDelta(0, f"Paragraph {number} " + "has $n^2$ items " * formulas + "\n\n"))
    showing.close()
    times = Counter(number for _, html in cell.sent for number in re.findall(r"Paragraph (\d+)", html))
    assert (len(times), max(times.values())) == (400, 3)


def test_the_displays_of_a_cell_share_its_outputs(cell):
    for _ in range(16):
        paragraphs(showing := Showing(), 10)
        showing.close()
    assert len(cell.outputs) < 50
    assert cell.frames[-1].count("Paragraph") == 160


def test_two_displays_at_once_do_not_mix(cell):
    first, second = Showing(), Showing()
    for _ in range(3):
        first.tick(TextDelta(0, "A\n\n"))
        second.tick(TextDelta(0, "B\n\n"))
    assert [line for line in Page(cell.frames[-1]).lines if len(line) == 1] == list("AAABBB")


def test_no_output_is_added_once_another_cell_runs(cell):
    showing = Showing()
    cell.shell.execution_count += 1
    paragraphs(showing, 3)
    assert (len(cell.outputs), cell.outputs[0].count("Paragraph")) == (1, 3)
