from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rxllm import (
    Citation,
    File,
    Image,
    Message,
    MisuseError,
    ProviderPart,
    Reasoning,
    Refusal,
    Text,
    ToolCall,
    ToolResult,
    ToolSpec,
    Transcript,
    Usage,
    normalize,
)

SAVED = Path(__file__).with_name("transcript-v1.json")
TIDE, MOON = ToolSpec("tide", "The tide.", {"type": "object"}), ToolSpec("moon", "", {})
EVERYTHING = normalize(
    [
        Message.system(
            "Be brief.", sections={"plan": "Look.", "old": None}, add_tools=[TIDE], remove_tools=["x"]
        ),
        Message.user(
            "Café ☕?", Image(b"\x89PNG", "image/png"), File(url="https://example.com/a", name="a.pdf")
        ),
        Message(
            "assistant",
            (
                Reasoning("Hm.", "sig", "sealed", {"id": "rs_1"}),
                Text("High.", (Citation(url="https://example.com", start=0, end=4),)),
                Refusal("No."),
                ProviderPart("server_tool_use", {"input": {"n": 1.5}}, "web_search"),
                ToolCall("a", "tide", {"city": None}, '{"city":null}'),
                ToolCall("b", "tide", None, '{"ci', "It was cut off."),
            ),
            model="acme/big",
            provider="acme",
            wire="anthropic",
            status="incomplete",
            reason="length",
            usage=Usage(10, 5, reported_cost=Decimal("0.10")),
            fingerprint=7,
            call_order=(1, 0),
        ),
        Message.tool(ToolResult("a", "Failed.", "tide", True, (Image(url="https://example.com/b"),))),
    ]
)


def test_system_messages_fold():
    transcript = normalize(
        [
            Message.system("One.", sections={"a": "A.", "b": "B.", "c": "C."}, add_tools=[MOON]),
            "Hi.",
            Message.system("Two.", sections={"a": "New A.", "b": None}, remove_tools=["tide", "absent"]),
        ]
    )
    assert (transcript.system, transcript.tools([TIDE])) == ("One.\n\nTwo.\n\nNew A.\n\nC.", (MOON,))
    assert (transcript[:2].system, transcript[:2].tools([TIDE])) == ("One.\n\nA.\n\nB.\n\nC.", (TIDE, MOON))


def test_adding_makes_a_new_transcript():
    first = normalize("One.")
    assert [message.text for message in first + "Two." + [{"role": "user", "content": "3"}]] == [
        "One.",
        "Two.",
        "3",
    ]
    assert len(first) == 1


def test_version_1_still_loads():
    assert Transcript.from_json(SAVED.read_bytes()) == EVERYTHING


def test_everything_survives_saving():
    assert Transcript.from_json(EVERYTHING.to_json()) == EVERYTHING


@given(st.text(), st.binary())
def test_any_text_and_bytes_survive_saving(text, data):
    transcript = normalize(Message.user(text, File(data)))
    assert Transcript.from_json(transcript.to_json()) == transcript


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_by_an_editor_loads(encoding):
    assert Transcript.from_json(SAVED.read_text("utf-8").encode(encoding)) == EVERYTHING


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[]", "does not say"),
        ("", "not JSON"),
        ('{"format": "rxllm.transcript", "version": 1, "mesages": []}', 'no "messages"'),
        (SAVED.read_text("utf-8").replace("1.5", "NaN"), "holds NaN"),
        (SAVED.read_text("utf-8").replace('"signature"', '"signatur"'), r"'signatur' - at .*content\[0\]"),
        ('{"format": "rxllm.transcript", "version": 2}', "its version is 2"),
        ('{"format": "rxllm.transcript",\n', "line 2"),
        (
            '{"format": "rxllm.transcript", "version": 1, "messages": [{"role": "bot"}]}',
            r"messages\[0\].role",
        ),
    ],
    ids=range(8),
)
def test_a_bad_file_is_refused_with_the_cause(text, message):
    with pytest.raises(MisuseError, match=message):
        Transcript.from_json(text)


def test_the_constructors_take_loose_input():
    assert Transcript(["Hi"]) == Transcript((Message("user", "Hi"),)) == Transcript((Message.user("Hi"),))
