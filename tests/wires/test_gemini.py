import json

import pytest
import reactivex
from hypothesis import given
from hypothesis import strategies as st

from rxllm import pipelines
from rxllm.protocol.parts import File, Image, ProviderPart, Reasoning, Text
from rxllm.protocol.usage import Usage
from rxllm.wires.capture import detect_wire
from tests.support.bodies import sse
from tests.support.streams import collect, decoding, of_type, result, split, untimed


def chunk(*parts, finish=None, usage=None, **fields):
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": finish, **fields}
    return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": "gemini-x", "responseId": "r1"}


def call(signature=None, **fields):
    return {"functionCall": fields, "thoughtSignature": signature}


def partial(path, **value):
    return chunk(call(partialArgs=[{"jsonPath": path, **value}], willContinue=True))


def read(*chunks):
    return result(decoding(sse(*chunks), "gemini"))


STOP = chunk("", finish="STOP")
OPEN, CLOSE = chunk(call(name="f", willContinue=True)), chunk(call())
CODE, OUTPUT = {"executableCode": {"code": "6*7"}}, {"codeExecutionResult": {"output": "42"}}
ANSWER = [
    chunk({"text": "Hm.", "thought": True}),
    chunk("Grüß ", "dich."),
    chunk(call("c2ln", name="f", args={"a": 1}, id="one")),
    OPEN,
    partial("$.b", stringValue="é"),
    CLOSE,
    chunk("", finish="STOP", usage={"promptTokenCount": 7, "candidatesTokenCount": 3}),
]


def test_an_answer():
    end = read(*ANSWER)
    assert (end.status, end.reason, end.usage) == ("completed", "tool-calls", Usage(7, 3))
    assert end.message.content[:2] == (Reasoning("Hm."), Text("Grüß dich."))
    assert [(each.arguments, each.provider_data) for each in end.message.tool_calls] == [
        ({"a": 1}, {"id": "one", "thoughtSignature": "c2ln"}),
        ({"b": "é"}, None),
    ]
    assert (end.message.response_model, end.message.response_id) == ("gemini-x", "r1")
    assert detect_wire(sse(*ANSWER)) == "gemini"


def test_no_cut_before_the_finish_reason_completes():
    body = sse(*ANSWER).rstrip()
    for at in range(len(body)):
        end = result(decoding(body[:at], "gemini"))
        assert end.error.kind == "truncated-stream"
        assert "Grüß dich.".startswith(end.message.text)
        assert [each.arguments for each in end.message.tool_calls[1:]] in ([], [None], [{"b": "é"}])


def test_reads_and_framing_make_no_difference():
    events = untimed(collect(decoding(sse(*ANSWER), "gemini")))
    for body in (split(sse(*ANSWER), 1), json.dumps(ANSWER, indent=1).encode()):
        assert untimed(collect(decoding(body, "gemini"))) == events


@pytest.mark.parametrize(
    ("body", "text", "kind"),
    [
        (chunk("Hi", finish="STOP"), "Hi", None),
        ([chunk("Hi")], "Hi", "truncated-stream"),
        ([chunk("Hi"), {"error": {"code": 503, "message": "Busy."}}, STOP], "Hi", "overloaded"),
        ({"error": {"code": 429, "status": "RESOURCE_EXHAUSTED"}}, "", "rate-limit"),
        ({"choices": []}, "", "invalid-response"),
    ],
)
def test_a_body_that_is_not_a_stream(body, text, kind):
    end = result(decoding(json.dumps(body).encode(), "gemini"))
    assert (end.message.text, end.error and end.error.kind) == (text, kind)


@pytest.mark.parametrize(
    ("last", "kind"),
    [
        ({"error": {"code": 503, "status": "UNAVAILABLE", "message": "Busy."}}, "overloaded"),
        ([{"error": {"code": 500, "message": "Oops."}}], "provider-error"),
        ({"message": "Rate limit reached."}, "rate-limit"),
        (chunk({"text": 5}), "invalid-response"),
        (chunk(call(args={"a": 1})), "invalid-response"),
    ],
)
def test_an_error_inside_the_stream_keeps_what_came_before(last, kind):
    end = read(chunk("Hi"), last, STOP)
    assert (end.message.text, end.error.kind) == ("Hi", kind)


@pytest.mark.parametrize(
    ("finish", "status", "reason"),
    [
        ("MAX_TOKENS", "incomplete", "length"),
        ("SAFETY", "incomplete", "content-filter"),
        ("RECITATION", "incomplete", "content-filter"),
        ("NO_IMAGE", "completed", "NO_IMAGE"),
        ("UNEXPECTED_TOOL_CALL", "failed", None),
        ("FINISH_REASON_UNSPECIFIED", "failed", None),
    ],
)
def test_finish_reasons(finish, status, reason):
    end = read(chunk("Hi"), {"candidates": [{"finishReason": finish}]})
    assert (end.status, end.reason, end.message.text) == (status, reason, "Hi")


def test_a_malformed_call_fails_with_its_text_and_its_usage():
    end = read(chunk(finish="MALFORMED_FUNCTION_CALL", finishMessage="f(x=", usage={"promptTokenCount": 9}))
    assert end.error.message == "The model wrote a tool call that Gemini could not read: f(x="
    assert (end.error.retryable, end.usage) == (True, Usage(9, 0))


def test_a_blocked_prompt():
    end = read({"promptFeedback": {"blockReason": "OTHER"}, "usageMetadata": {"promptTokenCount": 9}})
    assert (end.status, end.reason, end.message.provider_reason) == ("incomplete", "content-filter", "OTHER")
    assert (end.message.content, end.usage) == ((), Usage(9, 0))


def test_only_the_first_candidate_is_read():
    other = chunk("No", finish="STOP", index=1)
    both = {"candidates": other["candidates"] + chunk("Yes", CODE)["candidates"]}
    assert read(both, other).status == "failed"
    assert read(both, other, STOP).message.content == (
        Text("Yes"),
        ProviderPart("executableCode", CODE, "code_execution"),
    )


def test_a_stop_between_rounds_of_code_is_not_the_end():
    rounds = [chunk(CODE, finish="STOP"), chunk(OUTPUT), chunk("42")]
    assert read(*rounds).error.kind == "truncated-stream"
    end = read(*rounds, STOP, chunk(""))
    assert (end.reason, end.message.text, end.message.tool_calls) == ("stop", "42", [])


def test_usage_is_reported_only_when_it_changes():
    counts = {"promptTokenCount": 20, "cachedContentTokenCount": 8, "thoughtsTokenCount": 5}
    last = counts | {"candidatesTokenCount": 2, "toolUsePromptTokenCount": 100}
    chunks = [chunk("a", usage=counts), chunk("b", usage={"trafficType": "X"}), chunk("c", usage=counts)]
    events = collect(decoding(sse(*chunks, chunk(finish="STOP", usage=last)), "gemini"))
    assert [each.usage for each in of_type(events, "usage")] == [Usage(20, 5, 8, reasoning_tokens=5)]
    assert events[-1].usage == Usage(120, 7, 8, reasoning_tokens=5, context_tokens=27)


def test_each_signature_stays_on_its_own_part():
    parts = [
        {"text": "Hm", "thought": True, "thoughtSignature": "A"},
        {"text": "So", "thought": True, "thoughtSignature": "B"},
        "Hi",
        {"text": "", "thoughtSignature": "C"},
        {"thoughtSignature": "D"},
        {"inlineData": {"mimeType": "image/png", "data": "-_8"}, "thoughtSignature": "E"},
        {"toolCall": {"toolType": "FILE_SEARCH"}, "thoughtSignature": "F"},
    ]
    assert read(*map(chunk, parts), STOP).message.content == (
        Reasoning("Hm", "A"),
        Reasoning("So", "B"),
        Text("Hi", provider_data={"thoughtSignature": "C"}),
        Text("", provider_data={"thoughtSignature": "D"}),
        Image(b"\xfb\xff", "image/png", provider_data={"thoughtSignature": "E"}),
        ProviderPart("toolCall", parts[-1], "file_search"),
    )


def test_files_and_unknown_parts_are_kept():
    parts = [{"fileData": {"mimeType": "video/mp4", "fileUri": "gs://b/v"}}, {"hologram": {"size": 3}}]
    assert read(chunk(*parts), STOP).message.content == (
        File(None, "video/mp4", "gs://b/v"),
        ProviderPart("hologram", parts[1]),
    )


def test_citations_count_characters_of_their_own_part():
    sources = [{"web": {"uri": "u0", "title": "Zero"}}, {"maps": {"uri": "u1"}}, {"web": {"uri": "u2"}}]
    supports = [
        {"segment": {"startIndex": 10, "endIndex": 15, "text": "Köln"}, "groundingChunkIndices": [0, 9]},
        {"segment": {"startIndex": 70, "endIndex": 74, "text": "Bonn"}, "groundingChunkIndices": [1]},
    ]
    last = {"groundingChunks": sources[1:], "groundingSupports": supports, "webSearchQueries": ["q"]}
    _, _, text, rest = read(
        chunk("Wait.", CODE),
        chunk("Süd Köln", groundingMetadata={"groundingChunks": sources[:1]}),
        chunk(" Bonn", citationMetadata={"citationSources": [{"startIndex": 5, "endIndex": 9, "uri": "r"}]}),
        *[chunk(finish="STOP", groundingMetadata=last)] * 2,
    ).message.content
    assert [(each.url, each.start, each.end) for each in text.citations] == [
        ("r", 0, 3),
        ("u0", 4, 8),
        ("u1", 9, 13),
        ("u2", None, None),
    ]
    assert rest == ProviderPart("groundingMetadata", {"webSearchQueries": ["q"]})


def test_partial_arguments_stream_as_deltas():
    pieces = [
        partial("$.a[0].b", stringValue='x"', willContinue=True),
        partial("$.a[0].b", stringValue="\ud83d", willContinue=True),
        partial("$.a[0].b", stringValue="\ude00"),
        partial("$.a[1]", numberValue=2),
        partial("$['c.d']", nullValue=None),
        partial("$.e", boolValue=False),
    ]
    events = collect(decoding(sse(OPEN, *pieces, CLOSE, STOP), "gemini"))
    deltas = [each.delta for each in of_type(events, "tool-call.delta")]
    assert deltas == ["{", '"a":[{"b":"x\\"', "😀", '"},2', '],"c.d":null', ',"e":false', "}"]
    assert events[-1].message.tool_calls[0].arguments == {"a": [{"b": 'x"😀'}, 2], "c.d": None, "e": False}


@pytest.mark.parametrize(
    "rest",
    [
        [partial("$.a", stringValue="cut"), chunk(call(), finish="MAX_TOKENS")],
        [chunk(finish="SAFETY")],
        [partial("$.a[999999999]", numberValue=1), CLOSE, STOP],
        [partial("$..a", numberValue=1), CLOSE, STOP],
        [partial("$.a", numberValue=1), partial("$.a.b", numberValue=1), CLOSE, STOP],
        [partial("$.a.b", numberValue=1), partial("$.a[0]", numberValue=1), CLOSE, STOP],
    ],
)
def test_partial_arguments_that_are_cut_or_senseless_make_an_invalid_call(rest):
    assert [each.arguments for each in read(OPEN, *rest).message.tool_calls] == [None]


def test_a_streaming_call_also_ends_at_the_next_call_or_at_stop():
    end = read(OPEN, partial("$.a", stringValue="1"), OPEN, partial("$.a", stringValue="2"), STOP)
    assert [each.arguments for each in end.message.tool_calls] == [{"a": "1"}, {"a": "2"}]


def objects(values):
    return st.dictionaries(st.text("ab.'\\é", max_size=3), values, min_size=1, max_size=3)


def leaves(value, path="$"):
    if isinstance(value, dict):
        quoted = {name: name.replace("\\", "\\\\").replace("'", "\\'") for name in value}
        return [leaf for name in value for leaf in leaves(value[name], f"{path}['{quoted[name]}']")]
    if isinstance(value, list):
        return [leaf for at, item in enumerate(value) for leaf in leaves(item, f"{path}[{at}]")]
    if isinstance(value, str):
        return [partial(path, stringValue=half) for half in (value[:2], value[2:])]
    return [partial(path, **{{bool: "boolValue", int: "numberValue"}.get(type(value), "nullValue"): value})]


SCALARS = st.none() | st.booleans() | st.integers(-9, 9) | st.text(max_size=4)
VALUES = st.recursive(
    SCALARS, lambda inner: objects(inner) | st.lists(inner, min_size=1, max_size=3), max_leaves=6
)


@given(objects(VALUES), st.randoms(use_true_random=False), st.booleans())
def test_any_arguments_survive_even_if_their_members_interleave(arguments, random, interleave):
    members = [leaves({name: value}) for name, value in arguments.items()]
    turns = [member for member in members for _ in member]
    if interleave:
        random.shuffle(turns)
    end = read(OPEN, *[member.pop(0) for member in turns], CLOSE, STOP)
    assert end.message.tool_calls[0].arguments == arguments


def test_an_error_written_as_bare_json_in_mid_stream():
    begun = sse({"candidates": [{"content": {"parts": [{"text": "So far"}]}}]})
    end = result(decoding(begun + b'{\n "error": {"code": 503, "message": "Busy"}\n}\n', "gemini"))
    assert (end.message.text, end.error.kind, end.error.message) == ("So far", "overloaded", "Busy")


def test_a_cut_array_keeps_its_whole_chunks():
    end = result(
        decoding(json.dumps([chunk("a"), chunk("b"), chunk("c")], indent=1).encode()[:-40], "gemini")
    )
    assert (end.message.text, end.error.kind) == ("ab", "truncated-stream")


@pytest.mark.parametrize(
    ("parts", "at_the_end", "at_a_reset"),
    [
        ([CODE], "failed", "failed"),
        ([CODE, OUTPUT], "completed", "failed"),
        ([CODE, OUTPUT, "42"], "completed", "completed"),
    ],
)
def test_a_stop_after_code_is_the_end_only_if_nothing_more_is_due(parts, at_the_end, at_a_reset):
    body = sse(chunk("Let me see.", *parts, finish="STOP", usage={"promptTokenCount": 9}))
    reset = reactivex.concat(reactivex.of(body), reactivex.throw(ConnectionResetError()))
    end = result(reset.pipe(pipelines.decode("gemini")))
    assert (result(decoding(body, "gemini")).status, end.status) == (at_the_end, at_a_reset)
    assert end.usage.estimated == (at_a_reset == "failed")


def test_a_call_that_comes_with_a_failure_is_invalid():
    end = read(chunk(call(name="f", args={"a": 1}), finish="UNEXPECTED_TOOL_CALL"))
    assert (end.status, end.message.tool_calls[0].arguments) == ("failed", None)


def test_media_and_the_service_tier_are_counted():
    counts = {
        "promptTokenCount": 50,
        "candidatesTokenCount": 1300,
        "promptTokensDetails": [{"modality": "AUDIO", "tokenCount": 40}, {"modality": "TEXT"}],
        "candidatesTokensDetails": [{"modality": "IMAGE", "tokenCount": 1290}],
    }
    usage = read(chunk("Hi", usage=counts), STOP).usage
    assert usage == Usage(50, 1300, input_audio_tokens=40, output_image_tokens=1290)
    for name, tier in [("ON_DEMAND_FLEX", "flex"), ("ON_DEMAND", None)]:
        end = read(chunk("Hi", finish="STOP", usage={"promptTokenCount": 5, "trafficType": name}))
        assert end.usage.service_tier == tier


@pytest.mark.parametrize(("model", "searches"), [("gemini-2.5-flash", 1), ("gemini-3-flash", 2)])
def test_searches_are_counted_as_the_model_is_billed(model, searches):
    grounding = {"webSearchQueries": ["a", "b", "a", ""], "groundingChunks": [{"web": {"uri": "u"}}]}
    last = chunk("Hi", finish="STOP", usage={"promptTokenCount": 5}, groundingMetadata=grounding)
    assert read(last | {"modelVersion": model}).usage.web_searches == searches
