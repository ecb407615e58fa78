"""No provider would refuse what we send, whatever the transcript, the options and the model."""

import asyncio
import json
from functools import cache
from typing import Literal

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from rxllm import (
    File,
    Image,
    Message,
    Model,
    Models,
    Text,
    ToolCall,
    ToolResult,
    ToolSpec,
    normalize,
    sources,
)
from rxllm.catalog.fitting import prepare
from rxllm.protocol.reasoning import LEVELS
from tests.support.shared import SHARED
from tests.support.streams import model_answering, result
from tests.wires import refusals_of_settings  # noqa: F401 (it adds its rules)
from tests.wires.refusals import refusals
from tests.wires.sent_request import Sent
from tests.wires.test_handoff import ANSWERS
from tests.wires.vendors import validate

IDS = {
    "anthropic": "claude-haiku-4-5 claude-sonnet-4-6 claude-opus-4-8 claude-sonnet-5-5 claude-opus-5-6 "
    "claude-fable-5-2",
    "openai": "gpt-4o gpt-5.4-mini gpt-5.6-sol gpt-6.3-astra",
    "azure": "gpt-6.2-sol my-deployment claude-opus-5-5",
    "google": "gemini-2.5-flash gemini-3.8-flash gemini-4-argon",
    "vertex": "gemini-3.5-flash claude-opus-5-5",
    "bedrock": "us.anthropic.claude-sonnet-4-5-20250929-v1:0 global.anthropic.claude-opus-5-5 "
    "us.amazon.nova-2-lite-v1:0 us.meta.llama4-maverick-17b-instruct-v1:0 us.mistral.pixtral-large-2502-v1:0 "
    "qwen.qwen3-vl-235b-a22b moonshotai.kimi-k2.5 us.openai.gpt-6-sol",
    "openrouter": "anthropic/claude-sonnet-5.5 moonshotai/kimi-k2-thinking google/gemma-3-27b-it",
    "mistral": "mistral-medium-latest",
    "cohere": "command-a-03-2025",
    "deepseek": "deepseek-v4-flash",
    "moonshot": "kimi-k2.6",
    "xai": "grok-4.7",
    "groq": "qwen/qwen3.8-27b",
    "cerebras": "gpt-oss-120b",
    "perplexity": "sonar-pro",
    "llamacpp": "gemma-3-12b-it",
    "vllm": "mistralai/Ministral-8B",
    "ollama": "qwen3",
}
MODELS = [
    *(Model(provider=provider, id=id) for provider, ids in IDS.items() for id in ids.split()),
    *(Model(provider="openai", id=id, wire="openai-chat") for id in ("gpt-4o", "gpt-5.5", "gpt-6-sol")),
]


class Berth(msgspec.Struct):
    kind: Literal["wet", "dry"]
    length: int = 10
    owner: str | None = None


def fields(**properties):
    return {"type": "object", "properties": properties}


SCHEMAS = [
    {},
    {"type": "object"},
    fields(points={"type": "array"}, unit={"enum": ["ft", "m"]}),
    fields(pair={"type": "array", "items": [{"type": "integer"}, {"type": "string"}]}),
    fields(id={"type": "integer"}, name={"type": "string"})
    | {"anyOf": [{"required": ["id"]}, {"required": ["name"]}]},
    {"oneOf": [{"$ref": "#/$defs/A"}, fields(b={"const": 1})], "$defs": {"A": fields(a={"type": "string"})}},
    fields(**{f"f{at}": {"type": ["string", "null"]} for at in range(10)}),
]
NAMES = ["tide", "harbour.berths/list", "harbour_berths_list", "3d-plot", "潮", "汐", "n" * 70, "n" * 71]

markers = st.sampled_from([None, None, "short", "long"])
speakers = st.sampled_from([None, None, "Ann", "Dr. Bo"])
texts = st.builds(Text, st.sampled_from(["Tide?", "It is at ", " ", ""]), cache=markers)
pictures = st.sampled_from([Image(b"\xff\xd8\xffjpeg", "image/png"), File(b"\xff\xd8\xffjpeg", name="a.png")])
media = st.builds(replace, pictures | st.just(File(b"a,b", "text/csv", name="a.csv")), cache=markers)
tools = st.builds(
    ToolSpec,
    st.sampled_from(NAMES),
    st.just("A tool."),
    st.sampled_from(SCHEMAS),
    st.sampled_from([None, True]),
    markers,
)


@cache
def decoded(wire, eighths):
    """A real answer with reasoning, a server's tool and calls, whose connection broke after so much of it."""
    body = ANSWERS[wire][: len(ANSWERS[wire]) * eighths // 8]
    return result(sources.chat(model_answering([body], wire), "Hi", max_retries=0)).message


@st.composite
def answers(draw, endpoint):
    if draw(st.booleans()):
        ids, names = st.sampled_from(["", "same", "a|b"]), st.sampled_from(["", *NAMES])
        calls = st.builds(ToolCall, ids, names, st.sampled_from([{}, None]), st.just('{"a'), cache=markers)
        return Message(
            "assistant", tuple(draw(st.lists(texts | calls | pictures, max_size=3))), name=draw(speakers)
        )
    wire = draw(st.just(endpoint.wire) | st.sampled_from(list(ANSWERS)))
    message = decoded(wire, draw(st.just(8) | st.integers(1, 8)))
    if message.status == "failed":
        message = replace(message, status=draw(st.sampled_from(["failed", "cancelled", "incomplete"])))
    if wire != endpoint.wire:
        return message
    # A server writes ids that it takes back.
    content = [
        replace(p, id=f"own00000{at:x}") if p.type == "tool-call" else p
        for at, p in enumerate(message.content)
    ]
    return replace(
        message, content=tuple(content), provider=endpoint.model.provider, model=endpoint.model.name
    )


@st.composite
def transcripts(draw, endpoint):
    said = st.builds(
        Message,
        st.sampled_from(["user", "user", "system"]),
        st.lists(texts | media, max_size=3),
        name=speakers,
    )
    messages = []
    for message in draw(st.lists(said | answers(endpoint), max_size=6)):
        messages.append(message)
        for call in message.tool_calls:
            if draw(st.integers(0, 3)):  # or else it was cancelled first
                content, attached = (
                    draw(st.sampled_from(["Noon.", ""])),
                    tuple(draw(st.lists(media, max_size=2))),
                )
                messages.append(
                    Message.tool(
                        ToolResult(call.id, content, "", draw(st.booleans()), attached, draw(markers))
                    )
                )
    return normalize(
        messages[draw(st.sampled_from([0, 0, 1, 2])) :]
    )  # a compaction or a user drops the start


@st.composite
def options(draw):
    offered = draw(st.lists(tools, max_size=4, unique_by=lambda tool: tool.name))
    choices = ["auto", "none", *(["required", offered[0].name] if offered else [])]
    optional = {
        "tool_choice": st.sampled_from(choices),
        "output": st.sampled_from([Berth, list[Berth], Berth | None, SCHEMAS[-1]]),
        "reasoning": st.sampled_from(LEVELS),
        "max_tokens": st.sampled_from([10, 3000, 10**6]),
        "temperature": st.sampled_from([0, 1.5]),
        "stop": st.sampled_from(["\n", list("abcdef")]),
        "logprobs": st.sampled_from([True, 3]),
        "prompt_cache": st.sampled_from([True, "long"]),
    }
    return draw(st.fixed_dictionaries({"tools": st.just(offered)}, optional=optional))


@pytest.mark.parametrize("model", MODELS, ids=lambda model: f"{model.name}-{model.wire or ''}")
@settings(max_examples=settings().max_examples // 8)
@given(data=st.data(), options=options())
def test_no_request_would_be_refused(model, data, options):
    endpoint = Models().resolve(model)
    transcript = data.draw(transcripts(endpoint))
    before = transcript.to_json()
    post = asyncio.run(prepare(endpoint, transcript, options))
    body = json.loads(post.body)
    assert refusals(Sent(endpoint.wire, model.provider, model.id, body, post.headers)) == {}, body
    assert transcript.to_json() == before
    if endpoint.wire in (
        "gemini",
        "bedrock",
        "cohere",
        "ollama",
    ):  # the others' SDKs lack gateways' and beta fields
        validate(endpoint.wire, body)


def test_requests_that_providers_accepted_break_no_rule():
    cases = {path: json.loads(path.read_text("utf-8")) for path in SHARED.glob("corpus/*/*--*.json")}
    accepted = {
        path: case for path, case in cases.items() if case.get("request") and path.parent.name != "errors"
    }
    if not accepted:
        pytest.skip("no ../shared/corpus here")
    broken = {
        f"{path.parent.name}/{path.stem}": refusals(
            Sent(case["wire"], case["provider"], case["model"], case["request"])
        )
        for path, case in accepted.items()
        # With these the server holds the start of the conversation.
        if not (case["request"].get("previous_response_id") or case["request"].get("conversation"))
    }
    assert len(broken) > 200
    assert {name: list(rules) for name, rules in broken.items() if rules} == {}
