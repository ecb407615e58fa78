import pytest
from openai.types.chat import ChatCompletionMessage

from rxllm import File, Image, Message, MisuseError, Reasoning, Text, ToolCall, ToolResult, normalize

LINK = "https://example.com/a"
CALL = {"id": "a", "type": "function", "function": {"name": "tide", "arguments": '{"n":1}'}}


def test_forms_mix():
    mixed = iter([{"role": "developer", "content": "Be brief."}, "Hi.", Message("assistant", "Hello.")])
    assert list(normalize(mixed)) == [
        Message.system("Be brief."),
        Message.user("Hi."),
        Message.assistant("Hello."),
    ]


@pytest.mark.parametrize(
    ("given", "part"),
    [
        ({"type": "input_text", "text": "Hi."}, Text("Hi.")),
        ({"type": "image_url", "image_url": {"url": LINK}}, Image(url=LINK)),
        ({"type": "input_image", "image_url": "data:image/png;base64,UE5H"}, Image(b"PNG", "image/png")),
        (
            {"type": "image_url", "image_url": "data:image/svg+xml,%3Csvg/%3E"},
            Image(b"<svg/>", "image/svg+xml"),
        ),
        (
            {"type": "file", "file": {"file_data": "JVBERg==", "filename": "a.pdf"}},
            File(b"%PDF", name="a.pdf"),
        ),
        ({"type": "input_file", "file_url": LINK}, File(url=LINK)),
        (
            {"type": "input_audio", "input_audio": {"data": "SUQz", "format": "mp3"}},
            File(b"ID3", "audio/mp3"),
        ),
    ],
)
def test_parts(given, part):
    assert normalize({"role": "user", "content": [given]})[0] == Message.user(part)


@pytest.mark.parametrize("form", [dict, ChatCompletionMessage])
def test_a_tool_round_trip(form):
    calling = form(role="assistant", content=None, reasoning_content="Hm.", tool_calls=[CALL])
    assert list(normalize([calling, {"role": "tool", "tool_call_id": "a", "content": "High."}])) == [
        Message.assistant(Reasoning("Hm."), ToolCall("a", "tide", {"n": 1}, '{"n":1}')),
        Message.tool(ToolResult("a", "High.")),
    ]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (7, "Message 1: expected a string, a Message or a dict, not int"),
        ({"content": "Hi."}, "Message 1 lacks the key 'role'"),
        ({"role": "user", "text": "Hi."}, "Message 1 lacks the key 'content'"),
        ({"role": "tool", "content": "Hi."}, "Message 1 lacks the key 'tool_call_id'"),
        ({"role": "asistant", "content": ""}, "Did you mean 'assistant'"),
        (Message("bot"), "Unknown role 'bot'"),
        ({"role": "user", "content": [{"type": "hologram"}]}, "cannot read the content part"),
        ({"role": "system", "content": [Image(url=LINK)]}, "holds only text"),
    ],
)
def test_bad_input_is_named(given, message):
    with pytest.raises(MisuseError, match=message):
        normalize(["Fine.", given])
