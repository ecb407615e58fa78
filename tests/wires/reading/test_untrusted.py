"""Whatever JSON a reader is given, it gives messages that can be saved and sent, or a `MisuseError`."""

import re
from contextlib import suppress
from functools import reduce

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rxllm import MisuseError, Transcript, normalize
from rxllm.protocol.json import dumps, well_formed
from rxllm.wires import Request, get_wire
from rxllm.wires.anthropic import reader as anthropic
from rxllm.wires.openai_chat import reader as chat
from rxllm.wires.openai_responses import reader as responses
from tests.wires.reading.samples import ANTHROPIC, CHAT, RESPONSES

READERS = pytest.mark.parametrize(
    ("wire", "reader", "body"),
    [
        ("openai-chat", chat, CHAT),
        ("openai-responses", responses, RESPONSES),
        ("anthropic", anthropic, ANTHROPIC),
    ],
    ids=["chat", "responses", "anthropic"],
)
DEEP = reduce(lambda inner, _: {"type": "thinking", "thinking": [inner]}, range(3000), {})
PLACE = re.compile(r"(The request|Message \d+|Item \d+|messages|input|system|tools|functions)\b.*\w")


def places(node, path=()):
    """The path and the value of everything in a JSON value."""
    yield path, node
    if isinstance(node, dict | list):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from places(child, (*path, key))


def changed(node, path, value):
    if not path:
        return value
    copy = node.copy()
    copy[path[0]] = changed(node[path[0]], path[1:], value) if path[1:] else value
    return copy


def attempt(read, value):
    try:
        return read(value)
    except MisuseError as error:
        said = str(error)
    assert PLACE.match(said) and len(said) < 600
    return ()


def check(wire, reader, body):
    tools = attempt(reader.read_tools, body)
    items = (body.get("messages") or body.get("input")) if isinstance(body, dict) else body
    for messages in (attempt(reader.read_messages, body), attempt(normalize, items)):
        if transcript := Transcript(messages):
            assert Transcript.from_json(transcript.to_json()) == well_formed(transcript)
            with suppress(MisuseError):
                dumps(get_wire(wire).encode(Request(model="model", transcript=transcript, tools=tools)).body)


@READERS
def test_a_value_of_the_wrong_kind_anywhere(wire, reader, body):
    for path, _ in places(body):
        for value in (None, True, 1.5, "", "\ud800" * 500, [[]], {"type": {}}, DEEP):
            check(wire, reader, changed(body, path, value))


EVERYTHING = list(places([CHAT, RESPONSES, ANTHROPIC]))
KEYS = st.sampled_from(sorted({path[-1] for path, _ in EVERYTHING if path and isinstance(path[-1], str)}))
JSON = st.recursive(
    st.sampled_from([value for _, value in EVERYTHING]) | st.none() | st.integers() | st.text(max_size=5),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(KEYS, values, max_size=4),
    max_leaves=6,
)


@READERS
@given(data=st.data())
def test_any_json_anywhere(wire, reader, body, data):
    path, old = data.draw(st.sampled_from(list(places(body))))
    if isinstance(old, dict) and data.draw(st.booleans()):
        path = (*path, data.draw(KEYS))
    check(wire, reader, changed(body, path, data.draw(JSON)))
