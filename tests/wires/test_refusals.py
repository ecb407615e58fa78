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
from tests.support.shared import NO_CORPUS, SHARED
from tests.support.streams import model_answering, result
from tests.wires import refusals_of_schemas, refusals_of_settings  # noqa: F401 (they add their rules)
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
    "deepseek": "deepseek-v4-pro",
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
    # A user's own picture is sent even to a model that reads none, so that they hear of it.
    parts = texts if endpoint.model.provider == "deepseek" else texts | media
    said = st.builds(
        Message,
        st.sampled_from(["user", "user", "system"]),
        st.lists(parts, max_size=3),
        name=speakers,
    )
    messages = []
    for message in draw(st.lists(said | answers(endpoint), min_size=3, max_size=7)):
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
    dropped = draw(st.sampled_from([0, 0, 1, 2]))  # as by a compaction, or a user who keeps the last few
    return normalize([Message.system("Be brief.", sections={"tone": "Be kind."}), *messages[dropped:]])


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
        pytest.skip(NO_CORPUS)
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


def user(*content):
    return {"role": "user", "content": list(content)}


def assistant(*content):
    return {"role": "assistant", "content": list(content)}


def use(id="a", input=None):
    return {"type": "tool_use", "id": id, "name": "f", "input": {} if input is None else input}


def words(text="Hi", **more):
    return {"type": "text", "text": text, **more}


SHORT, LONG = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}
HAIKU, OPUS = "anthropic anthropic/claude-haiku-4-5", "anthropic anthropic/claude-opus-5-5"
GPT, GEMINI = "openai-chat openai/gpt-4o", "gemini google/gemini-3.5-flash"
OPEN_TOOL = {"name": "f", "strict": True, "input_schema": fields(**{f"f{at}": {} for at in range(25)})}
CHAT_CALL = {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "f", "arguments": "{}"}}]}
CONVERSE_CALL = assistant({"toolUse": {"toolUseId": "a", "name": "f", "input": {}}})
BAD_REQUESTS = [
    (
        "unpaired-call call-id call-id-twice arguments",
        HAIKU,
        {"messages": [assistant(use("a|b", []), use("a|b"))]},
    ),
    ("empty-turn blank-text", HAIKU, {"messages": [user(words(" "))]}),
    (
        "late-system misplaced-system",
        HAIKU,
        {"messages": [assistant(words()), {"role": "system", "content": "A"}]},
    ),
    ("prefill prefill-ends-in-space", OPUS, {"messages": [assistant(words("It is "))]}),
    ("unsigned-thinking ends-in-thinking", HAIKU, {"messages": [assistant({"type": "thinking"})]}),
    ("tool-twice open-strict-object too-complex", HAIKU, {"tools": [OPEN_TOOL] * 2}),
    ("binding-without-beta sampling", OPUS, {"thinking": {"block_binding": {}}, "top_k": 1}),
    (
        "five-markers long-after-short",
        HAIKU,
        {"system": [words(cache_control=c) for c in [SHORT] * 4 + [LONG]]},
    ),
    ("speaker-name no-caching", GPT, {"messages": [user(words(cache_control=SHORT)) | {"name": "Dr. Bo"}]}),
    ("optional-strict-field", GPT, {"messages": [], "tools": [OPEN_TOOL]}),
    ("mistral-call-id logprobs", "openai-chat mistral/small", {"messages": [CHAT_CALL], "logprobs": True}),
    ("calls-without-tools", "bedrock bedrock/nova", {"messages": [CONVERSE_CALL]}),
    ("text-only", "openai-chat deepseek/deepseek-v4-pro", {"messages": [user({"type": "image_url"})]}),
    (
        "audio-as-file",
        "openai-responses a/b",
        {"input": [user({"type": "input_file", "file_data": "data:audio"})]},
    ),
    ("unsigned-call", GEMINI, {"contents": [{"role": "model", "parts": [{"functionCall": {"name": "f"}}]}]}),
    ("mixed-tools", GEMINI, {"tools": [{"functionDeclarations": [OPEN_TOOL]}, {"googleSearch": {}}]}),
]


@pytest.mark.parametrize(("rules", "target", "body"), BAD_REQUESTS, ids=[case[0] for case in BAD_REQUESTS])
def test_a_bad_request_is_noticed(rules, target, body):
    wire, provider, model = target.replace("/", " ").split()
    assert set(rules.split()) <= refusals(Sent(wire, provider, model, body, {})).keys()
