import json

import pytest
from botocore.eventstream import EventStreamBuffer
from hypothesis import given
from hypothesis import strategies as st

from rxllm.protocol.fragments import Frame
from rxllm.protocol.limits import Limits
from rxllm.protocol.parts import Citation, Image, ProviderPart, Reasoning, Text, ToolCall
from rxllm.protocol.usage import Usage
from rxllm.wires.bedrock.event_stream import EventStreamFramer
from rxllm.wires.capture import detect_wire
from tests.support.streams import collect, decoding, result, split, untimed
from tests.wires.event_frames import block, event, frame, header, stop, tool_use

CITED = {"title": "Atlas", "sourceContent": [{"text": "Köln"}], "location": {"web": {"url": "u"}}}
HI = event("messageStart", role="assistant") + event(
    "contentBlockDelta", contentBlockIndex=0, delta={"text": "Hi"}
)
CONTENT = (
    block(
        0,
        *({"reasoningContent": each} for each in ({"text": "Hm."}, {"signature": "si"}, {"signature": "g"})),
    )
    + block(1, *({"reasoningContent": {"redactedContent": each}} for each in ("YQ==", "Yg==")))
    + block(2, {"text": ""})
    + block(3, {"citation": CITED}, {"text": "Grüß "}, {"text": "dich."})
    + tool_use(4, "one", "f", '{"a":', "1}")
    + tool_use(5, "two", "f", "")
)
ANSWER = CONTENT + stop("tool_use")
PARTS = (
    Reasoning("Hm.", "sig"),
    Reasoning("", encrypted_content="YWI="),
    Text("Grüß dich.", (Citation(url="u", title="Atlas", cited_text="Köln", provider_data=CITED),)),
    ToolCall("one", "f", {"a": 1}, '{"a":1}'),
    ToolCall("two", "f", {}, ""),
)


def read(body, **options):
    return result(decoding(body, "bedrock", **options))


def test_an_answer():
    end = read(ANSWER)
    assert (end.reason, end.usage, end.message.content, end.message.wire) == (
        "tool-calls",
        Usage(10, 5),
        PARTS,
        "bedrock",
    )
    assert untimed(collect(decoding(split(ANSWER, 1), "bedrock"))) == untimed(
        collect(decoding(ANSWER, "bedrock"))
    )
    assert detect_wire(ANSWER) == "bedrock"


def test_the_same_answer_as_plain_json():
    content = [
        {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "sig"}}},
        {"reasoningContent": {"redactedContent": "YWI="}},
        {"citationsContent": {"content": [{"text": "Grüß dich."}], "citations": [CITED]}},
        {"toolUse": {"toolUseId": "one", "name": "f", "input": {"a": 1}}},
        {"toolUse": {"toolUseId": "two", "name": "f", "input": {}}},
    ]
    answer = {"output": {"message": {"content": content}}, "stopReason": "tool_use"}
    body = json.dumps(answer | {"usage": {"inputTokens": 10, "outputTokens": 5}}).encode()
    end = read(split(body, 1))
    assert (end.reason, end.usage, end.message.content) == ("tool-calls", Usage(10, 5), PARTS)
    assert detect_wire(body) == "bedrock"


def test_no_cut_completes_but_the_one_just_after_message_stop():
    finished = len(CONTENT + event("messageStop", stopReason="tool_use"))
    for at in range(len(ANSWER)):
        end = read(ANSWER[:at])
        assert (end.error and end.error.kind) == (None if at == finished else "truncated-stream")
        assert "Grüß dich.".startswith(end.message.text)


def test_no_changed_byte_goes_unnoticed():
    rest = block(0, {"text": "!"}) + stop()
    for at in range(len(rest)):
        end = read(HI + rest[:at] + bytes([rest[at] ^ 0x40]) + rest[at + 1 :])
        assert end.error.message.startswith("The event stream is corrupt: the checksum")
        assert (end.error.kind, end.message.text[:2]) == ("invalid-response", "Hi")


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (frame(b"", length=4), "shorter than its headers"),
        (frame(b"\x09ab"), "headers of a frame cannot be read"),
        (frame(b"\x01a\x63"), "headers of a frame cannot be read"),
        (frame(b"\x01a\x07\x00\x09b"), "headers of a frame cannot be read"),
        (frame(b"", b"\xff"), "not valid UTF-8"),
        (frame(header(":event-type", "contentBlockDelta"), b"{oops"), "Cannot read an event"),
        (tool_use(1, ["id"], 5), "Cannot read an event"),
        (block(0, {"citation": {"title": 5}}), "Cannot read an event"),
        (stop(5), "Cannot read an event"),
        (frame(b"", length=1001)[:12], "limit of 1,000 bytes (Limits.event_bytes)"),
    ],
)
def test_a_bad_frame(bad, message):
    end = read(HI + bad, limits=Limits(event_bytes=1000))
    assert (end.error.kind, end.message.text) == ("invalid-response", "Hi")
    assert message in end.error.message


OTHER_HEADERS = [
    b"\x01" + bytes([97 + kind, kind]) + value
    for kind, value in enumerate(
        [b"", b"", b"1", b"12", b"1234", b"1" * 8, b"\0\2\xff\xfe", b"\0\1x", b"1" * 8, b"1" * 16]
    )
]


@given(
    st.lists(st.tuples(st.permutations([*OTHER_HEADERS, header(":event-type", "e")]), st.text())),
    st.integers(1, 300),
)
def test_frames_are_those_that_botocore_reads(messages, size):
    body = b"".join(frame(b"".join(headers), text.encode()) for headers, text in messages)
    oracle, framer = EventStreamBuffer(), EventStreamFramer()
    oracle.add_data(body)
    frames = [each for piece in split(body, size) for each in framer.feed(piece)] + framer.flush()
    assert frames == [Frame(each.payload.decode(), each.headers[":event-type"]) for each in oracle]


@pytest.mark.parametrize(
    ("name", "message", "kind", "retryable"),
    [
        ("throttlingException", "Too many tokens, please wait.", "rate-limit", True),
        ("serviceUnavailableException", "Try later.", "overloaded", True),
        ("internalServerException", "Oops.", "provider-error", True),
        ("modelStreamErrorException", "Oops.", "provider-error", True),
        ("modelTimeoutException", "Oops.", "timeout", True),
        ("validationException", "No.", "invalid-request", False),
        ("validationException", "Input is too long for requested model.", "context-overflow", False),
    ],
)
def test_an_exception_frame(name, message, kind, retryable):
    headers = header(":message-type", "exception") + header(":exception-type", name)
    end = read(HI + frame(headers, json.dumps({"message": message}).encode()) + stop())
    assert (end.error.kind, end.error.message, end.error.code, end.error.retryable) == (
        kind,
        message,
        name,
        retryable,
    )
    assert end.message.text == "Hi"


def test_an_error_frame():
    headers = (
        header(":message-type", "error") + header(":error-code", "Down") + header(":error-message", "Oops.")
    )
    error = read(frame(headers)).error
    assert (error.kind, error.message, error.code) == ("provider-error", "Oops.", "Down")


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (b"<html>Sign in</html>", "invalid-response"),
        (b'{"Output":{"__type":"com.amazon.coral.service#UnknownOperationException"}}', "invalid-response"),
        (b'{"message":"Too many requests"}', "rate-limit"),
    ],
)
def test_a_body_of_text(body, kind):
    assert read(body).error.kind == kind


@pytest.mark.parametrize(
    ("provider_reason", "status", "reason"),
    [
        ("max_tokens", "incomplete", "length"),
        ("guardrail_intervened", "incomplete", "content-filter"),
        ("malformed_tool_use", "failed", None),
        ("brand_new", "completed", "brand_new"),
    ],
)
def test_stop_reasons(provider_reason, status, reason):
    end = read(HI + event("unheardOf", x=1) + stop(provider_reason))
    assert (end.status, end.reason, end.message.provider_reason, end.usage) == (
        status,
        reason,
        provider_reason,
        Usage(10, 5),
    )


def test_input_tokens_include_the_cache():
    details = [{"ttl": "1h", "inputTokens": 30}, {"ttl": "5m", "inputTokens": 20}]
    end = read(HI + stop(cacheReadInputTokens=100, cacheWriteInputTokens=50, cacheDetails=details))
    assert end.usage == Usage(160, 5, 100, 50, 30)


def test_server_run_tools_images_and_unknown_blocks_are_kept():
    found = {"toolUseId": "s", "status": "success"}
    body = (
        tool_use(0, "s", "nova_grounding", '{"q":', '"x"}', type="server_tool_use")
        + block(
            1, {"toolResult": [{"text": "a"}]}, {"toolResult": [{"text": "b"}]}, start={"toolResult": found}
        )
        + block(
            2,
            *({"image": {"source": {"bytes": each}}} for each in ("YQ==", "Yg==")),
            start={"image": {"format": "png"}},
        )
        + block(3, {"hologram": 1}, start={"hologram": {"size": 3}})
    )
    used = {"toolUseId": "s", "name": "nova_grounding", "type": "server_tool_use", "input": {"q": "x"}}
    end = read(body + stop())
    assert end.reason == "stop"
    assert end.message.content == (
        ProviderPart("toolUse", {"toolUse": used}, "nova_grounding"),
        ProviderPart("toolResult", {"toolResult": found | {"content": [{"text": "a"}, {"text": "b"}]}}),
        Image(b"ab", "image/png"),
        ProviderPart("unknown", {"hologram": {"size": 3}, "deltas": [1]}),
    )


def test_the_service_tier_is_read():
    counts = event("metadata", usage={"inputTokens": 1, "outputTokens": 2}, serviceTier={"type": "priority"})
    assert read(HI + event("messageStop", stopReason="end_turn") + counts).usage.service_tier == "priority"
