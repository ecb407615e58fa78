"""Every recording and quirk, through `sources.chat`, however its bytes are split."""

from pathlib import Path

import pytest

from rxllm import ProviderPart, event_from_json, event_to_json, sources
from tests.support.server import Answer, Server
from tests.support.shared import cases, files, load
from tests.support.streams import collect, model_answering, split, untimed

QUIRKS = cases(Path(__file__).with_name("quirks"), "*/*.json")
USAGE_FIELDS = ("input", "output", "cache_read", "cache_write", "reasoning")


@pytest.fixture(scope="module")
def server():
    with Server() as running:
        yield running


@pytest.mark.parametrize("path", [*files("corpus/*/*--*.json"), *QUIRKS])
def test_recording(path, server):
    case, body = load(path)
    status, wire = case["status"] or 200, case["wire"]
    headers = case.get("headers", {}) | (
        {"content-type": case["content_type"]} if case["content_type"] else {}
    )
    server.answer(Answer(body, status, headers))
    events = untimed(collect(sources.chat(server.model(wire), "Hello.", max_retries=0)))

    check = check_error if path.parent.name == "errors" else check_stream
    check(events[-1], case["expected"])
    assert [event_from_json(event_to_json(event)) for event in events] == events
    for size in (1, 7, 1000) if len(body) < 20_000 else (61, 4099):
        model = model_answering(split(body, size), wire, status, headers)
        assert untimed(collect(sources.chat(model, "Hello.", max_retries=0))) == events


def test_each_quirk_has_a_description_and_a_body():
    described = {case.values[0].with_suffix(".body") for case in QUIRKS}
    assert described == set(Path(__file__).parent.glob("quirks/*/*.body")) != set()


def check_error(end, expected):
    assert end.error.kind == expected["kind"].replace("bad_request", "invalid_request").replace("_", "-")
    assert end.error.message == expected["message"]
    assert end.error.retry_after == expected["retry_after"]


def check_stream(end, expected):
    message = end.message
    actual = {
        "text": message.text,
        "reasoning": message.reasoning,
        "refusal": message.refusal,
        "failed": end.status == "failed",
        "error_kind": end.error and end.error.kind,
        "finish": message.provider_reason,
        "provider_tool_calls": sum(
            isinstance(p, ProviderPart) and bool(p.tool_name) for p in message.content
        ),
    }
    checked = actual.keys() & expected.keys()
    assert {name: actual[name] for name in checked} == {name: expected[name] for name in checked}, end.error
    if "tool_calls" in expected:
        check_calls(message.tool_calls, expected["tool_calls"])
    if expected.get("usage"):
        usage = {
            name: getattr(end.usage, f"{name}_tokens") for name in USAGE_FIELDS if name in expected["usage"]
        }
        assert usage == expected["usage"]
    elif "usage" in expected:
        assert end.usage is None


def check_calls(calls, expected):
    assert [call.name for call in calls] == [each["name"] for each in expected]
    for call, each in zip(calls, expected, strict=True):
        assert call.id == (each.get("id") or call.id)
        if "arguments_raw" in each:
            assert call.arguments_text == each["arguments_raw"]
            assert call.arguments == ({} if each["arguments_raw"] == "null" else None)
        else:
            assert call.arguments == each["arguments"]
