import pytest
from openai.types.responses import ResponseInputItemParam
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from pydantic import TypeAdapter

from rxllm.protocol.messages import Message
from rxllm.protocol.parts import File, Image, ProviderPart, ToolResult
from rxllm.wires.request import OutputSchema
from tests.support.shared import files
from tests.wires.checks import CITY, EVERY_OPTION, encoded, next_pair
from tests.wires.responses_events import CALL, FINAL, HELLO, SAID, THOUGHT, WIRE, done, ending, read

BODY, ITEM = TypeAdapter(ResponseCreateParamsStreaming), TypeAdapter(ResponseInputItemParam)


def validated(body):
    assert body.keys() <= ResponseCreateParamsStreaming.__annotations__.keys()
    checked = BODY.validate_python(body)
    list(checked.get("tools", ()))  # pydantic checks an iterable only as it is read
    return body


def sent_back(*messages, **options):
    items = encoded(WIRE, HELLO, *messages, **options)["input"][1:]
    for item in items:
        checked = ITEM.validate_python(item)
        list(checked.get("content") or ()), list(checked.get("summary", ()))
    return items


def test_every_option():
    options = EVERY_OPTION | {"tools": EVERY_OPTION["tools"][:1], "dialect": {"long_cache": "24h"}}
    city = {"anyOf": [{"type": "string"}, {"type": "null"}]}
    closed = CITY | {"properties": {"city": city}, "required": ["city"], "additionalProperties": False}
    assert validated(encoded(WIRE, Message.system("Be brief."), HELLO, **options)) == {
        "model": "model",
        "instructions": "Be brief.",
        "input": [{"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Hello."}]}],
        "stream": True,
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "tools": [
            {
                "type": "function",
                "name": "tide",
                "description": "The tide.",
                "parameters": CITY,
                "strict": False,
            }
        ],
        "tool_choice": {"type": "function", "name": "tide"},
        "text": {"format": {"type": "json_schema", "name": "place", "schema": closed, "strict": True}},
        "reasoning": {"effort": "low", "summary": "auto"},
        "max_output_tokens": 4000,
        "temperature": 0,
        "top_p": 1,
        "prompt_cache_retention": "24h",
    }


def test_a_schema_is_strict_where_it_can_be():
    schema = CITY | {"required": ["city"]}
    format = encoded(WIRE, HELLO, output=OutputSchema("place", schema))["text"]["format"]
    assert (format["schema"], format["strict"]) == (schema | {"additionalProperties": False}, True)


def test_what_depends_on_the_model_or_server():
    assert "include" not in encoded(WIRE, HELLO, model="gpt-4.1")
    assert "include" not in encoded(WIRE, HELLO, dialect={"encrypted_reasoning": False})
    assert encoded(WIRE, HELLO, reasoning="off")["reasoning"] == {"effort": "none"}
    assert encoded(WIRE, HELLO, max_tokens=1)["max_output_tokens"] == 16
    local = encoded(WIRE, HELLO, dialect={"extra_sampling": True}, **EVERY_OPTION)
    assert (local["top_k"], local["seed"], local["stop"]) == (5, 7, ["END"])


HIGH = Message.tool(ToolResult("call_a", "High."))
OUTPUT = {"type": "function_call_output", "call_id": "call_a", "output": "High."}
BARE_CALL = {name: value for name, value in CALL.items() if name != "id"}
BARE_SAID = {"type": "message", "role": "assistant", "content": "Tides é"}


def test_items_go_back_as_they_came():
    search = {
        "type": "web_search_call",
        "id": "ws_1",
        "status": "completed",
        "action": {"type": "search", "query": "q"},
    }
    raw = {
        "type": "reasoning",
        "id": "rs_2",
        "summary": [],
        "content": [{"type": "reasoning_text", "text": "Hm."}],
    }
    items = [THOUGHT, search, raw, SAID, CALL]
    assert sent_back(read(ending("completed", *items)).message, HIGH) == [*items, OUTPUT]


def test_encrypted_content_that_only_the_final_response_has():
    message = read(
        done(THOUGHT, encrypted_content=None), done(SAID, 1), ending("completed", THOUGHT, SAID)
    ).message
    assert sent_back(message) == [THOUGHT, SAID]


def test_another_model_gets_no_reasoning_and_no_item_ids():
    assert sent_back(read(FINAL).message, HIGH, model="other") == [BARE_SAID, BARE_CALL, OUTPUT]


def test_ids_go_when_their_reasoning_cannot():
    message = read(
        ending("completed", {"type": "reasoning", "id": "rs_1", "summary": []}, SAID, CALL)
    ).message
    assert sent_back(message, HIGH) == [BARE_SAID | {"phase": "commentary"}, BARE_CALL, OUTPUT]


def test_a_turn_that_was_cut_does_not_end_in_reasoning():
    assert sent_back(read(done(SAID), done(THOUGHT, 1)).message) == [BARE_SAID | {"phase": "commentary"}]


def test_a_part_that_is_not_text_is_kept_and_does_not_go_back():
    audio = {"type": "output_audio", "data": "d2F2"}
    message = read(done(SAID, content=[*SAID["content"], audio]), ending()).message
    assert message.content[1] == ProviderPart("content_part", audio)
    assert sent_back(message) == [SAID]


def test_a_generated_image():
    item = {"type": "image_generation_call", "id": "ig_1", "status": "completed", "result": "cG5n"}
    message = read(done(item, status="generating", output_format="webp"), ending()).message
    assert message.content[0].tool_name == "image_generation"
    assert message.content[1] == Image(b"png", "image/webp", provider_data={"id": "ig_1"})
    assert sent_back(message) == [item]


def test_another_kind_of_call_goes_back_only_with_its_answer():
    call = {"type": "custom_tool_call", "call_id": "call_b", "name": "sql", "input": "select 1"}
    answer = {"type": "custom_tool_call_output", "call_id": "call_b", "output": "1"}
    message = read(ending("completed", THOUGHT, call)).message
    assert sent_back(message) == []
    reply = Message("user", (ProviderPart(answer["type"], answer),), wire=WIRE)
    assert sent_back(message, reply) == [THOUGHT, call, answer]


def test_images_and_files():
    parts = (
        Image(b"png", "image/png"),
        File(b"a,b", "text/csv"),
        File(b"pdf", "application/pdf"),
        File(url="https://example.com/a.pdf"),
    )
    blocks = [
        {"type": "input_image", "image_url": "data:image/png;base64,cG5n", "detail": "auto"},
        {"type": "input_text", "text": "a,b"},
        {"type": "input_file", "filename": "file.pdf", "file_data": "data:application/pdf;base64,cGRm"},
        {"type": "input_file", "file_url": "https://example.com/a.pdf"},
    ]
    result = Message.tool(ToolResult("call_a", "", attachments=parts))
    asked, _, answer = sent_back(Message.user(*parts), read(ending("completed", CALL)).message, result)
    assert asked["content"] == answer["output"] == blocks


@pytest.mark.parametrize("path", files("corpus/openai-responses/*.json"))
def test_a_recorded_answer_goes_back_as_it_was_accepted(path):
    def bound(items, type, field):
        return [item.get(field) for item in items if item.get("type") == type]

    message, accepted = next_pair(path)
    ours = encoded(WIRE, HELLO, message)["input"]
    assert bound(ours, "function_call", "call_id") == [call.id for call in message.tool_calls]
    theirs = accepted["input"] if accepted else []
    if bound(ours, "reasoning", "id") and bound(theirs, "reasoning", "id"):
        for field in ("encrypted_content", "summary"):
            assert bound(ours, "reasoning", field)[-1] == bound(theirs, "reasoning", field)[-1]
