import inspect
import json

import cohere
import pytest
from pydantic import TypeAdapter

from rxllm.protocol.messages import Message
from rxllm.protocol.parts import Citation, File, Image, ProviderPart, Reasoning, Text, ToolCall, ToolResult
from rxllm.protocol.usage import Usage
from rxllm.wires import get_wire
from tests.support.bodies import DONE, sse
from tests.support.shared import files
from tests.wires.checks import CITY, EVERY_OPTION, answered, check_every_cut, encoded, next_pair

WIRE = "cohere"
HELLO = Message.user("Hello.")
SOURCE = {"type": "document", "id": "doc:0", "document": {"title": "Almanac", "text": "Tides turn."}}
CITED = {"start": 0, "end": 5, "text": "Tides", "sources": [SOURCE], "content_index": 1}
USAGE = {
    "billed_units": {"input_tokens": 3, "output_tokens": 2},
    "tokens": {"input_tokens": 30.0, "output_tokens": 9, "reasoning_tokens": 4},
    "cached_tokens": 16,
}


def event(type, index=0, **message):
    return sse({"type": type, "index": index} | ({"delta": {"message": message}} if message else {}))


def ending(reason, **fields):
    return sse({"type": "message-end", "delta": {"finish_reason": reason, **fields}})


def call(*pieces):
    start = event(
        "tool-call-start", tool_calls={"id": "tide_a", "function": {"name": "tide", "arguments": ""}}
    )
    return start + b"".join(
        event("tool-call-delta", tool_calls={"function": {"arguments": p}}) for p in pieces
    )


START = sse(
    {"id": "reply-1", "type": "message-start", "delta": {"message": {"content": [], "tool_calls": []}}}
)
ANSWER = (
    START
    + event("content-start", content={"type": "thinking", "thinking": ""})
    + event("content-delta", content={"thinking": "Hm."})
    + event("content-end")
    + event("content-delta", 1, content={"text": "Tides é"})
    + event("content-end", 1)
    + event("citation-start", citations=CITED)
    + event("citation-end")
    + ending("COMPLETE", usage=USAGE)
)
CALLING = (
    START
    + event("tool-plan-delta", tool_plan="I will ")
    + event("tool-plan-delta", tool_plan="look.")
    + call('{"city":', '"Orla"}')
    + event("tool-call-end")
    + ending("TOOL_CALL")
)
CONTENT = (
    Reasoning("Hm."),
    Text(
        "Tides é",
        (Citation(title="Almanac", cited_text="Tides turn.", start=0, end=5, provider_data=SOURCE),),
    ),
)


def test_thinking_and_text_with_a_late_citation():
    end = answered(WIRE, ANSWER + DONE)
    assert end.message.content == CONTENT
    assert (end.reason, end.message.response_id) == ("stop", "reply-1")
    assert end.usage == Usage(30, 9, cache_read_tokens=16, reasoning_tokens=4)
    assert get_wire(WIRE).signature.search(ANSWER)


def test_a_plan_and_a_call():
    assert answered(WIRE, CALLING).message.content == (
        ProviderPart("tool_plan", {"tool_plan": "I will look."}),
        ToolCall("tide_a", "tide", {"city": "Orla"}, '{"city":"Orla"}'),
    )


@pytest.mark.parametrize("body", [ANSWER, CALLING], ids=["answer", "calling"])
def test_no_cut_is_completed(body):
    check_every_cut(WIRE, body)


@pytest.mark.parametrize("arguments", ["", '{"city":'])
def test_a_call_at_the_length_limit_is_invalid(arguments):
    end = answered(WIRE, call(arguments) + event("tool-call-end") + ending("MAX_TOKENS"))
    assert (end.status, end.message.tool_calls[0].arguments) == ("incomplete", None)


def test_a_citation_of_the_plan_is_kept_apart():
    cited = CITED | {"type": "PLAN"}
    end = answered(WIRE, event("citation-start", citations=cited) + ending("COMPLETE"))
    assert end.message.content == (ProviderPart("citation", cited),)


def test_a_plain_answer():
    message = {
        "content": [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Tides é"}],
        "citations": [CITED],
        "tool_calls": [{"id": id, "function": {"name": "tide", "arguments": "{}"}} for id in "ab"],
    }
    end = answered(WIRE, json.dumps({"message": message, "finish_reason": "TOOL_CALL"}).encode())
    assert end.message.content == (*CONTENT, ToolCall("a", "tide", {}, "{}"), ToolCall("b", "tide", {}, "{}"))


@pytest.mark.parametrize(
    ("last", "kind"),
    [
        (ending("ERROR"), "provider-error"),
        (ending("ERROR", error="too many tokens"), "context-overflow"),
        (ending("TIMEOUT"), "timeout"),
        (sse({"message": "internal error"}), "provider-error"),
        (sse({"type": "content-delta", "delta": 5}), "invalid-response"),
        (DONE, "truncated-stream"),
    ],
)
def test_a_failure_leaves_an_open_call_invalid(last, kind):
    end = answered(WIRE, call('{"city":"Orla"}') + last)
    assert (end.error.kind, end.message.tool_calls[0].arguments) == (kind, None)


def test_unknown_events_are_passed_over():
    assert answered(WIRE, sse({"type": "debug", "delta": 5}) + ANSWER).message.content == CONTENT


def validated(body):
    parameters = inspect.signature(cohere.ClientV2.chat_stream).parameters
    for name in body.keys() - {"stream"}:
        TypeAdapter(parameters[name].annotation).validate_python(body[name])
    return body


def test_every_option():
    assert validated(encoded(WIRE, Message.system("Be brief."), HELLO, **EVERY_OPTION)) == {
        "model": "model",
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": [{"type": "text", "text": "Hello."}]},
        ],
        "stream": True,
        "tools": [
            {"type": "function", "function": {"name": "tide", "description": "The tide.", "parameters": CITY}}
        ],
        "tool_choice": "REQUIRED",
        "response_format": {"type": "json_object", "json_schema": CITY},
        "thinking": {"type": "enabled", "token_budget": 2048},
        "max_tokens": 4000,
        "temperature": 0,
        "p": 0.99,
        "k": 5,
        "seed": 7,
        "stop_sequences": ["END"],
    }


def test_switching_off():
    body = encoded(WIRE, HELLO, **EVERY_OPTION | {"tool_choice": "none", "reasoning": "off"})
    assert (body["tool_choice"], body["thinking"], len(body["tools"])) == ("NONE", {"type": "disabled"}, 2)


def test_history():
    result = ToolResult("tide_a", "", attachments=(Image(b"map", "image/png"), File(b"a,b", "text/csv")))
    turns = answered(WIRE, CALLING).message, Message.tool(result), answered(WIRE, ANSWER).message
    function = {"name": "tide", "arguments": '{"city":"Orla"}'}
    assert validated(encoded(WIRE, HELLO, *turns))["messages"][1:] == [
        {
            "role": "assistant",
            "tool_plan": "I will look.",
            "tool_calls": [{"id": "tide_a", "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": "tide_a", "content": "(no output)"},
        {
            "role": "user",
            "content": [
                {"type": "image_url", "image_url": {"url": "data:image/png;base64,bWFw"}},
                {"type": "text", "text": "a,b"},
            ],
        },
        {
            "role": "assistant",
            "content": [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Tides é"}],
        },
    ]


def test_text_never_goes_beside_calls():
    turns = encoded(WIRE, HELLO, Message.assistant("Looking.", ToolCall("a", "tide", {})))["messages"]
    assert turns[1] == {"role": "assistant", "content": [{"type": "text", "text": "Looking."}]}
    assert turns[2].keys() == {"role", "tool_calls"}


@pytest.mark.parametrize("path", files("corpus/cohere/*-[13].json"))
def test_recorded_calls_go_back_as_they_were_accepted(path):
    message, accepted = next_pair(path)
    theirs = [turn for turn in accepted["messages"] if turn["role"] == "assistant"]
    assert validated(encoded(WIRE, HELLO, message))["messages"][1]["tool_calls"] == theirs[-1]["tool_calls"]
