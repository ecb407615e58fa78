import json
from decimal import Decimal

import pytest

from rxllm import (
    Citation,
    ContentEnd,
    ContentStart,
    File,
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


def ended(*pieces):
    return result(decoding(b"".join(pieces)))


@pytest.mark.parametrize(
    "odd",
    [
        chunk(content="b", reasoning="r", refusal="no"),
        chunk(content="b", reasoning_content="r", tool_calls=[{"index": 0, "function": {"arguments": "{}"}}]),
        call(0, "a", "f", "") + call(0, None, None, '{"x":1}'),
        chunk(content=7),
        chunk(content="\ud83c") + chunk(content="\udf0a"),
        chunk(content="b", audio={"transcript": "c"}),
        sse({"choices": [{"index": 1, "delta": {"content": "other"}}]}),
        sse({"choices": [{"delta": {"content": "b"}}], "usage": {"prompt_tokens": 1}}) * 5,
        sse({"choices": [{"delta": {"content": "b"}}], "error": "Broke."}),
        b"event: error\n" + chunk(content="b"),
        chunk(content="b", deep=json.loads("[" * 300 + "]" * 300)),
    ],
)
def test_the_short_way_for_usual_chunks_misses_nothing(odd):
    body = words("a", "a") + odd + answer("z")
    the_long_way = [event for event in collect(decoding(body, include_raw=True)) if event.type != "raw"]
    assert untimed(collect(decoding(body)))[1:] == untimed(the_long_way)[1:]


def test_a_spoken_answer_has_its_transcript_and_its_sound():
    pieces = [{"id": "a1", "transcript": "Hi"}, {"data": "YQ=="}, {"data": "Yg==", "transcript": "!"}]
    counts = usage(
        9, 5, prompt_tokens_details={"audio_tokens": 4}, completion_tokens_details={"audio_tokens": 3}
    )
    end = ended(*(chunk(audio=piece) for piece in pieces), counts, DONE)
    assert end.message.content == (Text("Hi!"), File(b"ab", "audio/pcm", provider_data={"id": "a1"}))
    assert (end.usage.input_audio_tokens, end.usage.output_audio_tokens) == (4, 3)


@pytest.mark.parametrize(("name", "tier"), [("priority", "priority"), ("default", None), ("on_demand", None)])
def test_the_service_tier_is_the_last_that_was_named(name, tier):
    first = sse({"model": "m", "service_tier": "flex", "choices": [{"delta": {"content": "Hi"}}]})
    last = sse({"service_tier": name, "choices": [], "usage": {"prompt_tokens": 1, "completion_tokens": 1}})
    assert ended(first, chunk("stop"), last).usage.service_tier == tier
    assert ended(first, answer()).usage.service_tier == "flex"


def test_a_search_is_counted_or_else_named():
    cited = chunk(content="Hi", annotations=[{"url_citation": {"url": "u"}}]) + chunk("stop")
    assert ended(cited, usage(1, 1)).usage == Usage(1, 1, uncounted=("server_tools",))
    assert ended(cited, usage(1, 1, num_search_queries=2)).usage == Usage(1, 1, web_searches=2)


def test_a_finish_for_calls_with_no_call_fails_unless_there_is_an_answer():
    assert ended(chunk(reasoning="Hm."), chunk("tool_calls")).error.kind == "invalid-response"
    assert ended(words("Hi"), chunk("tool_calls")).reason == "stop"


def test_lines_that_a_proxy_wrapped_again():
    end = ended(b"data: : PROCESSING\n\n", b"data: " + words("Hi"), b"data: " + DONE)
    assert (end.status, end.message.text) == ("completed", "Hi")


CHUNKS = [json.loads(each[6:]) for each in (words("a}"), words("{b"), chunk("stop"))]


@pytest.mark.parametrize(
    "capture",
    [
        json.dumps(CHUNKS, indent=2),
        "\n".join(json.dumps(each, indent=2) for each in CHUNKS) + "\n[DONE]\n",
        "".join(map(json.dumps, CHUNKS)),
    ],
    ids=["array", "pretty", "joined"],
)
def test_chunks_with_no_framing(capture):
    whole, cut = ended(capture.encode()), ended(capture[: capture.index("stop")].encode())
    assert (whole.status, whole.message.text) == ("completed", "a}{b")
    assert (cut.error.kind, cut.message.text) == ("truncated-stream", "a}{b")


@pytest.mark.parametrize("body", [b"[]", b"[1, 2]", b'[{"id": "m"}]', b'{"a": 1}{"b": 2}'])
def test_json_that_holds_no_chunks(body):
    assert ended(body).error.kind == "invalid-response"
