import json

import pytest
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from msgspec.structs import replace

from rxllm import (
    Citation,
    File,
    Image,
    Message,
    MisuseError,
    ProviderPart,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    ToolSpec,
    normalize,
)
from rxllm.wires.anthropic.request import encode
from rxllm.wires.request import OutputSchema, Request
from tests.support.shared import NO_CORPUS, SHARED, load
from tests.support.streams import decoding, result
from tests.wires.sdk_types import conforming

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TIDE = ToolSpec("tide", "The tide.", CITY)
CALL = ToolCall("toolu_1", "tide", {"city": "Bath"})
ADAPTIVE = {"thinking": "adaptive"}
PDF = File(b"%PDF", "application/pdf")


def encoded(*messages, model="claude", **fields):
    return encode(Request(model=model, transcript=normalize(messages or "Hi."), **fields))


def body(*messages, **fields):
    return conforming(encoded(*messages, **fields).body, MessageCreateParamsStreaming)


def own(*parts, **fields):
    return replace(Message.assistant(*parts), wire="anthropic", model="claude", **fields)


def text(text, **more):
    return {"type": "text", "text": text, **more}


def test_the_check_against_the_sdk_sees_an_unknown_nested_field():
    wrong = body() | {"messages": [{"role": "user", "content": [text("Hi.", extra=1)]}]}
    with pytest.raises(ValueError, match="extra"):
        conforming(wrong, MessageCreateParamsStreaming)


def test_every_option():
    options = {"tools": (TIDE,), "tool_choice": "auto", "max_tokens": 4000, "stop": ("END",), "seed": 7}
    options |= {"reasoning": "low", "reasoning_budget": 2048, "output": OutputSchema("city", CITY)}
    assert body(Message.system("Be brief."), "Hi.", **options) == {
        "model": "claude",
        "max_tokens": 4000,
        "system": "Be brief.",
        "messages": [{"role": "user", "content": [text("Hi.")]}],
        "stream": True,
        "tools": [{"name": "tide", "description": "The tide.", "input_schema": CITY}],
        "tool_choice": {"type": "auto"},
        "thinking": {"type": "enabled", "budget_tokens": 2048},
        "output_config": {
            "format": {"type": "json_schema", "schema": CITY | {"additionalProperties": False}}
        },
        "stop_sequences": ["END"],
    }


def test_sampling():
    sent = encoded(temperature=0, top_p=0.5, top_k=3).body
    assert (sent["temperature"], sent["top_p"], sent["top_k"]) == (0, 0.5, 3)


@pytest.mark.parametrize(
    ("choice", "sent", "thinks"),
    [
        ("none", {"type": "none"}, True),
        ("required", {"type": "any"}, False),
        ("tide", {"type": "tool", "name": "tide"}, False),
    ],
)
def test_a_forced_call_rules_out_a_thinking_budget(choice, sent, thinks):
    request = body(tools=(TIDE,), tool_choice=choice, reasoning="low", reasoning_budget=2048)
    assert (request["tool_choice"], "thinking" in request) == (sent, thinks)


@pytest.mark.parametrize(
    ("level", "dialect", "thinking", "config"),
    [
        (None, ADAPTIVE, None, None),
        ("off", ADAPTIVE, {"type": "disabled"}, None),
        ("off", ADAPTIVE | {"thinking_off": "between_tools"}, {"type": "between_tools"}, None),
        ("minimal", ADAPTIVE, {"type": "adaptive", "display": "summarized"}, {"effort": "low"}),
        ("max", ADAPTIVE, {"type": "adaptive", "display": "summarized"}, {"effort": "max"}),
    ],
)
def test_adaptive_thinking(level, dialect, thinking, config):
    sent = body(reasoning=level, dialect=dialect)
    assert (sent.get("thinking"), sent.get("output_config")) == (thinking, config)


def test_stale_thinking_is_dropped_by_the_server():
    sent = encoded(dialect=ADAPTIVE | {"drop_stale_thinking": True})
    binding = {"prefix_mismatch_behavior": "drop_block"}
    assert sent.body["thinking"] == {"type": "adaptive", "block_binding": binding}
    assert sent.headers["anthropic-beta"] == "thinking-binding-controls-2026-08-01"


@pytest.mark.parametrize(("schema", "dialect"), [(CITY, {"json_schema": False}), ({"type": "object"}, {})])
def test_a_schema_that_cannot_be_enforced_is_asked_for(schema, dialect):
    sent = body(Message.system("Be brief."), "Hi.", output=OutputSchema("x", schema), dialect=dialect)
    first, *_, last = sent["system"].splitlines()
    assert (first, json.loads(last), "output_config" in sent) == ("Be brief.", schema, False)


def test_cache_marks():
    sent = body(Message.system("Rules."), "One.", own("Two."), "Three.", tools=(TIDE,), prompt_cache="long")
    mark = {"type": "ephemeral", "ttl": "1h"}
    assert sent["system"] == [text("Rules.", cache_control=mark)]
    assert sent["messages"][-1]["content"] == [text("Three.", cache_control=mark)]
    assert json.dumps(sent).count("cache_control") == 2
    assert body(tools=(TIDE,), prompt_cache="short")["tools"][0]["cache_control"] == {"type": "ephemeral"}


def test_media():
    cited = File(b"a,b", name="t.csv", provider_data={"citations": {"enabled": True}, "other": 1})
    by_url = Image(url="https://example.com/a"), File(url="https://example.com/b")
    assert body(Message.user(Image(b"PNG", "image/png"), *by_url, PDF, cited))["messages"][0]["content"] == [
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "UE5H"}},
        {"type": "image", "source": {"type": "url", "url": "https://example.com/a"}},
        {"type": "document", "source": {"type": "url", "url": "https://example.com/b"}},
        {
            "type": "document",
            "source": {"type": "base64", "media_type": "application/pdf", "data": "JVBERg=="},
        },
        {
            "type": "document",
            "source": {"type": "text", "media_type": "text/plain", "data": "a,b"},
            "title": "t.csv",
            "citations": {"enabled": True},
        },
    ]


@pytest.mark.parametrize(
    ("fields", "sent"),
    [
        ({"content": "High."}, {"content": "High."}),
        ({"content": "", "is_error": True}, {"content": "(no output)", "is_error": True}),
        (
            {"content": "", "attachments": (Image(url="https://example.com/a"),)},
            {"content": [{"type": "image", "source": {"type": "url", "url": "https://example.com/a"}}]},
        ),
    ],
)
def test_a_result_comes_first_in_the_next_user_turn(fields, sent):
    messages = body("Hi.", own(CALL), "Hurry.", Message.tool(ToolResult("toolu_1", **fields)))["messages"]
    assert messages[2:] == [
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "toolu_1", **sent}, text("Hurry.")],
        }
    ]


def test_thinking_goes_back_only_when_signed_and_only_to_its_model():
    answer = own(Reasoning("Hm.", "sig"), Reasoning("", encrypted_content="x"), Reasoning("Cut"), "Yes.")
    assert body("Hi.", answer, "And?")["messages"][1]["content"] == [
        {"type": "thinking", "thinking": "Hm.", "signature": "sig"},
        {"type": "redacted_thinking", "data": "x"},
        text("Yes."),
    ]
    assert body("Hi.", answer, "And?", model="other")["messages"][1]["content"] == [text("Yes.")]


def test_no_block_is_blank_and_no_answer_to_continue_ends_in_space():
    picture = own(Image(b"PNG", "image/png"))
    assert body("Hi.", picture, "So?", own(" ", "One.", "\n", "Two: "))["messages"] == [
        {"role": "user", "content": [text("Hi."), text("So?")]},
        {"role": "assistant", "content": [text("One.\n"), text("Two:")]},
    ]


def test_a_citation_goes_back_while_its_document_is_there():
    cited = {"type": "page_location", "cited_text": "x", "document_index": 0, "document_title": None}
    cited |= {"start_page_number": 1, "end_page_number": 2}
    answer = own(Text("So.", (Citation(provider_data=cited | {"file_id": None}),)))
    assert body(Message.user(PDF), answer)["messages"][1]["content"] == [text("So.", citations=[cited])]
    assert body("A summary.", answer)["messages"][1]["content"] == [text("So.")]


SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tide"}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}


def test_a_server_run_call_that_the_limit_cut_off_is_left_out():
    parts = [ProviderPart(block["type"], block) for block in (SEARCH, FOUND, SEARCH | {"id": "srvtoolu_2"})]
    assert body("Hi.", own(*parts, status="incomplete"), "Go on.")["messages"][1]["content"] == [
        SEARCH,
        FOUND,
    ]


def test_a_cache_mark_does_not_change_the_message():
    block = dict(SEARCH)
    body("Hi.", own(ProviderPart("server_tool_use", block)), prompt_cache="short")
    assert block == SEARCH


def test_the_container_is_named_until_the_turn_ends():
    caller = {"caller": {"type": "code_execution_20250825", "tool_id": "srvtoolu_1"}}
    waiting = own(replace(CALL, provider_data=caller), ProviderPart("container", {"id": "box"}))
    turn = ("Hi.", waiting, Message.tool(ToolResult("toolu_1", "High.")))
    sent = body(*turn)
    assert sent["container"] == "box"
    assert sent["messages"][1]["content"] == [
        {"type": "tool_use", "id": "toolu_1", "name": "tide", "input": {"city": "Bath"}, **caller}
    ]
    assert "container" not in body(*turn, own("Done.", ProviderPart("container", {"id": "box"})), "Thanks.")


def test_vertex():
    sent = encoded(model="claude-opus-4-5@20251101", dialect={"vertex": True})
    assert sent.path == "/models/claude-opus-4-5@20251101:streamRawPredict"
    assert (sent.body["anthropic_version"], "model" in sent.body) == ("vertex-2023-10-16", False)


def test_an_unknown_flag_is_misuse():
    with pytest.raises(MisuseError, match="unknown field `thinkng`"):
        encoded(dialect={"thinkng": "budget"})


@pytest.mark.skipif(not (SHARED / "corpus").exists(), reason=NO_CORPUS)
def test_recorded_answers_go_back_as_the_provider_accepted_them():
    def bound(message):
        blocks = message["content"] if isinstance(message["content"], list) else []
        kinds = ("thinking", "redacted_thinking", "tool_use", "server_tool_use")
        names = ("type", "id", "thinking", "signature", "data")
        return [[block.get(name) for name in names] for block in blocks if block["type"] in kinds]

    compared = 0
    for path in sorted(SHARED.glob("corpus/anthropic/*.json")):
        case, response = load(path)
        if accepted := case.get("next") and load(path.with_stem(case["next"]))[0].get("request"):
            message = result(decoding(response, "anthropic")).message
            for ours in encoded("Hi.", message, model=message.model).body["messages"][1:2]:  # none if empty
                assert bound(ours) in [bound(each) for each in accepted["messages"]], path.name
                compared += bool(bound(ours))
    assert compared > 5
