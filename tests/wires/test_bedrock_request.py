import pytest
from msgspec.structs import replace

from rxllm.protocol.errors import MisuseError
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import File, Image, ProviderPart, Reasoning, ToolCall, ToolResult, ToolSpec
from rxllm.protocol.transcript import normalize
from rxllm.wires.bedrock.request import encode
from rxllm.wires.request import OutputSchema, Request
from tests.wires.vendors import validate

SCHEMA = {"type": "object", "properties": {}}
CLOSED = '{"type":"object","properties":{},"additionalProperties":false}'
TOOLS = (ToolSpec("f", "", SCHEMA),)
PICTURE, SENT_PICTURE = Image(b"png", "image/png"), {"image": {"format": "png", "source": {"bytes": "cG5n"}}}
CALL = ToolCall("one", "f", {})


def body(*messages, **fields):
    encoded = encode(Request(model="m", transcript=normalize(messages or "Hi"), **fields))
    validate("bedrock", encoded.body)
    return encoded.body


def own(*parts, status="completed"):
    return replace(Message.assistant(*parts), wire="bedrock", model="m", status=status)


def test_every_option():
    options = {"max_tokens": 9, "temperature": 0, "top_p": 0.5, "top_k": 4, "seed": 1, "stop": ("END",)}
    point = {"cachePoint": {"type": "default", "ttl": "1h"}}
    assert body(
        Message.system("Be brief."),
        Message.user("Hi", PICTURE),
        tools=TOOLS,
        tool_choice="f",
        output=OutputSchema("out", SCHEMA),
        prompt_cache="long",
        **options,
    ) == {
        "messages": [{"role": "user", "content": [{"text": "Hi"}, SENT_PICTURE, point]}],
        "system": [{"text": "Be brief."}, point],
        "inferenceConfig": {"maxTokens": 9, "temperature": 0, "topP": 0.5, "stopSequences": ["END"]},
        "toolConfig": {
            "tools": [{"toolSpec": {"name": "f", "inputSchema": {"json": SCHEMA}}}],
            "toolChoice": {"tool": {"name": "f"}},
        },
        "outputConfig": {
            "textFormat": {
                "type": "json_schema",
                "structure": {"jsonSchema": {"name": "out", "schema": CLOSED}},
            }
        },
        "additionalModelRequestFields": {"top_k": 4},
    }


def test_options_that_add_nothing():
    sent = body(tools=TOOLS, tool_choice="none", prompt_cache="short", dialect={"cache_points": False})
    assert sent == {"messages": [{"role": "user", "content": [{"text": "Hi"}]}]}


@pytest.mark.parametrize(
    ("thinking", "level", "fields"),
    [
        ("budget", "low", {"thinking": {"type": "enabled", "budget_tokens": 2048}}),
        ("adaptive", "off", {"thinking": {"type": "disabled"}}),
        (
            "adaptive",
            "max",
            {"thinking": {"type": "adaptive", "display": "summarized"}, "output_config": {"effort": "max"}},
        ),
        ("nova", "low", {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": "low"}}),
        ("nova", "off", {"reasoningConfig": {"type": "disabled"}}),
        ("effort", "high", {"reasoning_effort": "high"}),
    ],
)
def test_reasoning(thinking, level, fields):
    sent = body(reasoning=level, reasoning_budget=2048, dialect={"thinking": thinking})
    assert sent["additionalModelRequestFields"] == fields


def test_a_forced_call_goes_without_a_thinking_budget():
    sent = body(tools=TOOLS, tool_choice="required", reasoning="low", reasoning_budget=2048)
    assert (sent["toolConfig"]["toolChoice"], sent.get("additionalModelRequestFields")) == ({"any": {}}, None)


@pytest.mark.parametrize(("schema", "dialect"), [(SCHEMA, {"json_schema": False}), ({"type": "object"}, {})])
def test_a_schema_that_cannot_be_enforced_is_asked_for(schema, dialect):
    sent = body(output=OutputSchema("out", schema), dialect=dialect)
    assert "outputConfig" not in sent
    assert '{"type":"object"' in sent["system"][0]["text"]


def test_novas_top_k():
    sent = body(top_k=4, dialect={"top_k_field": "inferenceConfig.topK"})
    assert sent["additionalModelRequestFields"] == {"inferenceConfig": {"topK": 4}}


def test_an_arn_stays_one_segment_of_the_path():
    path = encode(Request(model="arn:aws:bedrock:r:1:profile/m?v", transcript=normalize("Hi"))).path
    assert path == "/model/arn:aws:bedrock:r:1:profile%2Fm%3Fv/converse-stream"


def test_its_own_turn_goes_back_and_roles_alternate():
    turn = own(Reasoning("Hm.", "sig"), Reasoning("", encrypted_content="YQ=="), "a", " ", "b", CALL, " ")
    failure = Message.tool(ToolResult("one", "No.", is_error=True, attachments=(PICTURE,)))
    _, assistant, user = body("Hi", turn, failure, "More.", tools=TOOLS)["messages"]
    assert assistant["content"] == [
        {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "sig"}}},
        {"reasoningContent": {"redactedContent": "YQ=="}},
        {"text": "a b"},
        {"toolUse": {"toolUseId": "one", "name": "f", "input": {}}},
    ]
    assert user["content"] == [
        {"toolResult": {"toolUseId": "one", "content": [{"text": "No."}], "status": "error"}},
        {"text": "From the tool call one:"},
        SENT_PICTURE,
        {"text": "More."},
    ]
    user = body("Hi", turn, failure, dialect={"result_status": False})["messages"][2]
    assert user["content"] == [
        {"toolResult": {"toolUseId": "one", "content": [{"text": "Error: No."}, SENT_PICTURE]}}
    ]


@pytest.mark.parametrize(
    ("status", "dialect", "sent"),
    [("completed", {}, True), ("cancelled", {}, False), ("completed", {"reasoning_back": False}, False)],
)
def test_unsigned_reasoning(status, dialect, sent):
    assistant = body("Hi", own(Reasoning("Hm."), "So.", status=status), dialect=dialect)["messages"][1]
    assert ({"reasoningContent": {"reasoningText": {"text": "Hm."}}} in assistant["content"]) is sent


@pytest.mark.parametrize("options", [{}, {"tools": TOOLS, "tool_choice": "none"}])
def test_tool_blocks_in_history_always_have_a_tool_config(options):
    used = {"toolUse": {"toolUseId": "s", "name": "nova_grounding", "input": {}, "type": "server_tool_use"}}
    turn = own(ProviderPart("toolUse", used, "nova_grounding"), CALL)
    server_tool, tool = body("Hi", turn, **options)["toolConfig"]["tools"]
    assert server_tool == {"systemTool": {"name": "nova_grounding"}}
    assert (tool["toolSpec"]["name"], tool["toolSpec"]["description"]) == (
        "f",
        "This tool is not available now. Do not call it.",
    )


def test_documents_get_legal_names_of_their_own_and_some_text():
    files = [File(b"a", name="q1_report.pdf")] * 2 + [File(None, "text/x-python", "s3://bucket/a.py")]
    *documents, text = body(Message.user(*files))["messages"][0]["content"]
    assert [each["document"] for each in documents] == [
        {"format": "pdf", "name": "q1 report pdf", "source": {"bytes": "YQ=="}},
        {"format": "pdf", "name": "q1 report pdf (2)", "source": {"bytes": "YQ=="}},
        {"format": "txt", "name": "document", "source": {"s3Location": {"uri": "s3://bucket/a.py"}}},
    ]
    assert text == {"text": "See the attached document."}


@pytest.mark.parametrize(
    ("part", "message"),
    [
        (File(b"a", "application/zip"), "takes no application/zip"),
        (Image(url="https://files.test/a.png"), "cannot fetch"),
    ],
)
def test_media_that_bedrock_cannot_take(part, message):
    with pytest.raises(MisuseError, match=message):
        body(Message.user(part))
