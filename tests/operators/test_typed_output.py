import dataclasses
import datetime
import enum
import json
from typing import Annotated, Literal, TypedDict

import msgspec
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rxllm import Budget, ErrorInfo, OutputError, Rates, StreamError, pipelines, sinks, sources
from rxllm import operators as ops
from rxllm.tools.misfit import MisfitWatch
from rxllm.tools.output import output_schema
from tests.support.bodies import answer
from tests.support.streams import collect, decoding, of_type, on, split


class Kind(enum.Enum):
    HIGH = "high"
    LOW = "low"


@dataclasses.dataclass
class Tide:
    kind: Kind
    day: datetime.date
    note: str = "none"


class Table(pydantic.BaseModel):
    port: str = pydantic.Field(alias="Port")
    tags: list[str] = []
    tides: list[Tide]


class Row(msgspec.Struct):
    metres: Annotated[float, msgspec.Meta(ge=0)]
    name: Annotated[str, msgspec.Meta(max_length=5)] = ""
    state: Literal["open", "shut"] = "open"
    sizes: Annotated[list[int], msgspec.Meta(max_length=2)] | None = None


class Note(TypedDict):
    text: str


TIDES = [{"kind": "high", "day": "2027-01-02", "note": "A spring tide"}, {"kind": "low", "day": "2027-01-03"}]
TABLE = json.dumps({"Port": "Orla Bay", "tags": ["north"], "tides": TIDES})


def saying(text, size=1, **options):
    return decoding(answer(*split(text, size), **options))


def test_values_are_typed_grow_and_never_change():
    values = list(saying(TABLE).pipe(ops.partial_output(Table)))
    assert {type(value) for value in values} == {Table}
    assert (values[0].port, values[0].tags, values[0].tides) == (None, [], None)
    assert "Orla B" in [value.port for value in values]
    firsts = [value.tides[0] for value in values if value.tides]
    assert {(tide.kind, tide.day) for tide in firsts} == {
        (None, None),
        (Kind.HIGH, None),
        (Kind.HIGH, datetime.date(2027, 1, 2)),
    }
    assert values[-1] == Table.model_validate_json(TABLE)


@given(st.integers(1, 40), st.sampled_from(["{}", "```json\n{}\n```", "<think>Hm.</think>Here: {}"]))
def test_the_result_is_the_same_however_the_deltas_fall(size, frame):
    assert saying(frame.format(TABLE), size).pipe(
        ops.partial_output(Table)
    ).run() == Table.model_validate_json(TABLE)
    for kind in (Tide, list[Tide]):
        tides = saying(frame.format(json.dumps(TIDES)), size).pipe(ops.elements(kind))
        assert list(tides) == Table.model_validate_json(TABLE).tides


@pytest.mark.parametrize(
    ("kind", "text", "last"),
    [
        (Note, '{"text": "ab"}', {"text": "ab"}),
        (Row, '{"metres": "1"}', Row(1)),
        ({"type": "array"}, "[1]", [1]),
        (int, "4", 4),
    ],
)
def test_other_kinds(kind, text, last):
    assert list(saying(text).pipe(ops.partial_output(kind)))[-1] == last


def test_the_copying_grows_no_faster_than_the_answer():
    values = saying(json.dumps(list(range(20_000))), 4).pipe(ops.partial_output(list[int]))
    assert sum(map(len, values)) < 100 * 129_000


@pytest.mark.parametrize("operator", [ops.partial_output(list[int]), ops.elements(list[int])])
def test_a_bad_ending_raises(operator):
    with pytest.raises(OutputError, match="length"):
        saying("[1, 2", finish="length").pipe(operator).run()
    with pytest.raises(OutputError, match="integer"):
        saying('[1, "two"]').pipe(operator).run()
    with pytest.raises(StreamError, match="auth"):
        sources.chat(sources.fake(["[1, ", ErrorInfo("auth", "No")]), "Go.").pipe(operator).run()


def test_an_item_comes_as_soon_as_it_closes_and_the_events_can_pass_on():
    order = []
    noting = on("text.delta", lambda event: order.append(event.delta))
    events = collect(saying('[{"metres": 1}]').pipe(ops.elements(Row, on_value=order.append), noting))
    assert (order[-3:], events[-1].status) == (["}", Row(1), "]"], "completed")


def test_the_list_may_be_a_field_of_the_output():
    tides = sources.chat(sources.fake(TABLE), "Go.", output=Table).pipe(ops.elements(Tide))
    assert [tide.kind for tide in tides] == [Kind.HIGH, Kind.LOW]


def test_a_retry_repeats_no_item_and_may_not_change_one():
    def retried(second):
        model = sources.fake(["[1, 2, ", ErrorInfo("network", "Reset", True)], second)
        return sources.chat(model, "Go.").pipe(ops.retry(delay=0), ops.elements(int))

    assert list(retried("[1, 2, 3]")) == [1, 2, 3]
    with pytest.raises(OutputError, match="changed item 1"):
        list(retried("[1, 5, 3]"))


@pytest.mark.parametrize(
    ("beginning", "problem"),
    [
        ('[{"metres": -1,', "$[0].metres"),
        ('[{"metres": 1}, {}', "$[1]"),
        ('[{"name": "abcdef', "longer than 5"),
        ('[{"state": "ox', "not one of"),
        ('[{"sizes": [1, 2, 3,', "more than 2"),
        ('[{"metres": [', "not of type number"),
        ('[{"metres": "' + "about " * 11, "not of type number"),
        ("{", "not of type array"),
    ],
)
def test_a_misfit_is_noticed_at_once(beginning, problem):
    watch = MisfitWatch(output_schema(list[Row])[1])
    assert problem in [watch.feed(character) for character in beginning][-1]


rows = st.fixed_dictionaries(
    {"metres": st.floats(0, 9) | st.just("4")},
    optional={
        "name": st.text(max_size=5) | st.none(),
        "state": st.just("shut"),
        "sizes": st.sampled_from([None, [1, "2"], "[1]"]),
    },
)


@given(st.lists(rows, max_size=3), st.integers(1, 9))
def test_an_answer_that_fits_is_never_cut(items, size):
    text, watch = json.dumps(items), MisfitWatch(output_schema(list[Row])[1])
    assert len(saying(text, size).pipe(sinks.output(list[Row])).run()) == len(items)
    assert not any(watch.feed(piece) for piece in split(text, size))


BAD = '{"metres": -1, "name": "' + "a " * 500 + '"}'


@pytest.mark.parametrize("ask", [sources.chat, pipelines.loop])
@pytest.mark.parametrize("bad", [BAD, "No JSON."])
def test_the_model_is_asked_again_with_the_reason_and_both_attempts_are_paid_for(ask, bad):
    model, budget = sources.fake(bad, '{"metres": 1}', rates=Rates(input=1, output=1)), Budget(tokens=10**6)
    events = collect(
        ask(model, "Go.", output=Row, output_retries=2).pipe(ops.budget(budget), ops.accumulate_cost())
    )
    first, second = of_type(events, "step.end")
    assert (first.retrying, first.error.kind, len(first.message.text) < 20) == (
        True,
        "invalid-response",
        True,
    )
    assert ("metres" if bad is BAD else "not JSON") in of_type(events, "step.start")[1].input[-1].text
    assert (second.total_cost.total, budget.spent > second.usage.total_tokens) == (
        first.cost.total + second.cost.total,
        True,
    )
    if ask is pipelines.loop:
        assert [message.text for message in events[-1].transcript] == ["Go.", '{"metres": 1}']


def test_the_last_attempt_stands():
    asked = []
    model = sources.fake(lambda sent: asked.append(len(sent)) or BAD)
    with pytest.raises(OutputError) as raised:
        sources.chat(model, "Go.", output=Row, output_retries=2).pipe(
            ops.check_protocol(), sinks.output()
        ).run()
    assert (asked, raised.value.text) == ([1, 3, 5], BAD)


def test_a_step_that_calls_a_tool_is_not_the_answer():
    model = sources.fake(["Let me look.", sources.fake_call("look")], '{"metres": 1}')
    events = collect(pipelines.loop(model, "Go.", output=Row, output_retries=1))
    assert [end.retrying for end in of_type(events, "step.end")] == [False, False]


def test_in_a_batch_and_in_a_spec():
    model = sources.fake(lambda sent: "[1]" if len(sent) > 1 else "[true]")
    assert (
        pipelines.batch(model, ["a"], output=list[int], output_retries=1, progress=False)
        .run()[0]
        .message.text
        == "[1]"
    )
    schema = {"type": "array", "items": {"type": "integer"}}
    chat = {"model": {"fake": ["[true]", "[7]"]}, "input": "Go.", "output": schema, "output_retries": 1}
    assert (
        pipelines.Pipeline.from_dict({"source": {"chat": chat}, "operators": [{"elements": schema}]}).run()
        == 7
    )
