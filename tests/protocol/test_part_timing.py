import pytest
import reactivex as rx
from msgspec.structs import replace

from rxllm import (
    ContentEnd,
    Message,
    PartTiming,
    Reasoning,
    Text,
    ToolCall,
    ToolSpec,
    Transcript,
    pipelines,
    sources,
)
from rxllm import operators as ops
from rxllm.protocol.events import ContentStart, StepStart
from rxllm.protocol.step_tracker import StepTracker
from rxllm.protocol.tokens import fingerprint
from tests.support.bodies import DONE, call, chunk, sse
from tests.support.streams import collect, model_answering, of_type

_CLOCK_READERS = (
    *("parsing.builder", "parsing.open_text", "protocol.step_tracker", "operators.rewriting"),
    *("wires.openai_responses.items", "wires.anthropic.response"),
)


@pytest.fixture
def clock(monkeypatch):
    now = [0]
    for module in _CLOCK_READERS:
        monkeypatch.setattr(f"rxllm.{module}.time", lambda: now[0])
    return now


@pytest.fixture
def spans(clock):
    def of(reads, *operators, wire="openai-chat"):
        """When each part began and ended, if each of `reads` arrives at the time that is its key."""

        def arriving():
            for clock[0], read in reads.items():
                yield read

        events = collect(rx.from_iterable(arriving()).pipe(pipelines.decode(wire), *operators))
        saved = Transcript.from_json(Transcript((events[-1].message,)).to_json())[0]
        ended = sorted(of_type(events, "content.end"), key=lambda event: event.index)
        assert [event.content.timing for event in ended] == [part.timing for part in saved.content]
        return [(part.type, part.timing.began, part.timing.ended) for part in saved.content]

    return of


ANSWER = {
    1: chunk(reasoning_content="A secret"),
    5: chunk(content="No secret."),
    7: call(0, "a", "tide", '{"port":'),
    9: call(0, arguments='"secret"}') + chunk("tool_calls") + DONE,
}


@pytest.mark.parametrize(
    "operators",
    [
        [],
        [ops.redact("secret")],
        [ops.smooth()],
        [ops.coalesce()],
        [ops.split_think_tags()],
        [ops.stop_at("?")],
    ],
)
def test_each_part_says_when_it_began_and_ended(spans, operators):
    assert spans(ANSWER, *operators) == [("reasoning", 1, 5), ("text", 5, 7), ("tool-call", 7, 9)]


def test_parts_that_are_split_out_have_times_of_their_own(spans):
    reads = {1: chunk(content="<think>"), 2: chunk(content="Hm."), 5: chunk(content="</think>Noon."), 6: DONE}
    assert spans(reads, ops.split_think_tags()) == [("reasoning", 2, 5), ("text", 5, 6)]


def test_a_call_that_was_written_as_text(spans):
    written = '<tool_call>{"name": "tide", "arguments": {}}</tool_call>'
    reads = {1: chunk(content="Looking."), 3: chunk(content=written), 4: chunk(content="Done."), 6: DONE}
    parsing = ops.parse_tool_calls(tools=[ToolSpec("tide", "", {"type": "object"})])
    assert spans(reads, parsing) == [("text", 1, 3), ("tool-call", 3, 3), ("text", 4, 6)]


def test_a_continued_text_spans_all_its_requests(clock):
    def reads():
        for clock[0], read in {1: chunk(content="High"), 2: chunk("length") + DONE}.items():
            yield read
        for clock[0], read in {5: chunk(content=" tide."), 7: chunk("stop") + DONE}.items():
            yield read

    end = collect(sources.chat(model_answering(reads()), "Tide?").pipe(ops.continue_on_length()))[-1]
    assert [part.timing for part in end.message.content] == [PartTiming(1, 7)]


def test_a_part_that_is_cut_off_ends_there(spans):
    assert spans({1: chunk(content="At"), 4: b": ping\n\n"}) == [("text", 1, 4)]
    assert spans({1: chunk(content="At"), 4: chunk(content=" noon.")}, ops.stop_at("no")) == [("text", 1, 4)]


def test_hidden_reasoning_and_a_servers_tool_count_from_their_announcement(spans):
    def item(change, index, type):
        return sse(
            {
                "type": f"response.output_item.{change}",
                "output_index": index,
                "item": {"type": type, "id": type},
            }
        )

    reads = {
        1: item("added", 0, "reasoning"),
        5: item("done", 0, "reasoning") + item("added", 1, "web_search_call"),
        8: item("done", 1, "web_search_call"),
    }
    assert spans(reads, wire="openai-responses") == [("reasoning", 1, 5), ("provider", 5, 8)]
    block = {"type": "content_block_start", "index": 0, "content_block": {"type": "server_tool_use"}}
    reads = {1: sse(block), 3: sse({"type": "content_block_stop", "index": 0})}
    assert spans(reads, wire="anthropic") == [("provider", 1, 3)]


def test_the_summaries_of_one_item_share_out_its_time(spans):
    item = {"output_index": 0, "item": {"type": "reasoning", "id": "r"}}
    delta = {"type": "response.reasoning_summary_text.delta", "output_index": 0, "delta": "Hm."}
    reads = {
        1: sse({"type": "response.output_item.added", **item}),
        3: sse(delta | {"summary_index": 0}),
        4: sse(delta | {"summary_index": 1}),
        9: sse({"type": "response.output_item.done", **item}),
    }
    assert spans(reads, wire="openai-responses") == [("reasoning", 1, 4), ("reasoning", 4, 9)]


@pytest.mark.parametrize(("is_live", "timing"), [(True, PartTiming(2, 6)), (False, None)])
def test_an_ending_that_the_tracker_makes(clock, is_live, timing):
    tracker = StepTracker(is_live=is_live)
    tracker.feed(StepStart())
    clock[0] = 2
    tracker.feed(ContentStart(0, "reasoning"))
    clock[0] = 6
    assert tracker.close("cancelled").message.content[0].timing == timing


@pytest.mark.parametrize("part", [Text("a"), Reasoning("a"), ToolCall("1", "tide", None)])
def test_timing_is_no_part_of_what_a_part_is(part):
    timed = replace(part, timing=PartTiming(1, 2))
    assert (hash(timed), repr(timed), timed != part) == (hash(part), repr(part), False)
    assert ContentEnd(0, timed) == ContentEnd(0, part)
    assert fingerprint([Message.assistant(timed)]) == fingerprint([Message.assistant(part)])
    assert timed != Text("b")


def test_parts_of_two_types_differ():
    assert Text("a") != Reasoning("a")
