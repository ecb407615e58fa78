import json

import pytest

from rxllm import Citation, ProviderPart, Reasoning, Refusal, Text, ToolCall, Usage
from tests.support.bodies import DONE, sse
from tests.support.streams import decoding, result

COUNTS = {
    "input_tokens": 5,
    "cache_read_input_tokens": 20,
    "cache_creation_input_tokens": 7,
    "output_tokens": 1,
}
OPENING = sse({"type": "message_start", "message": {"id": "m", "model": "claude", "usage": COUNTS}})
TOOL = {"type": "tool_use", "id": "t", "name": "f", "input": {}}


def block(index, content, *deltas):
    return sse(
        {"type": "content_block_start", "index": index, "content_block": content},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    )


def closing(reason="end_turn"):
    return sse({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 9}})


def read(*pieces):
    return result(decoding(b"".join(pieces), "anthropic"))


CITED = {"type": "web_search_result_location", "url": "u", "cited_text": "c"}
BLOCKS = (
    block(0, {"type": "thinking", "thinking": ""}, {"thinking": "Hm."}, {"signature": "sig"})
    + block(1, {"type": "redacted_thinking", "data": "secret"})
    + block(2, TOOL | {"type": "server_tool_use"}, {"partial_json": '{"q"'}, {"partial_json": ":1}"})
    + block(3, {"type": "novel", "body": "a"}, {"type": "novel_delta", "body": "b"})
    + sse({"type": "novel_event", "delta": 5}, {"type": "ping"})
    + block(4, {"type": "text", "text": "H"}, {"citation": CITED}, {"text": "i"})
    + block(5, TOOL, {"partial_json": '{"x":1}'})
)


def test_every_kind_of_block_survives():
    end = read(OPENING, BLOCKS, closing("tool_use"))
    assert end.message.content == (
        Reasoning("Hm.", "sig"),
        Reasoning("", encrypted_content="secret"),
        ProviderPart("server_tool_use", TOOL | {"type": "server_tool_use", "input": {"q": 1}}, "f"),
        ProviderPart("novel", {"type": "novel", "body": "ab"}),
        Text("Hi", (Citation(url="u", cited_text="c", provider_data=CITED),)),
        ToolCall("t", "f", {"x": 1}, '{"x":1}'),
    )
    assert (end.reason, end.usage) == ("tool-calls", Usage(32, 9, 20, 7))


def test_no_cut_before_the_finish_signal_is_completed():
    body = OPENING + BLOCKS + closing()
    assert {read(body[:cut]).error.kind for cut in range(len(body.rstrip()))} == {"truncated-stream"}
    assert read(OPENING, DONE).error.kind == "truncated-stream"


def test_usage_at_a_cut_says_that_it_is_not_final():
    assert read(OPENING, BLOCKS).usage == Usage(32, 1, 20, 7, estimated=True)


@pytest.mark.parametrize(("reason", "arguments"), [("tool_use", {}), ("max_tokens", None), ("refusal", None)])
def test_empty_input_means_no_arguments_only_short_of_the_length_limit(reason, arguments):
    assert read(OPENING, block(0, TOOL), closing(reason)).message.tool_calls[0].arguments == arguments


def test_a_closed_call_stays_valid_when_the_stream_then_fails():
    end = read(
        OPENING, BLOCKS, sse({"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}})
    )
    assert (end.error.kind, end.message.tool_calls[0].arguments) == ("overloaded", {"x": 1})


def test_a_plain_answer():
    body = {
        "content": [{"type": "text", "text": "Hi"}, TOOL | {"input": {"x": 1}}],
        "stop_reason": "tool_use",
    }
    message = read(json.dumps(body).encode()).message
    assert (message.text, message.tool_calls[0].arguments) == ("Hi", {"x": 1})


def test_server_side_compaction_is_billed_but_is_not_context():
    counts = {
        "input_tokens": 10,
        "output_tokens": 2,
        "iterations": [{"type": "compaction", "input_tokens": 900}],
    }
    end = read(sse({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": counts}))
    assert end.usage == Usage(910, 2, context_tokens=12)


def test_a_call_that_is_announced_or_sent_twice_is_one_call():
    start = sse({"type": "content_block_start", "index": 0, "content_block": TOOL})
    twice = [block(index, TOOL, {"partial_json": '{"x":1}'}) for index in (0, 1)]
    assert read(OPENING, start, *twice, closing()).message.tool_calls == [
        ToolCall("t", "f", {"x": 1}, '{"x":1}')
    ]


def test_a_second_answer_is_not_spliced_into_the_first():
    text = block(0, {"type": "text", "text": "Hel"})
    end = read(OPENING, text, OPENING.replace(b'"m"', b'"n"'), text, closing())
    assert (end.error.kind, end.message.text) == ("invalid-response", "Hel")


def ending(delta=None, **usage):
    delta = {"stop_reason": "end_turn"} | (delta or {})
    return sse({"type": "message_delta", "delta": delta, "usage": {"output_tokens": 9} | usage})


@pytest.mark.parametrize(
    ("reason", "kind"), [("schema_enforcement_failed", "provider-error"), ("server_timeout", "timeout")]
)
def test_a_stop_reason_that_is_a_failure(reason, kind):
    end = read(
        OPENING, block(0, {"type": "text", "text": "{"}), closing(reason), sse({"type": "message_stop"})
    )
    assert (end.error.kind, end.error.code, end.error.retryable) == (kind, reason, True)
    assert (end.message.text, end.message.provider_reason, end.usage) == ("{", reason, Usage(32, 9, 20, 7))


def test_a_refusal_is_incomplete_and_keeps_its_details():
    details = {"type": "refusal", "category": "cyber", "explanation": "Not this."}
    stop = ending({"stop_reason": "refusal", "stop_details": details})
    end = read(OPENING, block(0, {"type": "text", "text": "First"}), stop)
    assert (end.status, end.reason) == ("incomplete", "refusal")
    assert end.message.content == (Text("First"), Refusal("Not this.", {"stop_details": details}))


def test_a_stop_for_a_call_that_never_came_is_a_failure():
    end = read(OPENING, block(0, {"type": "text", "text": "Let me look."}), closing("tool_use"))
    assert (end.error.kind, end.error.retryable, end.usage.estimated) == ("invalid-response", True, False)


def test_searches_speed_and_advisors_are_counted():
    advisor = {"type": "advisor_message", "model": "wise", "input_tokens": 100, "output_tokens": 50}
    rounds = [{"type": "message", "input_tokens": 5}, advisor]
    usage = read(
        OPENING, ending(server_tool_use={"web_search_requests": 5}, speed="fast", iterations=rounds)
    ).usage
    assert (usage.input_tokens, usage.output_tokens, usage.context_tokens) == (132, 59, 41)
    assert (usage.web_searches, usage.service_tier) == (5, "fast")
    assert usage.advisors == (Usage(100, 50, model="wise"),)


def test_what_is_billed_without_a_count_is_named():
    stop = ending({"container": {"id": "c"}}, inference_geo="us", iterations=[{"type": "fallback_message"}])
    assert read(OPENING, stop).usage.uncounted == ("code_execution", "regional_inference", "declined_attempt")
