import re
from base64 import b64encode
from random import Random

import pytest
from msgspec.structs import replace

from rxllm.protocol.errors import MisuseError
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import (
    UNKNOWN_OUTCOME,
    Citation,
    File,
    Image,
    ProviderPart,
    Reasoning,
    Refusal,
    Text,
    ToolCall,
    ToolResult,
    ToolSpec,
)
from rxllm.protocol.transcript import normalize
from rxllm.wires import Request
from rxllm.wires.history import (
    FROM_ASSISTANT,
    NO_OUTPUT,
    OPENING,
    PLAIN_IDS,
    from_user_first,
    sendable,
    written_by,
)
from rxllm.wires.media import base64_of, media_type_of, url_of

PICTURE = Image(b"png", "image/png")
THOUGHT = Reasoning("Hm.", "signed")
SEARCH = ProviderPart("server_tool_use", {"id": "s"}, "search")
FOUND = ProviderPart("search_result", {"id": "s"})


def request(*messages, model="big", **fields):
    return Request(provider="acme", model=model, transcript=normalize(messages), **fields)


def said(*parts, **fields):
    origin = {"model": "acme/big", "provider": "acme", "wire": "w", "status": "completed"}
    return replace(Message.assistant(*parts), **origin | fields)


def sent(*messages, call_ids=PLAIN_IDS, **fields):
    return [(turn.role, *turn.content) for turn in sendable(request(*messages, **fields), "w", call_ids)]


def call(id, name="f"):
    return ToolCall(id, name, {}, "{}")


def answer(id, text="ok", **fields):
    return ToolResult(id, text, "f", **fields)


BOUND = said(
    THOUGHT,
    SEARCH,
    FOUND,
    Text("Hi", (Citation(url="u"),), {"id": "m"}),
    Text("", provider_data={"signature": "s"}),
    replace(call("a"), provider_data={"signature": "s"}),
)


def test_a_model_gets_back_all_that_it_wrote():
    assert sent(BOUND)[0] == ("assistant", *BOUND.content)


@pytest.mark.parametrize(
    "other",
    [
        {"model": "acme/small"},
        {"wire": "x"},
        {"provider": "b", "model": "b/big"},
        {"wire": None, "model": "acme/small"},
    ],
)
def test_another_model_gets_nothing_that_is_bound_to_the_first(other):
    assert sent(replace(BOUND, **other))[0] == ("assistant", Text("Hi"), call("a"))


@pytest.mark.parametrize(
    ("fields", "own"),
    [
        ({"model": "acme/big-2025-01-31"}, True),
        ({"model": "acme/alias", "response_model": "big@20250131"}, True),
        ({"model": "big-latest", "provider": None}, True),
        ({"model": None, "provider": None}, True),
        ({"wire": None, "status": "cancelled"}, True),
        ({"model": "acme/big-2"}, False),
        ({"model": "big", "provider": None, "wire": None}, False),
    ],
)
def test_who_wrote_a_message(fields, own):
    assert written_by(said("Hi", **fields), request(), "w") is own


def test_reasoning_written_by_hand_is_sent():
    turn = {"role": "assistant", "content": "Hi", "reasoning_content": "Hm."}
    assert sent(turn) == [("assistant", Reasoning("Hm."), Text("Hi"))]


def test_nothing_empty_is_sent():
    turns = sent(
        Message.system("Be brief."),
        Message.user(" ", "Hi"),
        "",
        said("", " \n", Reasoning("")),
        said(THOUGHT),
        said("a", " ", "", Refusal("no"), call("a")),
        Message.tool(answer("a", " ")),
    )
    assert turns == [
        ("user", Text("Hi")),
        ("assistant", Text("a"), Text(" "), Text("no"), call("a")),
        ("tool", answer("a", NO_OUTPUT)),
    ]


def test_every_call_is_answered_at_once_and_in_order():
    invalid = ToolCall("c", "f", None, '{"x', "Cut off.")
    turns = sent(said(call("a"), call("b"), invalid), "Hurry.", Message.tool(answer("b")))
    assert turns == [
        ("assistant", call("a"), call("b"), ToolCall("c", "f", {}, "{}", "Cut off.")),
        (
            "tool",
            answer("a", UNKNOWN_OUTCOME, is_error=True),
            answer("b"),
            answer("c", 'Cut off.\nThe arguments that you wrote:\n{"x', is_error=True),
        ),
        ("user", Text("Hurry.")),
    ]


def test_calls_go_back_in_the_order_of_their_results():
    turns = sendable(request(said(call("b"), call("a"), call_order=(1, 0))), "w")
    assert [part.id for part in turns[0].content] == [part.id for part in turns[0].tool_calls] == ["a", "b"]
    assert [result.call_id for result in turns[1].content] == ["a", "b"]


def test_a_result_without_a_call_becomes_the_users_words():
    turns = sent(Message.tool(answer("gone", attachments=(PICTURE,))), "Hi")
    assert turns == [("user", Text("Result of a tool call: ok"), PICTURE), ("user", Text("Hi"))]


def test_ids_are_rewritten_to_the_rules_of_the_api_and_stay_the_same_as_history_grows():
    nine = "[a-zA-Z0-9]{9}"
    history = [
        said(call("toolu_01|long"), call("abcdefghi"), wire="x"),
        Message.tool(answer("toolu_01|long")),
    ]
    (_, first, second), (_, *results) = turns = sent(*history, call_ids=nine)
    assert re.fullmatch(nine, first.id)
    assert second.id == "abcdefghi"
    assert [(result.call_id, result.content) for result in results] == [
        (first.id, "ok"),
        (second.id, UNKNOWN_OUTCOME),
    ]
    assert sent(*history, said(call("more")), call_ids=nine)[:2] == turns


def test_a_server_gets_its_own_ids_back_but_never_one_twice():
    turns = sent(*[said(call("functions.f:0")), Message.tool(answer("functions.f:0"))] * 2)
    assert turns[0][1].id == turns[1][1].call_id == "functions.f:0" != turns[2][1].id == turns[3][1].call_id
    assert turns[3][1].content == "ok"


def test_a_name_that_the_model_made_up_is_made_legal():
    turns = sent(
        said(call("a", "multi.use x"), call("b", ""), call("c", "my.tool")),
        tools=(ToolSpec("my.tool", "", {}),),
    )
    assert [part.name for part in turns[0][1:]] == ["multi_use_x", "unnamed", "my.tool"]


@pytest.mark.parametrize(
    ("status", "kept"),
    [
        ("completed", (SEARCH, FOUND, Text("Hi"), THOUGHT, SEARCH)),
        ("incomplete", (SEARCH, FOUND, Text("Hi"))),
        ("failed", (Text("Hi"),)),
    ],
)
def test_a_turn_that_was_cut_does_not_end_in_half_of_something(status, kept):
    assert sent(said(SEARCH, FOUND, "Hi", THOUGHT, SEARCH, status=status)) == [("assistant", *kept)]


def test_another_models_picture_moves_to_a_users_turn():
    drawn = replace(PICTURE, provider_data={"signature": "s"})
    assert sent(said("Here.", drawn)) == [("assistant", Text("Here."), drawn)]
    assert sent(said("Here.", drawn, wire="x")) == [
        ("assistant", Text("Here.")),
        ("user", Text(FROM_ASSISTANT), PICTURE),
    ]


def test_a_provider_part_from_the_user_goes_only_to_the_model_that_it_answers():
    approval = Message("user", (ProviderPart("approval", {"approve": True}),))
    assert sent(said("May I?"), approval)[1:] == [("user", *approval.content)]
    assert sent(said("May I?", wire="x"), approval)[1:] == []


def test_the_transcript_is_not_changed():
    asked = request(replace(BOUND, wire="x"), Message.tool(answer("a", "")))
    before = asked.transcript.to_json()
    sendable(asked, "w", "[a-z0-9]{9}")
    assert asked.transcript.to_json() == before


def test_a_user_can_be_made_to_speak_first():
    assert from_user_first([said("Hi")]) == [Message.user(OPENING), said("Hi")]
    assert from_user_first([Message.user("Hi")]) == [Message.user("Hi")]


def test_media():
    assert url_of(PICTURE) == "data:image/png;base64,cG5n"
    assert media_type_of(File(url="https://files.test/a.pdf?v=1")) == "application/pdf"
    with pytest.raises(MisuseError, match="Give this file a `media_type`"):
        media_type_of(File(b"?"))
    with pytest.raises(MisuseError, match="Pass the image's bytes"):
        base64_of(Image(url="https://files.test/a.png"))


@pytest.mark.parametrize("size", [0, 1, 3 * 256 * 1024, 2_000_000])
def test_base64_that_is_made_in_pieces_is_the_same(size):
    data = Random(0).randbytes(size)
    assert url_of(File(data, "a/b")) == f"data:a/b;base64,{b64encode(data).decode()}"


def test_the_two_names_of_the_gemini_api_are_one_author():
    answer = Message("assistant", model="google/gemini-3-pro", provider="google", wire="gemini")
    asking = [
        Request(model="gemini-3-pro", transcript=normalize("Hi"), provider=name)
        for name in ("gemini", "vertex")
    ]
    assert [written_by(answer, request, "gemini") for request in asking] == [True, False]
