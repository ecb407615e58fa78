import json
from decimal import Decimal

import pytest

from rxllm.protocol.parts import ProviderPart
from rxllm.protocol.usage import Usage
from rxllm.wires import get_wire
from tests.support.bodies import DONE, sse
from tests.support.streams import collect, decoding, of_type, result
from tests.wires.checks import answered, check_every_cut
from tests.wires.responses_events import (
    CALL,
    CONTENT,
    EVENTS,
    FINAL,
    SAID,
    THOUGHT,
    WIRE,
    added,
    arguments,
    done,
    ending,
    event,
    read,
)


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
