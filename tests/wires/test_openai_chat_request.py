import json
import re

import pytest
from msgspec.structs import replace
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

from rxllm import (
    File,
    Image,
    Message,
    MisuseError,
    ProviderPart,
    Reasoning,
    ToolCall,
    ToolResult,
    ToolSpec,
    normalize,
)
from rxllm.wires.openai_chat.request import encode
from rxllm.wires.request import OutputSchema, Request
from tests.wires.sdk_types import conforming

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = (ToolSpec("tide", "The tide.", CITY), ToolSpec("moon", "The moon.", CITY))
CALL = ToolCall("call_1", "tide", {"city": "Bath"})
SENT_CALL = {"id": "call_1", "type": "function", "function": {"name": "tide", "arguments": '{"city":"Bath"}'}}
LINK = "https://example.com/a.pdf"


def encoded(*messages, **fields):
    return encode(Request(model="model", transcript=normalize(messages or "Hi."), **fields)).body


def body(*messages, **fields):
    return conforming(encoded(*messages, **fields), CompletionCreateParamsStreaming)


def own(*parts):
    return replace(Message.assistant(*parts), wire="openai-chat", model="model")


def test_every_option():
    options = {"tools": TOOLS[:1], "tool_choice": "tide", "output": OutputSchema("city", CITY)}
    options |= {"max_tokens": 9, "temperature": 0, "top_p": 0.5, "seed": 0, "stop": ("END",)}
    options |= {"reasoning": "off", "prompt_cache": "long"}
    dialect = {"max_tokens_field": "max_completion_tokens", "json_schema": "strict", "cache": "retention"}
    assert body(Message.system("Be brief."), "Hi.", dialect=dialect, **options) == {
        "model": "model",
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi."}],
        "stream": True,
        "stream_options": {"include_usage": True},
        "tools": [
            {"type": "function", "function": {"name": "tide", "description": "The tide.", "parameters": CITY}}
        ],
        "tool_choice": {"type": "function", "function": {"name": "tide"}},
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "city", "schema": CITY | {"additionalProperties": False}, "strict": True},
        },
        "temperature": 0,
        "top_p": 0.5,
        "seed": 0,
        "stop": ["END"],
        "max_completion_tokens": 9,
        "reasoning_effort": "none",
        "prompt_cache_retention": "24h",
    }


@pytest.mark.parametrize(
    ("control", "on", "off"),
    [
        ("effort", {"reasoning_effort": "low"}, {"reasoning_effort": "none"}),
        ("effort-default", {"reasoning_effort": "default"}, {"reasoning_effort": "none"}),
        ("object", {"reasoning": {"effort": "low"}}, {"reasoning": {"effort": "none"}}),
        ("enabled", {"reasoning": {"enabled": True}}, {"reasoning": {"enabled": False}}),
        ("thinking", {"thinking": {"type": "enabled"}}, {"thinking": {"type": "disabled"}}),
        (
            "thinking-and-effort",
            {"thinking": {"type": "enabled"}, "reasoning_effort": "low"},
            {"thinking": {"type": "disabled"}},
        ),
        ("enable_thinking", {"enable_thinking": True, "thinking_budget": 2048}, {"enable_thinking": False}),
        (
            "chat_template_kwargs",
            {"chat_template_kwargs": {"enable_thinking": True, "reasoning_effort": "low"}},
            {"chat_template_kwargs": {"enable_thinking": False}},
        ),
    ],
)
def test_reasoning_controls(control, on, off):
    dialect = {"reasoning_control": control}
    assert encoded(dialect=dialect) == encoded()
    assert encoded(dialect=dialect, reasoning="low", reasoning_budget=2048) == encoded() | on
    assert encoded(dialect=dialect, reasoning="off") == encoded() | off


@pytest.mark.parametrize(("named", "names"), [(True, ["tide", "moon"]), (False, ["moon"])])
def test_a_named_tool(named, names):
    sent = body(tools=TOOLS, tool_choice="moon", dialect={"named_tool_choice": named})
    assert [tool["function"]["name"] for tool in sent["tools"]] == names
    assert (sent["tool_choice"] == "required") is not named


def test_a_schema_outside_the_strict_subset_is_sent_as_it_is():
    schema = CITY | {"additionalProperties": {"type": "string"}}
    sent = body(output=OutputSchema("x", schema), dialect={"json_schema": "strict"})
    assert sent["response_format"]["json_schema"] == {"name": "x", "schema": schema}


@pytest.mark.parametrize(("support", "format"), [("json-object", {"type": "json_object"}), ("prompt", None)])
def test_a_server_without_schemas_is_asked_in_words(support, format):
    sent = body(output=OutputSchema("x", CITY), dialect={"json_schema": support})
    assert sent.get("response_format") == format
    assert json.loads(sent["messages"][0]["content"].splitlines()[-1]) == CITY


def test_cache_marks():
    history = (Message.system("Rules."), "One.", own("Two."), "Three.")
    assert encoded(*history, prompt_cache="short") == encoded(*history)
    sent = encoded(*history, prompt_cache="short", dialect={"cache": "cache_control"})
    mark = {"cache_control": {"type": "ephemeral"}}
    assert [message["content"] for message in sent["messages"]] == [
        [{"type": "text", "text": "Rules.", **mark}],
        "One.",
        "Two.",
        [{"type": "text", "text": "Three.", **mark}],
    ]


def test_media():
    files = File(b"%PDF", name="a.pdf"), File(b"ID3", "audio/mpeg"), File(b"a,b", name="t.csv")
    assert body(Message.user(Image(b"PNG", "image/png"), *files))["messages"][0]["content"] == [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,UE5H"}},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,JVBERg=="}},
        {"type": "input_audio", "input_audio": {"data": "SUQz", "format": "mp3"}},
        {"type": "text", "text": "t.csv:\n\na,b"},
    ]


def test_a_file_by_url():
    def block(**dialect):
        return encoded(Message.user(File(url=LINK)), dialect=dialect)["messages"][0]["content"][0]

    assert block(files="document_url") == {"type": "document_url", "document_url": LINK}
    assert block(files="file-or-url") == {"type": "file", "file": {"filename": "file.pdf", "file_data": LINK}}
    with pytest.raises(MisuseError, match="cannot fetch"):
        block()


def test_attachments_follow_the_results():
    answer = ToolResult("call_1", "", attachments=(Image(url=LINK),))
    assert body("Hi.", own(CALL), Message.tool(answer))["messages"][1:] == [
        {"role": "assistant", "tool_calls": [SENT_CALL]},
        {"role": "tool", "tool_call_id": "call_1", "content": "(no output)"},
        {
            "role": "user",
            "content": [
                {"type": "text", "text": "From the tool call call_1:"},
                {"type": "image_url", "image_url": {"url": LINK}},
            ],
        },
    ]


def test_an_answer_with_nothing_to_send_is_left_out():
    assert body("Draw.", own(Image(url=LINK)), "Again.")["messages"] == [
        {"role": "user", "content": "Draw.\n\nAgain."}
    ]


@pytest.mark.parametrize(
    ("field", "sent"),
    [
        ("reasoning_content", {"content": "Yes.", "reasoning_content": "Hm."}),
        ("reasoning", {"content": "Yes.", "reasoning": "Hm."}),
        (None, {"content": "Yes."}),
        (
            "content",
            {
                "content": [
                    {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]},
                    {"type": "text", "text": "Yes."},
                ]
            },
        ),
    ],
)
def test_reasoning_goes_back(field, sent):
    turn = encoded("Hi.", own(Reasoning("Hm."), "Yes."), dialect={"reasoning_field": field})["messages"][1]
    assert turn == {"role": "assistant", **sent}


def test_reasoning_details_take_the_place_of_the_text():
    details = {"reasoning_details": [{"type": "reasoning.text", "text": "Hm.", "signature": "sig"}]}
    turn = encoded("Hi.", own(Reasoning("Hm."), "Yes.", ProviderPart("reasoning_details", details)))
    assert turn["messages"][1] == {"role": "assistant", "content": "Yes.", **details}


def test_another_models_call_is_fitted_to_the_server():
    foreign = replace(Message.assistant(Reasoning("Mine.", "sig"), CALL), wire="anthropic", model="claude")
    dialect = {"reasoning_required": True, "call_ids": "[a-zA-Z0-9]{9}"}
    _, turn, answer = encoded("Hi.", foreign, dialect=dialect)["messages"]
    assert turn["reasoning_content"] == " "
    assert re.fullmatch("[a-zA-Z0-9]{9}", answer["tool_call_id"])
    assert turn["tool_calls"][0]["id"] == answer["tool_call_id"]
