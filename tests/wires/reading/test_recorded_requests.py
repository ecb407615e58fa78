"""Real requests are read and encoded again, and real answers are read as their translator reads them."""

import json

import pytest

from rxllm import Image, Reasoning, Refusal, Text, ToolCall, Transcript, normalize
from rxllm.wires import Request, get_wire
from rxllm.wires.anthropic import reader as anthropic
from rxllm.wires.openai_chat import reader as chat
from rxllm.wires.openai_responses import reader as responses
from tests.support.shared import files, load
from tests.support.streams import decoding, result

READERS = {"openai-chat": chat, "openai-responses": responses, "anthropic": anthropic}
CASES = [case for wire in READERS for case in files(f"corpus/{wire}/*--*.json")]
# These say how a value is wrapped, and the encoders have their own way to write that.
FORM = {"type", "role", "status", "cache_control", "detail", "index"}


def encoded(wire, messages):
    return get_wire(wire).encode(Request(model="model", transcript=Transcript(messages))).body


def history(body):
    return [body.get(key) for key in ("system", "instructions", "messages", "input")]


def said(node, key=None):
    """Every value that a request's history holds, in order."""
    if isinstance(node, dict):
        return [each for key in sorted(node.keys() - FORM) for each in said(node[key], key)]
    if isinstance(node, list):
        return [each for item in node for each in said(item)]
    if key == "arguments" and isinstance(node, str):
        return said(json.loads(node or "{}"))
    return [str(node).strip()] if node else []


@pytest.mark.parametrize(
    "path", [case for case in CASES if case.marks or load(*case.values)[0].get("request")]
)
def test_a_recorded_request_loses_nothing(path):
    case, _ = load(path)
    wire, body = case["wire"], case["request"]
    body = {key: value for key, value in body.items() if key not in ("previous_response_id", "conversation")}
    messages = READERS[wire].read_messages(body)
    kept, sent = Transcript(messages).to_json(), "\n".join(said(history(encoded(wire, messages))))
    ids = {call.id for message in messages for call in message.tool_calls}
    ids |= {answer.call_id for message in messages for answer in message.tool_results}
    for value in said(history(body)):
        # An id may be rewritten to fit the API.
        assert value in sent or (value in ids and value in kept)
    items = body.get("messages") or body["input"]
    assert normalize(items).messages == READERS[wire].read_messages({"messages": items, "input": items})


def whole_answers():
    """The Responses streams that end with their whole output."""
    for case in files("corpus/openai-responses/*--*.json"):
        if case.marks or b'"response.completed"' in load(*case.values)[1]:
            yield case


def comparable(part):
    if isinstance(part, Text | Reasoning | Refusal):
        return part.type, part.text, len(getattr(part, "citations", ()))
    if isinstance(part, ToolCall):
        return part.id, part.name, part.arguments
    return (part.media_type, part.data) if isinstance(part, Image) else (part.kind, part.tool_name)


@pytest.mark.parametrize("path", list(whole_answers()))
def test_output_items_are_read_as_the_translator_reads_them(path):
    lines = load(path)[1].splitlines()
    last = next(
        line for line in reversed(lines) if line.startswith(b"data:") and b"response.completed" in line
    )
    response = json.loads(last[5:])["response"]
    translated = result(decoding(json.dumps(response).encode(), "openai-responses")).message
    read = normalize(response.get("output") or [])
    parts = [part for message in read for part in message.content if part.type != "text" or part.text]
    assert len(read) <= 1
    assert list(map(comparable, parts)) == list(map(comparable, translated.content))
    assert [getattr(part, "provider_data", None) for part in parts] == [
        getattr(part, "provider_data", None) or None for part in translated.content
    ]
