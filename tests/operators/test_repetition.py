import json
from itertools import chain, repeat
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rxllm import Rates, Reasoning, pipelines, sources
from rxllm import operators as ops
from rxllm.text.cycles import CycleFinder
from tests.operators.text_streams import saying
from tests.support import bodies, shared
from tests.support.streams import collect, decoding, model_answering, of_type, result, split

PARAGRAPH = "".join(f"This is thought number {number}. " for number in range(25)) + "\n\n"


@pytest.mark.parametrize("cycle", ["!", "0", " ", "\n", "\n\t ", "\\n", "the ", "好的", ". ", PARAGRAPH])
def test_a_cycle_is_caught_within_a_few_thousand_characters(cycle):
    model = model_answering(chain([bodies.words("Well: ")], repeat(bodies.words(cycle * 7))))
    end = result(sources.chat(model, "Hi").pipe(ops.stop_repetition()))
    assert (end.status, end.error.code, end.error.retryable) == ("failed", "repetition", True)
    assert len(end.message.text) < 4000


@pytest.mark.parametrize("item", [Reasoning("wait " * 900), sources.fake_call("f", a="\n" * 3000)])
def test_in_reasoning_and_in_arguments(item):
    end = result(sources.chat(sources.fake(item), "Hi").pipe(ops.stop_repetition()))
    assert end.error.code == "repetition"
    assert all(call.arguments is None for call in end.message.tool_calls)


@given(st.integers(5, 5000))
def test_the_cuts_do_not_matter(size):
    text = "Well: " + "and so on, " * 500
    assert result(saying(*split(text, size)).pipe(ops.stop_repetition())).message.text == text[:3072]


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"| {row} | same | same |\n" for row in range(3000)),
        json.dumps([[0.0] * 64] * 64),
        "0x00, " * 3000,
        json.dumps([None] * 3000, indent=2),
        Path(json.decoder.__file__).read_text("utf-8"),
    ],
    ids=["table", "matrix", "bytes", "nulls", "code"],
)
def test_regular_rows_are_no_cycle(text):
    assert CycleFinder().feed(text) is None


def test_even_data_cannot_go_on_for_ever():
    assert 65_536 <= CycleFinder().feed("0, " * 100_000) < 67_000


@pytest.mark.parametrize("path", shared.files("corpus/[!ej]*/*.json"))
def test_it_never_fires_on_the_corpus(path):
    case, body = shared.load(path)
    error = result(decoding(body, case["wire"]).pipe(ops.stop_repetition())).error
    assert not error or error.code != "repetition"


def test_a_retry_in_a_loop_asks_again_and_both_requests_are_costed():
    model = sources.fake("and so on " * 2000, "Noon.", rates=Rates(input=1, output=1))
    each_step = [ops.stop_repetition(), ops.retry(delay=0)]
    events = collect(pipelines.loop(model, "Hi", each_step=each_step).pipe(ops.accumulate_cost()))
    first, second = of_type(events, "step.end")
    assert (first.retrying, first.cost.estimated, events[-1].transcript[-1].text) == (True, True, "Noon.")
    assert second.total_cost.total == first.cost.total + second.cost.total > second.cost.total
