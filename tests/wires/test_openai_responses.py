import json
from decimal import Decimal

import pytest
from openai.types.responses import ResponseInputItemParam
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from pydantic import TypeAdapter

from rxllm.protocol.messages import Message
from rxllm.protocol.parts import Citation, File, Image, ProviderPart, Reasoning, Text, ToolCall, ToolResult
from rxllm.protocol.usage import Usage
from rxllm.wires import get_wire
from rxllm.wires.request import OutputSchema
from tests.support.bodies import DONE, sse
from tests.support.shared import files
from tests.support.streams import collect, decoding, of_type, result
from tests.wires.checks import CITY, EVERY_OPTION, answered, check_every_cut, encoded, next_pair

WIRE = "openai-responses"
HELLO = Message.user("Hello.")
CITED = {
    "type": "url_citation",
    "url": "https://example.com",
    "title": "Tides",
    "start_index": 0,
    "end_index": 5,
}
THOUGHT = {
    "type": "reasoning",
    "id": "rs_1",
    "summary": [{"type": "summary_text", "text": "One."}, {"type": "summary_text", "text": "Two."}],
    "encrypted_content": "sealed",
}
SAID = {
    "type": "message",
    "id": "msg_1",
    "role": "assistant",
    "status": "completed",
    "phase": "commentary",
    "content": [{"type": "output_text", "text": "Tides é", "annotations": [CITED]}],
}
CALL = {"type": "function_call", "id": "fc_1", "call_id": "call_a", "name": "tide", "arguments": '{"a":1}'}
CONTENT = (
    Reasoning("One.", provider_data={"id": "rs_1"}),
    Reasoning("Two.", encrypted_content="sealed", provider_data={"id": "rs_1"}),
    Text(
        "Tides é",
        (Citation(url="https://example.com", title="Tides", start=0, end=5, provider_data=CITED),),
        {"id": "msg_1", "phase": "commentary"},
    ),
    ToolCall("call_a", "tide", {"a": 1}, '{"a":1}', provider_data={"id": "fc_1"}),
)


def event(name, index=0, **fields):
    return {"type": f"response.{name}", "output_index": index, **fields}


def added(item, index=0, **fields):
    return event("output_item.added", index, item=item | fields)


def done(item, index=0, **fields):
    return event("output_item.done", index, item=item | fields)


def ending(status="completed", *output, **fields):
    return {"type": f"response.{status}", "response": {"status": status, "output": output, **fields}}


def arguments(delta, index=0, **fields):
    return event("function_call_arguments.delta", index, delta=delta, **fields)


def read(*events):
    return answered(WIRE, sse(*events))


EVENTS = [
    {"type": "response.created", "response": {"id": "resp_1", "model": "served"}},
    added(THOUGHT, summary=[], encrypted_content="sea"),
    event("reasoning_summary_text.delta", item_id="rs_1", summary_index=0, delta="One."),
    event("reasoning_summary_text.delta", item_id="rs_1", summary_index=1, delta="Two."),
    done(THOUGHT),
    added(SAID, 1, content=[]),
    event("output_text.delta", 1, item_id="msg_1", delta="Tides"),
    event("output_text.delta", 1, item_id="msg_1", delta=" é"),
    event("output_text.annotation.added", 1, item_id="msg_1", annotation=CITED),
    event("output_text.done", 1, item_id="msg_1", text="Tides é"),
    done(SAID, 1),
    added(CALL, 2, arguments=""),
    arguments('{"a"', 2, item_id="fc_1"),
    arguments(":1}", 2, item_id="fc_1"),
    event("function_call_arguments.done", 2, item_id="fc_1", arguments='{"a":1}'),
    done(CALL, 2),
]
FINAL = ending("completed", THOUGHT, SAID, CALL)


def without(*suffixes):
    return [each for each in EVENTS if not each["type"].endswith(suffixes)]


@pytest.mark.parametrize(
    "events",
    [
        pytest.param([*EVENTS, FINAL], id="everything"),
        pytest.param([*EVENTS, ending()], id="empty-final-output"),
        pytest.param([*EVENTS, ending("completed", CALL)], id="partial-final-output"),
        pytest.param([*without(".delta"), ending()], id="no-deltas"),
        pytest.param([*without(".added"), FINAL], id="nothing-announced"),
        pytest.param([*without(".done"), FINAL], id="nothing-done"),
        pytest.param([done(THOUGHT), done(SAID), done(CALL), ending()], id="only-items"),
        pytest.param([FINAL], id="only-final-output"),
        pytest.param([*(each | {"output_index": None} for each in EVENTS), FINAL], id="no-index"),
        pytest.param([*(each | {"output_index": 0} for each in EVENTS), FINAL], id="one-index"),
        pytest.param([*(each | {"item_id": str(at)} for at, each in enumerate(EVENTS)), FINAL], id="new-ids"),
        pytest.param([*EVENTS, ending("completed", THOUGHT | {"id": "x"}, SAID | {"id": "y"})], id="renamed"),
        pytest.param([*EVENTS, done(CALL, 2), event("novel.delta", delta={"a": 1}), FINAL], id="noise"),
    ],
)
def test_every_telling_gives_the_same_message(events):
    end = read(*events)
    assert (end.reason, end.message.content) == ("tool-calls", CONTENT)


def test_deltas_stream_as_they_came():
    events = collect(decoding(sse(*EVENTS, FINAL), WIRE))
    assert [each.delta for each in of_type(events, "text.delta")] == ["Tides", " é"]
    assert [each.delta for each in of_type(events, "tool-call.delta")] == ['{"a"', ":1}"]
    assert (events[0].model, events[-1].message.response_id) == ("served", "resp_1")
    assert get_wire(WIRE).signature.search(sse(FINAL))


def test_a_plain_answer():
    assert answered(WIRE, json.dumps(FINAL["response"] | {"error": None}).encode()).message.content == CONTENT


def test_no_cut_is_completed():
    check_every_cut(WIRE, sse(*EVENTS, ending()))


def test_text_that_is_only_in_the_done_event_of_its_part():
    part = {"type": "refusal", "refusal": "No."}
    end = read(event("output_text.done", text="Hm."), event("content_part.done", part=part), ending())
    assert (end.message.text, end.message.refusal, end.reason) == ("Hm.", "No.", "refusal")


def test_reasoning_that_is_repeated_as_a_summary_counts_once():
    assert (
        read(event("reasoning.delta", delta="One.Two."), done(THOUGHT), ending()).message.reasoning
        == "One.Two."
    )


def test_a_surrogate_pair_cut_between_deltas():
    halves = [arguments('{"a":"\ud83d'), arguments('\ude00"}')]
    end = read(added(CALL, arguments=""), *halves, done(CALL, arguments='{"a":"😀"}'), ending())
    assert end.message.tool_calls[0].arguments_text == '{"a":"😀"}'


@pytest.mark.parametrize("index", [None, 0])
def test_interleaved_calls_are_told_apart_by_id(index):
    first, second = ({"type": "function_call", "call_id": id, "name": "tide"} for id in "ab")
    deltas = [
        arguments(text, index, item_id=id)
        for id, text in zip("abab", ['{"n":', '{"n":', "1}", "2}"], strict=True)
    ]
    end = read(
        added(first, index), added(second, index), *deltas, done(first, index), done(second, index), ending()
    )
    assert [(call.id, call.arguments) for call in end.message.tool_calls] == [
        ("a", {"n": 1}),
        ("b", {"n": 2}),
    ]


@pytest.mark.parametrize(("streamed", "value"), [('{"a": 1}', {"a": 1}), ('{"a":2}', None), ("{}", {"a": 1})])
def test_final_arguments_that_differ_from_the_deltas(streamed, value):
    end = read(added(CALL, arguments=""), arguments(streamed), done(CALL), ending())
    assert end.message.tool_calls[0].arguments == value


@pytest.mark.parametrize("text", ["", '{"a":'])
@pytest.mark.parametrize(
    ("why", "reason"),
    [("max_output_tokens", "length"), ("content_filter", "content-filter"), ("novel", "length")],
)
def test_a_call_in_an_incomplete_response_is_invalid(text, why, reason):
    end = read(done(CALL, arguments=text), ending("incomplete", incomplete_details={"reason": why}))
    assert (end.status, end.reason, end.message.provider_reason) == ("incomplete", reason, why)
    assert end.message.tool_calls[0].arguments is None


ERROR = {"type": "error", "sequence_number": 3, "code": "rate_limit_exceeded", "message": "Slow."}


@pytest.mark.parametrize(
    ("last", "kind"),
    [
        (sse(ERROR), "rate-limit"),
        (sse(ERROR, ending("failed")), "rate-limit"),
        (sse(ERROR, ending("completed")), "rate-limit"),
        (sse({"error": {"message": "Overloaded"}}), "overloaded"),
        (sse(ending("failed", error={"code": "context_length_exceeded"})), "context-overflow"),
        (sse(ending("cancelled") | {"type": "response.done"}), "provider-error"),
        (sse(event("output_text.delta", delta=5)), "invalid-response"),
        (sse(added(CALL, 3, name=5)), "invalid-response"),
        (sse(event("output_text.annotation.added", 3, annotation=5)), "invalid-response"),
        (DONE, "truncated-stream"),
    ],
)
def test_a_failure_keeps_the_text_and_leaves_an_open_call_invalid(last, kind):
    end = answered(WIRE, sse(*EVENTS[:-1]) + last)
    assert (end.error.kind, end.message.text, end.message.tool_calls[0].arguments) == (kind, "Tides é", None)


def test_usage_and_cost_even_after_an_error():
    usage = {
        "input_tokens": 30,
        "input_tokens_details": {"cached_tokens": 16, "cache_write_tokens": 8},
        "output_tokens": 9,
        "output_tokens_details": {"reasoning_tokens": 4},
        "cost_in_usd_ticks": 5_000_000,
    }
    expected = Usage(30, 9, 16, 8, reasoning_tokens=4, reported_cost=Decimal("0.0005"))
    assert read(ending(usage=usage)).usage == read(ERROR, ending("failed", usage=usage)).usage == expected


@pytest.mark.parametrize(
    ("item", "tool_name"),
    [
        ({"type": "web_search_call"}, "web_search"),
        ({"type": "mcp_call", "name": "shorten"}, "shorten"),
        ({"type": "custom_tool_call", "name": "x_keyword_search"}, "x_keyword_search"),
        ({"type": "shell_call", "environment": {"type": "container_reference"}}, "shell"),
        ({"type": "tool_search_call", "execution": "server"}, "tool_search"),
        ({"type": "tool_search_call", "execution": "client"}, None),
        ({"type": "shell_call", "environment": None}, None),
        ({"type": "custom_tool_call", "name": "sql"}, None),
        ({"type": "compaction", "encrypted_content": "sealed"}, None),
    ],
)
def test_other_items_are_kept_whole(item, tool_name):
    end = read(added({"type": item["type"]}), done(item), ending("completed", item))
    assert end.message.content == (ProviderPart(item["type"], item, tool_name),)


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


def test_arguments_that_come_before_their_item_is_announced():
    item = {"type": "function_call", "id": "i", "call_id": "c", "name": "f", "arguments": ""}
    delta = {"type": "response.function_call_arguments.delta", "output_index": 0, "item_id": "i"}
    body = sse(
        delta | {"delta": '{"x"'},
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        delta | {"delta": ":1}"},
        {"type": "response.completed", "response": {}},
    )
    [call] = result(decoding(body, "openai-responses")).message.tool_calls
    assert (call.id, call.name, call.arguments) == ("c", "f", {"x": 1})


def test_arguments_that_come_only_in_the_final_response():
    item = {"type": "function_call", "id": "i", "call_id": "c", "name": "f", "arguments": ""}
    body = sse(
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": {"output": [item | {"arguments": '{"x":1}'}]}},
    )
    assert [call.arguments for call in result(decoding(body, "openai-responses")).message.tool_calls] == [
        {"x": 1}
    ]


def test_server_tools_and_the_service_tier_are_counted():
    kinds = ("web_search_call", "web_search_call", "file_search_call", "code_interpreter_call", "mcp_call")
    items = [{"type": kind, "id": str(at)} for at, kind in enumerate(kinds)]
    items.append({"type": "web_search_call", "id": "page", "action": {"type": "open_page"}})
    about = {"usage": {"input_tokens": 5, "output_tokens": 1}, "service_tier": "flex"}
    assert read(ending("completed", *items, **about)).usage == Usage(
        5, 1, web_searches=2, file_searches=1, service_tier="flex", uncounted=("code_interpreter",)
    )
    stated = {"web_search": {"num_requests": 7}}
    assert read(ending("completed", *items, tool_usage=stated, **about)).usage.web_searches == 7


@pytest.mark.parametrize("part_done", [[], [event("output_text.done", 2, item_id="b", text="Tides é")]])
def test_a_done_event_with_a_new_id_and_index_does_not_double_the_text(part_done):
    begun = added(SAID, content=[]), event("output_text.delta", item_id="msg_1", delta="Tides")
    end = read(*begun, *part_done, done(SAID, 1, id="c"), ending("completed", SAID | {"id": "d"}))
    assert end.message.text == "Tides é"
