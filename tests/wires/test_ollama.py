import json

import pytest
from ollama._types import ChatRequest

from rxllm.protocol.errors import MisuseError
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import File, Image, Reasoning, Text, ToolResult
from rxllm.protocol.usage import Usage
from rxllm.wires import get_wire
from tests.support.shared import files
from tests.wires.checks import CITY, EVERY_OPTION, answered, check_every_cut, encoded, next_pair

WIRE = "ollama"
HELLO = Message.user("Hello.")


def line(**message):
    return json.dumps({"model": "served", "message": message, "done": False}).encode() + b"\n"


def done(reason="stop", **fields):
    return (
        json.dumps({"message": {"content": ""}, "done": True, "done_reason": reason} | fields).encode()
        + b"\n"
    )


def call(arguments, **fields):
    return line(tool_calls=[{"function": {"index": 0, "name": "tide", "arguments": arguments}, **fields}])


BODY = (
    line(thinking="Hm.")
    + line(content="Tides é")
    + call({"city": "Orla"}, id="call_a")
    + done(prompt_eval_count=30, prompt_eval_cached_count=20, eval_count=9)
)


def test_thinking_text_and_a_call():
    end = answered(WIRE, BODY)
    assert end.message.content[:2] == (Reasoning("Hm."), Text("Tides é"))
    assert [(c.id, c.name, c.arguments) for c in end.message.tool_calls] == [
        ("call_a", "tide", {"city": "Orla"})
    ]
    assert (end.reason, end.usage, end.message.response_model) == ("tool-calls", Usage(30, 9, 20), "served")
    assert get_wire(WIRE).signature.search(BODY)


def test_no_cut_is_completed():
    check_every_cut(WIRE, BODY)


def test_equal_calls_with_no_ids_are_all_kept():
    calls = answered(WIRE, call({"a": 1}) * 2 + call(None) + call('{"a": 2}') + done()).message.tool_calls
    assert [each.arguments for each in calls] == [{"a": 1}, {"a": 1}, {}, {"a": 2}]
    assert len({each.id for each in calls}) == 4


def test_the_length_limit():
    end = answered(WIRE, line(content="Ti") + call('{"a":') + done("length"))
    assert (end.status, end.reason, end.usage) == ("incomplete", "length", None)
    assert end.message.tool_calls[0].arguments is None


@pytest.mark.parametrize("indent", [None, 2])
def test_a_plain_answer(indent):
    end = answered(WIRE, json.dumps({"message": {"content": "Hi"}, "done": True}, indent=indent).encode())
    assert (end.status, end.message.text) == ("completed", "Hi")


@pytest.mark.parametrize(
    ("body", "kind", "text"),
    [
        (line(content="Ti") + b'{"error": "runner stopped"}', "provider-error", "Ti"),
        (line(content="Ti") + b'{"message": "Overloaded"}\n', "overloaded", "Ti"),
        (line(content="Ti") + b'{"message": {"content": 5}}\n', "invalid-response", "Ti"),
        (line(content="Ti") + b"Bad Gateway\n", "invalid-response", "Ti"),
        (b'{"error": "the input length exceeds the context length"}', "context-overflow", ""),
        (b"<html>\n</html>", "invalid-response", ""),
        (b'{"models": []}', "invalid-response", ""),
    ],
)
def test_failures_inside_200(body, kind, text):
    end = answered(WIRE, body)
    assert (end.error.kind, end.message.text) == (kind, text)


def test_every_option():
    body = encoded(WIRE, Message.system("Be brief."), HELLO, **EVERY_OPTION)
    assert body == {
        "model": "model",
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello."}],
        "stream": True,
        "truncate": False,
        "shift": False,
        "tools": [
            {"type": "function", "function": {"name": "tide", "description": "The tide.", "parameters": CITY}}
        ],
        "format": CITY,
        "think": True,
        "options": {
            "num_predict": 4000,
            "temperature": 0,
            "top_p": 1,
            "top_k": 5,
            "seed": 7,
            "stop": ["END"],
        },
    }
    ChatRequest.model_validate(body)


def test_thinking_is_a_switch_or_a_level():
    assert "think" not in encoded(WIRE, HELLO)
    assert encoded(WIRE, HELLO, reasoning="off")["think"] is False
    assert encoded(WIRE, HELLO, reasoning="high", dialect={"think_levels": True})["think"] == "high"


def test_calls_are_ruled_out_by_offering_no_tools():
    assert "tools" not in encoded(WIRE, HELLO, **EVERY_OPTION | {"tool_choice": "none"})


def test_history():
    asked = Message.user("Look.", Image(b"png", "image/png"), File(b"a,b", name="tides.csv"))
    result = ToolResult("call_a", "High.", attachments=(Image(b"map", "image/png"),))
    body = encoded(WIRE, asked, answered(WIRE, BODY).message, Message.tool(result))
    assert body["messages"] == [
        {"role": "user", "content": "Look.\n\ntides.csv:\na,b", "images": ["cG5n"]},
        {
            "role": "assistant",
            "content": "Tides é",
            "thinking": "Hm.",
            "tool_calls": [{"id": "call_a", "function": {"name": "tide", "arguments": {"city": "Orla"}}}],
        },
        {
            "role": "tool",
            "tool_name": "tide",
            "tool_call_id": "call_a",
            "content": "High.",
            "images": ["bWFw"],
        },
    ]


@pytest.mark.parametrize(
    ("part", "why"), [(File(b"%PDF", name="a.pdf"), "only text files"), (Image(url="/a.png"), "cannot fetch")]
)
def test_what_cannot_be_sent_is_refused(part, why):
    with pytest.raises(MisuseError, match=why):
        encoded(WIRE, Message.user(part))


@pytest.mark.parametrize("path", files("corpus/ollama/*-1.json"))
def test_a_recorded_answer_goes_back_as_it_was_accepted(path):
    def essence(turn):
        calls = [(c["function"]["name"], c["function"]["arguments"]) for c in turn.get("tool_calls", ())]
        return turn["content"], turn.get("thinking"), calls

    message, accepted = next_pair(path)
    theirs = [turn for turn in accepted["messages"] if turn["role"] == "assistant"]
    assert essence(encoded(WIRE, HELLO, message)["messages"][1]) == essence(theirs[-1])
