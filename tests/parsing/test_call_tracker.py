"""Fragments are (index, id, name, arguments). An expected id of ANY is one that we made up."""

import json
from unittest.mock import ANY

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rxllm.parsing.builder import StepBuilder
from rxllm.parsing.call_tracker import CallTracker
from rxllm.protocol.fragments import CallFragment, End, Finish
from tests.support.bodies import DONE, call, chunk
from tests.support.streams import collect, decoding, of_type, result

N = None
X, Y = '{"x":1}', '{"y":2}'
x, y = {"x": 1}, {"y": 2}
A, B = ("a", "f", x), ("b", "g", y)

CASES = {
    "interleaved": (
        [(0, "a", "f", '{"x"'), (1, "b", "g", '{"y"'), (0, N, N, ":1}"), (1, N, N, ":2}")],
        [A, B],
    ),
    "index from one": ([(1, "a", "f", X), (3, "b", "g", Y)], [A, B]),
    "indexes out of order": ([(1, "b", "g", Y), (0, "a", "f", X)], [A, B]),
    "one without an index": ([(1, "b", "g", Y), (N, "a", "f", X)], [B, A]),
    "no index": ([(N, "a", "f", ""), (N, N, N, X), (N, "b", "g", '{"y"'), (N, "", "", ":2}")], [A, B]),
    "no index, by id": (
        [(N, "a", "f", '{"x"'), (N, "b", "g", '{"y"'), (N, "a", N, ":1}"), (N, "b", N, ":2}")],
        [A, B],
    ),
    "index only at first": ([(0, "a", "f", '{"x"'), (N, N, N, ":1}")], [A]),
    "index only later": ([(N, "a", "f", ""), (0, N, N, '{"x"'), (0, N, N, ":1}")], [A]),
    "index drifts": ([(0, "a", "f", '{"x"'), (1, N, N, ":1"), (2, "a", N, "}")], [A]),
    "index reused": ([(0, "a", "f", ""), (0, N, N, X), (0, "b", "g", ""), (0, N, N, Y)], [A, B]),
    "index reused, by id": (
        [(0, "a", "f", '{"x"'), (0, "b", "g", '{"y"'), (0, "a", N, ":1}"), (0, "b", N, ":2}")],
        [A, B],
    ),
    "index reused, by name": (
        [(0, "a", "f", '{"x"'), (0, "b", "g", '{"y"'), (0, N, "f", ":1}"), (0, N, "g", ":2}")],
        [A, B],
    ),
    "only one is unfinished": ([(N, "a", "f", '{"x"'), (N, "b", "g", Y), (N, N, N, ":1}")], [A, B]),
    "an empty call cannot take the middle": (
        [(0, "a", "f", ""), (0, "b", "g", '{"y"'), (0, N, N, ":2}")],
        [("a", "f", {}), B],
    ),
    "no ids": ([(0, N, "f", X), (1, N, "g", Y)], [(ANY, "f", x), (ANY, "g", y)]),
    "no ids, index reused": ([(0, N, "f", X), (0, N, "f", Y)], [(ANY, "f", x), (ANY, "f", y)]),
    "no labels, the same call twice": ([(N, N, "f", X), (N, N, "f", X)], [(ANY, "f", x), (ANY, "f", x)]),
    "id shared": ([(0, "a", "f", X), (1, "a", "f", X)], [A, (ANY, "f", x)]),
    "id shared, interleaved": (
        [(0, "a", "f", '{"x"'), (1, "a", "g", '{"y"'), (0, "a", N, ":1}"), (1, "a", N, ":2}")],
        [A, (ANY, "g", y)],
    ),
    "id and index shared": ([(0, "a", "f", X), (0, "a", "g", Y)], [A, (ANY, "g", y)]),
    "id, index and name shared": ([(0, "a", "f", X), (0, "a", "f", ""), (0, N, N, Y)], [A, (ANY, "f", y)]),
    "id late": ([(0, N, "f", '{"x"'), (0, "a", N, ":1}")], [A]),
    "id late, name repeated": ([(0, N, "f", ""), (0, "a", "f", X)], [A]),
    "id late on two calls": ([(0, N, "f", ""), (1, N, "g", ""), (0, "a", N, X), (1, "b", N, Y)], [A, B]),
    "id changes": ([(0, "a", "f", ""), (0, "p", N, '{"x"'), (0, "q", N, ":1}"), (0, "r", N, "")], [A]),
    "id changes, name repeated": ([(0, "a", "f", ""), (0, "p", "f", '{"x"'), (0, "q", "f", ":1}")], [A]),
    "name late": ([(0, "a", "", '{"x"'), (0, N, "f", ":1}")], [A]),
    "name blank afterwards": ([(0, "a", "f", '{"x"'), (0, "a", " ", ":1}")], [A]),
    "name repeated": ([(0, "a", "f", '{"x"'), (0, "a", "f", ":1}"), (0, "a", "f", "")], [A]),
    "name split": ([(0, "a", "get_", N), (0, N, "tide", N), (0, N, N, X)], [("a", "get_tide", x)]),
    "name cumulative": ([(0, "a", "get_", N), (0, "a", "get_tide", X)], [("a", "get_tide", x)]),
    "arguments empty": ([(0, "a", "f", "")], [("a", "f", {})]),
    "arguments absent": ([(0, "a", "f", N)], [("a", "f", {})]),
    "arguments null": ([(0, "a", "f", "null")], [("a", "f", {})]),
    "arguments an object": ([(0, "a", "f", x)], [A]),
    "arguments a list": ([(0, "a", "f", "[1]")], [("a", "f", None)]),
    "arguments cumulative": ([(0, "a", "f", '{"'), (0, N, N, '{"x"'), (0, N, N, X)], [A]),
    "cumulative, index reused": (
        [(0, "a", "f", '{"x"'), (0, N, N, X), (0, "b", "g", '{"y"'), (0, N, N, Y)],
        [A, B],
    ),
    "nested, not cumulative": ([(0, "a", "f", '{"x":'), (0, N, N, '{"x":1}}')], [("a", "f", {"x": x})]),
    "placeholder first": ([(0, "a", "f", "{}"), (0, N, N, '{"x"'), (0, N, N, ":1}")], [A]),
    "placeholder, labels repeated": ([(0, "a", "f", {}), (0, "a", "f", X)], [A]),
    "placeholder last": ([(0, "a", "f", X), (0, N, N, "{}")], [A]),
    "sent twice": ([(0, "a", "f", X), (0, "a", "f", X)], [A]),
    "streamed, then sent whole": ([(0, "a", "f", '{"x"'), (0, N, N, ":1}"), (0, "a", "f", '{"x": 1}')], [A]),
    "two, then both again": (
        [(0, "a", "f", X), (1, "b", "g", Y), (0, "a", "f", X), (1, "b", "g", Y)],
        [A, B],
    ),
    "two objects": ([(0, "a", "f", X), (0, N, N, Y)], [("a", "f", None)]),
    "ambiguous": (
        [(N, "a", "f", '{"x"'), (N, "b", "g", '{"y"'), (N, N, N, ":1}")],
        [("a", "f", None), ("b", "g", None)],
    ),
    "ambiguous start": (
        [(0, "a", "f", ""), (0, "b", "g", ""), (0, N, N, X)],
        [("a", "f", None), ("b", "g", None)],
    ),
    "arguments at another index": (
        [(0, "a", "f", ""), (1, N, N, '{"x":'), (2, N, N, Y), (3, N, N, "}")],
        [("a", "f", {"x": y})],
    ),
    "sent whole after a part": ([(0, "a", "f", '{"x"'), (0, N, N, ":1"), (0, N, N, X)], [A]),
    "sent again, renumbered": ([(0, "a", "f", X), (1, "b", "g", Y), (0, "b", "g", Y)], [A, B]),
    "id changes to the last": ([(0, "a", "f", '{"x"'), (0, "p", "f", ":1}"), (0, "q", "f", "")], [A]),
    "id a number": ([(0, 417, "f", '{"x"'), (0, 417, N, ":1}")], [("417", "f", x)]),
    "name with a special token": ([(0, "a", "f<|channel|>commentary", X)], [A]),
    "arguments encoded twice": ([(0, "a", "f", json.dumps(X))], [A]),
    "arguments a string": ([(0, "a", "f", json.dumps('{"x"'))], [("a", "f", None)]),
    "id of spaces": ([(0, " ", "f", ""), (0, "a", N, X)], [A]),
    "a blank fragment": ([(0, N, N, ""), (0, "a", "f", X), (1, "", "", "")], [A]),
}


def calls_in(*pieces):
    return [
        (each.id, each.name, each.arguments) for each in result(decoding(list(pieces))).message.tool_calls
    ]


@pytest.mark.parametrize(("fragments", "expected"), CASES.values(), ids=CASES)
def test_calls_are_identified(fragments, expected):
    assert calls_in(*(call(*fragment) for fragment in fragments), chunk("tool_calls"), DONE) == expected


@pytest.mark.parametrize(("arguments", "parsed"), [(X, x), ("", {})])
def test_a_call_with_no_name_is_invalid_alone(arguments, parsed):
    end = result(decoding(call(0, "a", "f", arguments) + call(1, "b", None, Y) + chunk("tool_calls") + DONE))
    sibling, nameless = end.message.tool_calls
    assert (end.status, end.reason, sibling.arguments) == ("completed", "tool-calls", parsed)
    assert (nameless.arguments, nameless.error) == (None, "The call has no name.")


@pytest.mark.parametrize("arguments", ["", "null", "{}", '{"x":'])
def test_the_length_limit_makes_an_unfinished_call_invalid(arguments):
    assert calls_in(call(0, "a", "f", X), call(1, "b", "g", arguments), chunk("length")) == [
        A,
        ("b", "g", None),
    ]


def test_a_later_finish_signal_does_not_undo_the_length_limit():
    end = result(decoding([call(0, "a", "f", ""), chunk("MAX_TOKENS"), chunk("stop")]))
    assert (end.status, end.message.tool_calls[0].arguments) == ("incomplete", None)


def test_arguments_with_no_name_or_id_may_be_those_of_an_empty_call():
    calls = calls_in(call(0, "a", "f", ""), call(1, "b", "g", ""), call(2, None, None, X), DONE)
    assert calls == [("a", "f", None), ("b", "g", None), (ANY, "", None)]


@pytest.mark.parametrize("ending", [Finish("refusal"), Finish("broke", failed=True)])
def test_a_refusal_or_a_failure_voids_the_calls_that_are_open(ending):
    assert tracked({}, [(0, "a", "f", X)], ending)[1] == [("f", None)]


def tracked(tools, fragments, ending=None):
    """The names that `content.start` gives, and the finished calls."""
    tracker, builder, events = CallTracker(tools=tools), StepBuilder(), []
    tracker.emit = builder.feed
    builder.emit = events.append
    for index, id, name, arguments in fragments:
        tracker.feed(CallFragment(index, arguments, id, name))
    tracker.feed(ending or Finish("tool-calls"))
    tracker.feed(End())
    names = [event.name for event in of_type(events, "content.start")]
    return names, [(each.name, each.arguments) for each in events[-1].message.tool_calls]


DECLARED = {name: name for name in ("now", "tide", "tide_table")} | {"sea_wind": "sea.wind"}
NAMED = {
    "two calls": ([(0, N, "now", ""), (0, N, "tide", X)], [("now", {}), ("tide", x)]),
    "one name begins the other": (
        [(0, N, "tide", ""), (0, N, "tide_table", X)],
        [("tide", {}), ("tide_table", x)],
    ),
    "the second is unknown": ([(0, N, "now", ""), (0, N, "fog", X)], [("now", {}), ("fog", x)]),
    "the first is unknown": ([(0, N, "fog", ""), (0, N, "now", X)], [("fog", {}), ("now", x)]),
    "a shared id": ([(0, "a", "now", ""), (0, "a", "tide", X)], [("now", {}), ("tide", x)]),
    "split": ([(0, N, "tide", ""), (0, N, "_tab", ""), (0, N, "le", X)], [("tide_table", x)]),
    "split, with no labels": ([(N, N, "sea_", ""), (N, N, "wind", X)], [("sea.wind", x)]),
    "cumulative": ([(0, N, "ti", ""), (0, N, "tide", X)], [("tide", x)]),
    "renamed and repeated": ([(0, "a", "sea_wind", '{"x"'), (0, "a", "sea_wind", ":1}")], [("sea.wind", x)]),
    "markup": ([(0, "a", "functions.sea_wind<|channel|>json", X)], [("sea.wind", x)]),
    "markup in pieces": ([(0, N, "tide", ""), (0, N, "<|channel|>", ""), (0, N, "json", X)], [("tide", x)]),
}


@pytest.mark.parametrize(("fragments", "expected"), NAMED.values(), ids=NAMED)
def test_declared_names_tell_calls_apart(fragments, expected):
    assert tracked(DECLARED, fragments)[1] == expected


def test_a_call_starts_under_its_declared_name():
    assert tracked(DECLARED, [(0, "a", "sea_wind", X)]) == (["sea.wind"], [("sea.wind", x)])


@pytest.mark.parametrize("named", [False, True])
def test_a_hundred_interleaved_calls_that_share_an_id(named):
    starts = [call(at, "a", "f", '{"x"') for at in range(100)]
    rests = [call(at, "a", "f" if named else None, f":{at}}}") for at in range(100)]
    assert [each[2] for each in calls_in(*starts, *rests, DONE)] == [{"x": at} for at in range(100)]


def test_a_hundred_calls_at_one_index():
    pieces = [call(0, f"id{at}", "f", "") + call(0, N, N, f'{{"x":{at}}}') for at in range(100)]
    assert calls_in(*pieces, DONE) == [(f"id{at}", "f", {"x": at}) for at in range(100)]


def test_a_call_that_parses_is_still_invalid_without_the_finish_signal():
    assert calls_in(call(0, "a", "f", X)) == [("a", "f", None)]


def test_calls_close_at_the_finish_signal():
    events = collect(decoding([call(0, "a", "f", X), chunk(content="more"), chunk("stop")]))
    assert [event.index for event in of_type(events, "content.end")] == [0, 1]
    assert [event.type for event in events].index("content.end") > [e.type for e in events].index(
        "text.delta"
    )


def test_more_may_follow_a_finish_signal():
    finish = chunk("tool_calls")
    pieces = call(0, "a", "f", '{"x"'), finish, call(0, N, N, ":1}"), finish, call(1, "b", "g", Y), finish
    assert calls_in(*pieces, call(0, "a", "f", X), finish) == [A, B]


label = st.none() | st.sampled_from(["", "a", "b"])
text = st.none() | st.sampled_from(["", "{", "}", "{}", X, Y, '{"x"', ":1}", "null", '"', "\\"])
fragments = st.lists(st.tuples(st.none() | st.integers(0, 2), label, label, text), max_size=8)


@given(fragments, st.integers(0, 8), st.sampled_from([b"", DONE, chunk("length")]))
def test_any_fragments_keep_the_grammar(fragments, finish_at, ending):
    pieces = [call(*fragment) for fragment in fragments]
    pieces.insert(finish_at, chunk("tool_calls"))
    calls = result(decoding([*pieces, ending])).message.tool_calls
    assert all(each.name for each in calls if each.arguments is not None)


objects = st.dictionaries(st.text('xy{}"\\', max_size=3), st.text('xy{}"\\', max_size=4) | st.just({"x": {}}))


@given(st.lists(objects, min_size=1, max_size=3), st.integers(1, 5), st.booleans(), st.booleans())
def test_sound_calls_come_through_however_they_are_labelled(arguments, size, indexed, labels_repeated):
    pieces = []
    for at, each in enumerate(arguments):
        whole, index = json.dumps(each), at if indexed else None
        labels = (f"id{at}", "f") if labels_repeated else (None, None)
        pieces.append(call(index, f"id{at}", "f", ""))
        pieces += [call(index, *labels, whole[start : start + size]) for start in range(0, len(whole), size)]
    assert calls_in(*pieces, DONE) == [(f"id{at}", "f", each) for at, each in enumerate(arguments)]
