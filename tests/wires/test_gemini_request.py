import pytest
from msgspec.structs import replace

from rxllm.protocol.messages import Message
from rxllm.protocol.parts import File, Image, ProviderPart, Reasoning, Text, ToolCall, ToolResult, ToolSpec
from rxllm.protocol.transcript import normalize
from rxllm.wires.gemini.request import NO_SIGNATURE, encode
from rxllm.wires.history import OPENING
from rxllm.wires.request import OutputSchema, Request
from tests.wires.vendors import validate

SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}}
TOOLS = (ToolSpec("f", "Does it.", SCHEMA),)
PICTURE, SENT_PICTURE = Image(b"png", "image/png"), {"inlineData": {"mimeType": "image/png", "data": "cG5n"}}


def body(*messages, **fields):
    encoded = encode(Request(model="gemini-x", transcript=normalize(messages or "Hi"), **fields))
    validate("gemini", encoded.body)
    return encoded.body


def own(*parts):
    return replace(Message.assistant(*parts), wire="gemini", model="gemini-x", status="completed")


def test_every_option():
    options = {"max_tokens": 9, "temperature": 0, "top_p": 0.5, "top_k": 4, "seed": 0, "stop": ("END",)}
    assert body(
        Message.system("Be brief."),
        Message.user("Hi", PICTURE, File(url="gs://b/a.pdf"), File(url="https://video.test/watch?v=1")),
        tools=TOOLS,
        tool_choice="f",
        output=OutputSchema("out", SCHEMA),
        dialect={"stream_arguments": True},
        **options,
    ) == {
        "contents": [
            {
                "role": "user",
                "parts": [
                    {"text": "Hi"},
                    SENT_PICTURE,
                    {"fileData": {"fileUri": "gs://b/a.pdf", "mimeType": "application/pdf"}},
                    {"fileData": {"fileUri": "https://video.test/watch?v=1"}},
                ],
            }
        ],
        "systemInstruction": {"parts": [{"text": "Be brief."}]},
        "tools": [
            {
                "functionDeclarations": [
                    {"name": "f", "description": "Does it.", "parametersJsonSchema": SCHEMA}
                ]
            }
        ],
        "toolConfig": {
            "functionCallingConfig": {
                "mode": "ANY",
                "allowedFunctionNames": ["f"],
                "streamFunctionCallArguments": True,
            }
        },
        "generationConfig": {
            "maxOutputTokens": 9,
            "temperature": 0,
            "topP": 0.5,
            "topK": 4,
            "seed": 0,
            "stopSequences": ["END"],
            "responseMimeType": "application/json",
            "responseJsonSchema": SCHEMA,
        },
    }


def test_a_schema_that_cannot_go_with_tools_is_asked_for():
    options = {"output": OutputSchema("out", SCHEMA), "dialect": {"schema_with_tools": False}}
    assert body(**options)["generationConfig"]["responseJsonSchema"] == SCHEMA
    sent = body(tools=TOOLS, **options)
    assert "generationConfig" not in sent
    assert '"properties":{"a"' in sent["systemInstruction"]["parts"][0]["text"]


def test_no_option():
    assert body(tool_choice="required") == {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}


@pytest.mark.parametrize(("choice", "mode"), [("auto", "AUTO"), ("none", "NONE"), ("required", "ANY")])
def test_tool_choice(choice, mode):
    assert body(tools=TOOLS, tool_choice=choice)["toolConfig"] == {"functionCallingConfig": {"mode": mode}}


@pytest.mark.parametrize(
    ("thinking", "level", "config"),
    [
        ("budget", "off", {"thinkingBudget": 0}),
        ("budget", "low", {"thinkingBudget": 2048, "includeThoughts": True}),
        ("level", "low", {"thinkingLevel": "LOW", "includeThoughts": True}),
        ("level", "off", {"thinkingLevel": "MINIMAL"}),
    ],
)
def test_reasoning(thinking, level, config):
    sent = body(reasoning=level, reasoning_budget=2048, dialect={"thinking": thinking})
    assert sent["generationConfig"] == {"thinkingConfig": config}


@pytest.mark.parametrize(("id", "quoted"), [("models/gemini-x", "gemini-x"), ("../a?b#c", "..%2Fa%3Fb%23c")])
def test_the_id_stays_inside_the_path(id, quoted):
    path = encode(Request(model=id, transcript=normalize("Hi"))).path
    assert path == f"/models/{quoted}:streamGenerateContent?alt=sse"


def test_its_own_turn_goes_back_with_each_signature_on_its_part():
    code = {"executableCode": {"code": "1"}, "thoughtSignature": "Qw=="}
    turn = own(
        Reasoning("Hm.", "QQ=="),
        Text("Hi", provider_data={"thoughtSignature": "Qg=="}),
        ProviderPart("executableCode", code, "code_execution"),
        ToolCall("one", "f", {}, provider_data={"id": "one", "thoughtSignature": "RA=="}),
        ToolCall("made-up", "f", {"a": "b"}),
        ProviderPart("groundingMetadata", {"webSearchQueries": ["q"]}),
    )
    results = Message.tool(
        ToolResult("made-up", "No.", is_error=True), ToolResult("one", "Yes.", attachments=(PICTURE,))
    )
    assert [
        (each["role"], *each["parts"]) for each in body("Hi", turn, results, "More.")["contents"][1:]
    ] == [
        (
            "model",
            {"text": "Hm.", "thought": True, "thoughtSignature": "QQ=="},
            {"text": "Hi", "thoughtSignature": "Qg=="},
            code,
            {"functionCall": {"id": "one", "name": "f", "args": {}}, "thoughtSignature": "RA=="},
            {"functionCall": {"name": "f", "args": {"a": "b"}}},
        ),
        (
            "user",
            {"functionResponse": {"id": "one", "name": "f", "response": {"output": "Yes."}}},
            {"functionResponse": {"name": "f", "response": {"error": "No."}}},
        ),
        ("user", SENT_PICTURE, {"text": "More."}),
    ]


@pytest.mark.parametrize(
    ("origin", "dialect", "first"),
    [
        ({"wire": "anthropic"}, {}, NO_SIGNATURE),
        ({"status": "cancelled"}, {}, NO_SIGNATURE),
        ({"wire": "anthropic"}, {"signed_calls": False}, None),
        ({}, {}, None),
    ],
)
def test_the_first_call_of_another_model_gets_the_placeholder(origin, dialect, first):
    turn = replace(own("So.", ToolCall("a", "f", {}), ToolCall("b", "f", {})), **origin)
    opening, model, _ = body(turn, dialect=dialect)["contents"]
    assert opening == {"role": "user", "parts": [{"text": OPENING}]}
    assert [part.get("thoughtSignature") for part in model["parts"]] == [None, first, None]
