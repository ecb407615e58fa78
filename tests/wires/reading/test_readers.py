import json
from types import MappingProxyType

import pytest
from anthropic import types as anthropic_types
from openai.types.chat import ChatCompletionMessage
from openai.types.responses import ResponseOutputItem
from pydantic import TypeAdapter

from rxllm import (
    Citation,
    File,
    Image,
    Message,
    MisuseError,
    Reasoning,
    Text,
    ToolResult,
    ToolSpec,
    Transcript,
    normalize,
)
from rxllm.wires import Request, get_wire, wire_names
from rxllm.wires.anthropic import reader as anthropic
from rxllm.wires.openai_chat import reader as chat
from rxllm.wires.openai_responses import reader as responses
from tests.support.streams import decoding, result
from tests.wires.reading.samples import (
    ANTHROPIC,
    AUDIO,
    BLOCKS,
    CALL,
    CHAT,
    CITED,
    DETAILS,
    IMAGE,
    LINK,
    MARK,
    OUTPUT,
    RESPONSES,
    RESULTS,
    SCHEMA,
    SIGNED,
)

ANSWER = {"role": "assistant", "content": "Noon."}
FORMS = pytest.mark.parametrize(
    "form", [lambda sdk: sdk, lambda sdk: sdk.model_dump()], ids=["object", "dump"]
)


def sent(wire, input, model="model"):
    return get_wire(wire).encode(Request(model=model, transcript=normalize(input))).body


def translated(wire, body):
    return result(decoding(json.dumps(body).encode(), wire)).message.content


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def claude_says(blocks):
    usage = {"input_tokens": 1, "output_tokens": 1}
    fields = {"id": "msg_1", "type": "message", "model": "claude-x-20260101", "stop_reason": "tool_use"}
    return {"role": "assistant", "content": blocks, "usage": usage, **fields}


@FORMS
@pytest.mark.parametrize(
    "more",
    [
        {"reasoning": "Hm.", "reasoning_details": DETAILS, "tool_calls": [CALL | SIGNED]},
        {"annotations": [{"type": "url_citation", "url_citation": CITED}]},
        {"executed_tools": [{"type": "search", "index": 0}], "refusal": "No."},
    ],
)
def test_a_chat_answer_has_the_parts_that_the_translator_gives(form, more):
    answer = ANSWER | more
    body = {"choices": [{"message": answer, "finish_reason": "tool_calls"}]}
    (message,) = normalize(form(ChatCompletionMessage(**answer)))
    assert sorted(message.content, key=repr) == sorted(translated("openai-chat", body), key=repr)


@FORMS
def test_responses_items_are_one_turn_and_go_back_as_they_came(form):
    items = [form(TypeAdapter(ResponseOutputItem).validate_python(item)) for item in OUTPUT]
    assert [message.role for message in normalize(items)] == ["assistant"]
    assert sent("openai-responses", [*items, *RESULTS])["input"] == [*OUTPUT, *RESULTS]


@FORMS
def test_a_claude_answer_goes_back_to_its_model_alone(form):
    answer = anthropic_types.Message(**claude_says(BLOCKS))
    question, _, results = ANTHROPIC["messages"]
    for turn in (form(answer), {"role": "assistant", "content": list(map(form, answer.content))}):
        assert sent("anthropic", [question, turn, results], "claude-x")["messages"] == ANTHROPIC["messages"]
    assert "SEAL" not in str(sent("anthropic", [question, form(answer), results], "another"))


def test_claude_blocks_are_the_parts_that_the_translator_gives():
    assert normalize(claude_says(BLOCKS))[0].content == translated("anthropic", claude_says(BLOCKS))


@pytest.mark.parametrize(
    ("turn", "wire"),
    [
        ({"role": "assistant", "tool_calls": [CALL | SIGNED]}, "openai-chat"),
        (
            {
                "role": "assistant",
                "tool_calls": [CALL | {"provider_specific_fields": {"thought_signature": "SEAL"}}],
            },
            "openai-chat",
        ),
        (ANSWER | {"reasoning_details": DETAILS}, "openai-chat"),
        (ANSWER | {"reasoning_content": "Hm.", "thinking_blocks": BLOCKS[:1]}, "anthropic"),
        ({"role": "assistant", "content": BLOCKS}, "anthropic"),
        (OUTPUT, "openai-responses"),
    ],
)
def test_a_signature_is_sent_on_its_own_wire_only(turn, wire):
    transcript = Transcript.from_json((normalize("Tide?") + turn).to_json())
    assert transcript[1].reasoning.count("Hm.") <= 1
    assert [name for name in wire_names()[:7] if "SEAL" in str(sent(name, transcript, "gemini-3"))] == [wire]


def test_the_ids_of_an_unsigned_turn_are_still_fitted():
    call = {"type": "tool_use", "id": "functions.tide:0", "name": "tide", "input": {}}
    assert "functions.tide" not in str(sent("anthropic", ["Tide?", {"role": "assistant", "content": [call]}]))


@pytest.mark.parametrize(
    "pieces",
    [OUTPUT, [{"role": "assistant", "content": [block]} for block in BLOCKS]],
    ids=["items", "blocks"],
)
def test_a_turn_may_be_added_piece_by_piece(pieces):
    transcript = normalize("Tide?")
    for piece in pieces:
        transcript += piece
    assert transcript == normalize(["Tide?", *pieces])
    assert len(transcript) == 2


def test_text_that_is_added_after_reasoning_joins_it():
    transcript = normalize(OUTPUT[0]) + ANSWER
    assert [item["type"] for item in sent("openai-responses", transcript)["input"]] == [
        "reasoning",
        "message",
    ]


def test_whole_answers_stay_apart():
    streamed = Message("assistant", "Hello.", status="completed")
    assert len(normalize([ANSWER, ANSWER, ANSWER | {"type": "message"}, streamed, OUTPUT[-1]])) == 5


def test_formats_mix_within_a_round_trip():
    answer = {"type": "tool_result", "tool_use_id": "call_1", "content": "Noon."}
    for reply in (RESULTS[0], user(answer), MappingProxyType(user(MappingProxyType(answer)))):
        transcript = normalize([{"role": "assistant", "tool_calls": [CALL]}, reply])
        assert transcript[1] == Message.tool(ToolResult("call_1", "Noon."))


def test_legacy_calls_keep_their_own_results():
    transcript = normalize("Tide?")
    for hour in ("Noon.", "Six."):
        transcript += {"role": "assistant", "content": None, "function_call": CALL["function"]}
        transcript += {"role": "function", "name": "tide", "content": hour}
    _, first, noon, second, six = sent("openai-chat", transcript)["messages"]
    assert (noon["content"], six["content"]) == ("Noon.", "Six.")
    assert first["tool_calls"][0]["id"] == noon["tool_call_id"] != six["tool_call_id"]
    assert second["tool_calls"][0]["id"] == six["tool_call_id"]


def test_the_output_of_a_hosted_tool_is_in_the_assistants_turn():
    call, output = RESPONSES["input"][-2:]
    hosted = call | {"environment": {"type": "container_auto"}}
    assert [message.role for message in normalize([hosted, output])] == ["assistant"]
    assert [message.role for message in normalize([call, output])] == ["assistant", "user"]
    assert sent("openai-responses", [call, output])["input"] == [call, output]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"role": "user", "name": "pilot", "content": "Hi"}, Message("user", "Hi", name="pilot")),
        (ANSWER | {"id": "7", "timestamp": 1, "prefix": False, "images": []}, Message.assistant("Noon.")),
        (ANSWER | {"cache_control": MARK | {"ttl": "1h"}}, Message.assistant(Text("Noon.", cache="long"))),
        (
            user({"type": "input_text", "text": "Hi", "prompt_cache_breakpoint": {"mode": "explicit"}}),
            Message.user(Text("Hi", cache="short")),
        ),
        (user(IMAGE | {"cache_control": MARK}), Message.user(Image(b"PNG", "image/png", cache="short"))),
        (
            user({"type": "image_url", "image_url": {"url": LINK, "detail": "low"}}),
            Message.user(Image(url=LINK, provider_data={"detail": "low"})),
        ),
        (
            user({"type": "video_url", "video_url": f"{LINK}.webm?t=1"}),
            Message.user(File(media_type="video/webm", url=f"{LINK}.webm?t=1")),
        ),
        (user({"type": "input_file", "file_data": "-_-_\n-w"}), Message.user(File(b"\xfb\xff\xbf\xfb"))),
        (
            user({"type": "document", "source": {"type": "url", "url": LINK}}),
            Message.user(File(media_type="application/pdf", url=LINK)),
        ),
        (
            {"role": "assistant", "content": None, "audio": AUDIO},
            Message.assistant(Text("Noon.", provider_data={"audio": AUDIO})),
        ),
        (
            ANSWER | {"annotations": [{"type": "file", "file": {"hash": "1"}}]},
            Message.assistant(
                Text("Noon.", (Citation(provider_data={"type": "file", "file": {"hash": "1"}}),))
            ),
        ),
        (
            ANSWER | {"images": [{"type": "image_url", "image_url": {"url": LINK}, "index": 0}]},
            Message.assistant("Noon.", Image(url=LINK)),
        ),
        (
            {"role": "assistant", "content": CHAT["messages"][-1]["content"]},
            Message.assistant(Reasoning("Hm.")),
        ),
        (
            {
                "role": "tool",
                "tool_call_id": "a",
                "content": ["1", {"type": "text", "text": "2", "cache_control": MARK}],
            },
            Message.tool(ToolResult("a", "1\n2", cache="short")),
        ),
        (
            RESULTS[0] | {"output": [{"type": "input_image", "image_url": LINK}]},
            Message.tool(ToolResult("call_1", "", attachments=(Image(url=LINK),))),
        ),
        (
            user({"type": "tool_result", "tool_use_id": "a", "is_error": True, "cache_control": MARK}),
            Message.tool(ToolResult("a", "", is_error=True, cache="short")),
        ),
        (Message("user", ("A", {"type": "text", "text": "B"})), Message.user("A", "B")),
    ],
)
def test_what_is_read(given, message):
    assert normalize(given).messages == (message,)


@pytest.mark.parametrize(
    ("given", "says"),
    [
        (ANSWER | {"tool_call": [CALL]}, "Message 1: cannot read the key 'tool_call'"),
        (ANSWER | {"prefix": True}, "the key 'prefix'"),
        (ANSWER | {"content": "", "notes": "Hm."}, "the key 'notes'"),
        (ANSWER | {"provider_specific_fields": {"citations": [1]}}, "the key 'citations'"),
        (user("Hi") | {"tool_calls": [CALL]}, "the key 'tool_calls'"),
        (user(BLOCKS[-1]), "only an assistant's message holds a part of type 'tool-call'"),
        (user("Hi", {"type": "text"}), "Message 1, content[1] lacks the key 'text'"),
        (user({"type": "text", "text": 7}), "content[0]: 'text' must be a string, not an integer"),
        (user({"type": "file", "file": {"file_id": "f"}}), "content[0], file: cannot read a 'file_id'"),
        (user({"type": "input_image", "file_id": "f"}), "'file_id'"),
        (user({"type": "image", "source": {"type": "file", "file_id": "f"}}), "'file_id'"),
        (user({"type": "search_result"}), "of type 'search_result'"),
        (user({"type": "container_upload", "file_id": "f"}), "of type 'container_upload'"),
        (user({"type": "image_url", "image_url": "data:image/png;base64,b'UE5H'"}), "not base64"),
        (user(IMAGE | {"cache_control": {"ttl": "2h"}}), "Unknown ttl '2h'"),
        ({"role": "assistant", "audio": {"id": "audio_1"}}, "'audio' without its words"),
        (
            ANSWER | {"tool_calls": [{"id": "a", "type": "custom"}]},
            "tool_calls[0]: cannot read a tool call of",
        ),
        ({"type": "item_reference", "id": "msg_1"}, "an item of type 'item_reference'"),
        ({"type": "function_call_output", "call_id": "a"}, "lacks the key 'output'"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(given, says):
    with pytest.raises(MisuseError) as raised:
        normalize(["Fine.", given])
    assert says in str(raised.value)


@pytest.mark.parametrize(
    ("reader", "body", "system"),
    [
        (chat, CHAT, "Be brief."),
        (responses, RESPONSES, "Be brief."),
        (anthropic, ANTHROPIC, "Be brief.\n\nBe kind."),
    ],
)
def test_a_request_gives_its_system_prompt_and_tools(reader, body, system):
    assert Transcript(reader.read_messages(body)).system == system
    assert reader.read_tools(body) == (ToolSpec("tide", "Tides.", SCHEMA, strict=True, cache="short"),)
    with pytest.raises(MisuseError, match=r"tools\[0\]: cannot read a tool of type 'web_search'"):
        reader.read_tools({"tools": [{"type": "web_search"}]})


def test_legacy_functions_are_tools():
    no_arguments = {"type": "object", "properties": {}}
    assert chat.read_tools({"functions": [{"name": "now"}]}) == (ToolSpec("now", "", no_arguments),)


def test_a_history_that_the_provider_stores_is_refused():
    with pytest.raises(MisuseError, match="'previous_response_id'"):
        responses.read_messages({"input": "Go on.", "previous_response_id": "resp_1"})


def test_later_edits_to_the_input_change_nothing():
    call = json.loads(json.dumps(CALL | SIGNED))
    (message,) = normalize({"role": "assistant", "tool_calls": [call]})
    call["extra_content"].clear()
    assert message.tool_calls[0].provider_data == SIGNED
