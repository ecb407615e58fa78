from decimal import Decimal

import pytest

from rxllm import (
    Citation,
    ContentEnd,
    ContentStart,
    Image,
    Limits,
    ProviderPart,
    Raw,
    Reasoning,
    ReasoningDelta,
    StepStart,
    Text,
    TextDelta,
    ToolCall,
    ToolCallDelta,
    Usage,
    UsageUpdate,
    sources,
)
from rxllm import operators as ops
from tests.support.bodies import DONE, answer, call, chunk, error, sse, usage, words
from tests.support.streams import collect, decoding, of_type, result, untimed

BODY = chunk(reasoning_content="Hm.") + words("Hi", "!") + call(0, "a", "f", '{"x":1}') + chunk("tool_calls")


def test_the_four_stages_give_these_events():
    stages = ops.sse_decode(), ops.parse_wire("openai-chat"), ops.track_tool_calls(), ops.assemble()
    *events, end = collect(sources.from_bytes(BODY + usage(3, 4) + DONE).pipe(*stages))
    assert events == [
        StepStart("served-model"),
        ContentStart(0, "reasoning"),
        ReasoningDelta(0, "Hm."),
        ContentEnd(0, Reasoning("Hm.")),
        ContentStart(1, "text"),
        TextDelta(1, "Hi"),
        TextDelta(1, "!"),
        ContentEnd(1, Text("Hi!")),
        ContentStart(2, "tool-call", "a", "f"),
        ToolCallDelta(2, "a", '{"x":1}'),
        ContentEnd(2, ToolCall("a", "f", {"x": 1}, '{"x":1}')),
    ]
    assert (end.status, end.reason, end.usage) == ("completed", "tool-calls", Usage(3, 4))
    assert 0 <= end.timings.time_to_first_output <= end.timings.duration
    assert end.timings.tokens_per_second == 4 / end.timings.duration


def test_no_cut_before_the_finish_signal_is_completed():
    for cut in range(len(BODY.rstrip())):
        end = result(decoding(BODY[:cut]))
        assert end.error.kind == "truncated-stream", cut
        assert "Hi!".startswith(end.message.text)
        assert all(each.arguments is None for each in end.message.tool_calls)


def test_a_last_event_needs_no_blank_line():
    assert result(decoding(words("a") + chunk("stop", content="b").rstrip())).message.text == "ab"


@pytest.mark.parametrize(
    ("finish", "status", "reason"),
    [
        ("length", "incomplete", "length"),
        ("content_filter", "incomplete", "content-filter"),
        ("odd", "completed", "odd"),
        (None, "completed", "stop"),
    ],
)
def test_finish_reasons(finish, status, reason):
    end = result(decoding(answer("a", finish=finish)))
    assert (end.status, end.reason, end.message.provider_reason) == (status, reason, finish)


def test_a_refusal():
    end = result(decoding(chunk(refusal="No.") + answer()))
    assert (end.reason, end.message.refusal, end.message.text) == ("refusal", "No.", "")


def test_running_usage_is_an_event_only_when_it_changes_before_the_finish():
    events = collect(decoding(usage(5, 1) + usage(5, 1) + usage(5, 2) + answer(tokens=(5, 3))))
    assert of_type(events, "usage") == [UsageUpdate(Usage(5, 1)), UsageUpdate(Usage(5, 2))]
    assert events[-1].usage == Usage(5, 3)


def test_reasoning_left_out_of_the_count_is_added():
    counts = usage(
        10, 2, total_tokens=19, completion_tokens_details={"reasoning_tokens": 7}, cost_in_usd_ticks=5
    )
    expected = Usage(10, 9, reasoning_tokens=7, reported_cost=Decimal("5e-10"))
    assert result(decoding(chunk("stop") + counts)).usage == expected


@pytest.mark.parametrize(
    ("deltas", "text"),
    [
        (["a\ud83c", "\udf0ab"], "a\U0001f30ab"),
        (["\ud83c", "x"], "\ufffdx"),
        (["x\ud83c"], "x\ufffd"),
        (["\udf0a"], "\ufffd"),
    ],
)
def test_a_surrogate_pair_cut_between_deltas(deltas, text):
    assert result(decoding(answer(*deltas))).message.text == text


def test_a_surrogate_pair_cut_inside_arguments():
    body = call(0, "a", "f", '{"x":"\ud83c') + call(0, None, None, '\udf0a"}') + DONE
    assert result(decoding(body)).message.tool_calls[0].arguments == {"x": "\U0001f30a"}


@pytest.mark.parametrize(
    "noise",
    [
        sse({"novel": 1}),
        sse([1]),
        b"event: ping\ndata: alive\n\n",
        b"data: null\n\n",
        sse({"choices": [{"index": 1, "delta": {"content": "x"}}]}),
        chunk(novel={"a": 1}),
    ],
)
def test_what_is_unknown_is_passed_over(noise):
    assert untimed(collect(decoding(words("a") + noise + answer("b")))) == untimed(
        collect(decoding(answer("a", "b")))
    )


@pytest.mark.parametrize(
    ("bad", "kind", "words_in_message"),
    [
        (b"data: {oops\n\n", "invalid-response", "{oops"),
        (b"data: \xff\n\n", "invalid-response", "UTF-8"),
        (chunk(tool_calls=5), "invalid-response", "tool_calls"),
        (sse({"choices": [{"delta": {}, "error": {"code": 429, "message": "Slow"}}]}), "rate-limit", "Slow"),
        (
            sse({"base_resp": {"status_code": 1008, "status_msg": "insufficient balance"}}),
            "rate-limit",
            "balance",
        ),
        (b'data: {"x":' + b"[" * 300 + b"]" * 300 + b"}\n\n", "invalid-response", "Limits.json_depth"),
        (b"data: " + error("Slow down", code=429) + b"\n\n", "rate-limit", "Slow down"),
        (b"event: error\ndata: it broke\n\n", "provider-error", "it broke"),
        (sse({"object": "error", "message": "Bad", "code": 400}), "invalid-request", "Bad"),
        (chunk("error"), "provider-error", "error"),
    ],
)
def test_a_failure_keeps_what_had_arrived(bad, kind, words_in_message):
    end = result(decoding(words("a") + bad + answer("b")))
    assert (end.error.kind, end.message.text) == (kind, "a")
    assert words_in_message in end.error.message


def test_limits_can_be_changed():
    end = result(decoding(words("a", "b"), limits=Limits(response_bytes=len(words("a")) + 5)))
    assert (end.message.text, "Limits.response_bytes" in end.error.message) == ("a", True)


def test_a_plain_answer_and_a_page():
    plain = b'{"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}'
    assert result(decoding(plain)).message.text == "Hi"
    assert result(decoding(plain[:-9])).error.kind == "truncated-stream"
    assert result(decoding(b"<html>Sign in</html>")).error.kind == "invalid-response"
    assert result(decoding(error("Invalid API key"))).error.kind == "auth"


def test_raw_events_come_only_when_asked_for():
    body = sse({"novel": 1}) + answer("a")
    assert of_type(collect(decoding(body)), "raw") == []
    assert of_type(collect(decoding(body, include_raw=True)), "raw")[0] == Raw({"novel": 1})


def test_citations_images_and_signed_reasoning_survive():
    detail = {"type": "reasoning.text", "index": 0}
    body = (
        chunk(reasoning_details=[detail | {"text": "a"}])
        + chunk(reasoning_details=[detail | {"text": "b", "signature": "s"}])
        + chunk(images=[{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAE="}}])
        + chunk(content="c", annotations=[{"url_citation": {"url": "u", "start_index": 0, "end_index": 1}}])
    )
    assert result(decoding(body + DONE)).message.content == (
        Reasoning("ab"),
        Image(b"\0\1", "image/png"),
        Text("c", (Citation(url="u", start=0, end=1),)),
        ProviderPart("reasoning_details", {"reasoning_details": [detail | {"text": "ab", "signature": "s"}]}),
    )


def test_a_token_sent_as_a_number_is_text():
    assert result(decoding(answer("In ", 2, 0, True))).message.text == "In 20true"


def choice(index, text, finish=None):
    return sse({"choices": [{"index": index, "delta": {"content": text}, "finish_reason": finish}]})


@pytest.mark.parametrize(
    ("body", "text"),
    [
        (choice(0, "a") + choice(1, "b") + choice(2, "c") + DONE, "abc"),
        (choice(1, "a") + choice(2, "b", "stop"), "ab"),
        (choice(0, "a") + choice(1, "x", "stop") + choice(0, "b", "stop") + DONE, "ab"),
        (choice(0, "a", "stop") + choice(1, "x", "stop") + DONE, "a"),
    ],
)
def test_an_index_that_numbers_the_chunks_is_told_from_a_second_choice(body, text):
    end = result(decoding(body))
    assert (end.status, end.message.text) == ("completed", text)


def test_a_whole_message_beside_an_empty_delta():
    document = {
        "choices": [{"message": {"content": "Hi"}, "delta": {"content": ""}, "finish_reason": "stop"}]
    }
    for body in (sse(document), sse(document)[6:]):
        assert result(decoding(body)).message.text == "Hi"


@pytest.mark.parametrize("between", [b"\ndata: ", b"\n"])
def test_events_with_no_blank_line_between_them(between):
    body = answer("a", "b").replace(b"\n\ndata: ", between)
    end = result(decoding(body if b"data" in between else body[6:]))
    assert (end.status, end.message.text) == ("completed", "ab")


@pytest.mark.parametrize(
    ("reports", "expected"),
    [
        (sse({"usage": {"input_tokens": "10", "output_tokens": 5}}), Usage(10, 5)),
        (usage(10, 5, total_tokens=915, cache_read_input_tokens=900), Usage(910, 5, 900)),
        (usage(10, 5) + usage(0, 0, cost=2), Usage(10, 5, reported_cost=Decimal(2))),
        (usage(10, 5) + sse({"choices": [], "usage": []}), Usage(10, 5)),
    ],
)
def test_usage_in_other_shapes(reports, expected):
    assert result(decoding(chunk("stop") + reports)).usage == expected
