"""A conversation and its settings keep their meaning on every API."""

import json

import pytest
from msgspec.structs import replace

from rxllm import File, Image, Message, MisuseError, Model, Models, Text, ToolCall, ToolResult, ToolSpec
from tests.catalog.test_fit_tools import BEDROCK_OPUS, chat
from tests.catalog.test_fitting import SONNET, body, local, post, tokens
from tests.wires.sent_request import Sent, nodes
from tests.wires.vendors import validate

OPUS = "anthropic/claude-opus-5-5"
EVERY_WIRE = [
    chat("gpt-4o"),
    local(),
    "openai/gpt-5",
    SONNET,
    OPUS,
    BEDROCK_OPUS,
    "google/gemini-3.5-flash",
    "cohere/command-a",
    "ollama/qwen3",
]
JPEG = b"\xff\xd8\xffjpeg"


def tool_turn(*results):
    calls = [ToolCall(result.call_id, "f", {}) for result in results]
    return ["Hi", Message.assistant(*calls), Message.tool(*results)]


async def text(model, input="Hi.", **options):
    return (await post(model, input, **options)).body.decode()


@pytest.mark.parametrize("model", EVERY_WIRE)
async def test_a_late_system_message_leaves_what_came_before_it_alone(model):
    start = [Message.system("Be brief."), "Tide?", Message.assistant("Noon.")]
    before, after = (
        await body(model, [*start, "Again."]),
        await body(model, [*start, Message.system("It is Tuesday."), "Again."]),
    )
    history = next(name for name in ("messages", "input", "contents") if name in before)
    earlier, later = before.pop(history), after.pop(history)
    assert (before, earlier[:-1]) == (after, later[: len(earlier) - 1])
    assert json.dumps(later).count("It is Tuesday.") == 1


async def test_claude_gets_a_late_system_message_where_it_takes_one():
    sent = await body(OPUS, ["A", Message.assistant("B"), Message.system("C"), "D"])
    assert [message["role"] for message in sent["messages"]] == ["user", "assistant", "user", "system"]


@pytest.mark.parametrize("model", EVERY_WIRE)
async def test_speakers_reach_the_model(model):
    said = [("system", "Host"), ("user", "Ann"), ("user", "Dr. Bo"), ("assistant", "Guide"), ("user", None)]
    sent = await text(model, [Message(role, (Text("Hi"),), name=name) for role, name in said])
    assert [sent.count(name) for _, name in said[:-1]] == [1] * 4
    assert ('"name":"Ann"' in sent) is (model is EVERY_WIRE[0])


@pytest.mark.parametrize("model", [SONNET, BEDROCK_OPUS, "openrouter/anthropic/claude-sonnet-4.5"])
async def test_cache_markers_stay_within_four_and_long_ones_come_first(model):
    tool = ToolSpec("f", "", {}, cache="short")
    history = [Message.system("Rules."), *tool_turn(ToolResult("a", "A", cache="long"))]
    history += [Message.user(Text("B", cache="short"))]

    async def lifetimes(history):
        endpoint = Models().resolve(model)
        sent = Sent(endpoint.wire, "", "", await body(model, history, tools=[tool], prompt_cache=True))
        return [marker.get("ttl") for marker in sent.cache_markers]

    assert await lifetimes(history) == ["1h", "1h", "1h", None]
    assert await lifetimes([*history, Message.user(*[Text("C", cache="short")] * 3)]) == [None] * 4


async def test_bedrock_puts_no_cache_point_after_a_table():
    sent = await body(BEDROCK_OPUS, [Message.user("Read.", File(b"a,b", "text/csv"))], prompt_cache=True)
    assert [next(iter(block)) for block in sent["messages"][0]["content"]] == [
        "text",
        "cachePoint",
        "document",
    ]


async def test_newer_gpt_models_cache_by_breakpoints():
    history = [
        Message("system", (Text("Rules.", cache="short"),)),
        *tool_turn(ToolResult("a", "A", cache="long")),
    ]
    for model, wire in (("openai/gpt-5.6-sol", "openai-responses"), (chat("gpt-5.6-sol"), "openai-chat")):
        sent = await body(model, history, prompt_cache="long")
        validate(wire, sent)
        assert [node["text"] for node in nodes(sent) if "prompt_cache_breakpoint" in node] == ["Rules.", "A"]
        assert "prompt_cache_retention" not in sent
    assert "prompt_cache_breakpoint" not in await text("openai/gpt-5.5", history)
    sent = await body("openai/gpt-6.2-sol", [Message.system("Rules."), "Hi"], prompt_cache="long")
    assert ("instructions" in sent, sent["input"][0]["role"]) == (False, "system")
    assert sent["prompt_cache_options"] == {"ttl": "12h"}


@pytest.mark.parametrize(
    ("model", "takes"),
    [
        (SONNET, True),
        (OPUS, False),
        ("openai/gpt-5", False),
        ("mistral/small", False),
        (local(prefill=True), True),
    ],
)
async def test_a_model_that_takes_no_prefill_is_asked_to_go_on(model, takes):
    assert Models().resolve(model).takes_prefill is takes
    assert ("Continue from" in await text(model, ["Tide?", Message.assistant("It is")])) is not takes


async def test_a_paused_turn_goes_back_as_it_is():
    paused = replace(Message.assistant("Searching."), wire="anthropic", provider_reason="pause_turn")
    assert (await body(OPUS, ["Tide?", paused]))["messages"][-1]["role"] == "assistant"


async def test_claude_gets_no_budget_for_tool_use_that_began_without_thinking():
    history = tool_turn(ToolResult("a", "A"))
    assert "thinking" not in await body(SONNET, history, reasoning="low")
    assert "thinking" in await body(SONNET, [*history, Message.assistant("B"), "C"], reasoning="low")


@pytest.mark.parametrize("model", [OPUS, "vertex/claude-opus-5-5", BEDROCK_OPUS])
async def test_thinking_survives_an_edit_on_every_host(model):
    sent = await post(model, provider_options={"additionalModelRequestFields": {"anthropic_beta": ["mine"]}})
    assert all(each in f"{sent.body} {sent.headers}" for each in ("drop_block", "thinking-binding", "mine"))


@pytest.mark.parametrize(
    "picture",
    [Image(JPEG, "image/png"), File(JPEG, name="a.png"), Image(url="data:image/png;base64,/9j/anBlZw==")],
)
@pytest.mark.parametrize("model", [SONNET, "openai/gpt-5", "cohere/command-a-vision"])
async def test_the_bytes_say_what_a_picture_is(model, picture):
    sent = await text(model, [Message.user(picture)])
    assert ("image/jpeg" in sent, "png" in sent) == (True, False)


async def test_audio_on_responses():
    sent = await body("openai/gpt-6.3-astra", [Message.user(File(b"wav", name="a.wav"))])
    assert sent["input"][0]["content"] == [{"type": "input_audio", "audio_url": "data:audio/wav;base64,d2F2"}]


@pytest.mark.parametrize(
    ("model", "attached"), [("deepseek/deepseek-v4-pro", Image(JPEG)), ("ollama/qwen3", File(b"%PDF-1.7"))]
)
async def test_an_attachment_that_the_model_cannot_read_does_not_end_the_run(model, attached):
    assert "was left out" in await text(model, tool_turn(ToolResult("a", "A", attachments=(attached,))))


async def test_long_results_share_half_of_the_window_and_are_cut_the_same_at_every_step():
    model, long = local(context_window=4000), "start" + tokens(9000) + "end"
    history = tool_turn(ToolResult("a", "short"), ToolResult("b", long), ToolResult("c", long))
    messages = (await body(model, history))["messages"]
    short, first, second = (message["content"] for message in messages[2:])
    assert (short, first[:5], first[-3:], first == second) == ("short", "start", "end", True)
    assert (3400 < len(first) < 3600, "characters were cut" in first) == (True, True)
    assert (await body(model, history * 2))["messages"][:5] == messages


async def test_a_cut_goes_by_the_listed_window_and_leaves_room_to_answer():
    assert "were cut" not in await text(SONNET, tool_turn(ToolResult("a", tokens(90_000))))
    sent = await body(SONNET, tool_turn(ToolResult("a", tokens(300_000))))
    assert ("were cut" in json.dumps(sent), sent["max_tokens"]) == (True, 64_000)


@pytest.mark.parametrize(
    ("model", "limit"),
    [
        ("openai/gpt-5.4-mini", 272_000),
        ("azure/gpt-6.2-sol", 922_000),
        ("google/gemini-3.1-pro-preview", 1_048_576),
        ("openai/gpt-5.4", None),
        (Model(provider="openai", id="gpt-5", context_window=5000), 5000),
    ],
)
def test_operators_are_told_the_input_limit(model, limit):
    assert Models().resolve(model).step_start().context_window == limit


async def test_the_input_limit_does_not_shrink_the_output_limit():
    assert (await body("openai/gpt-5.4-mini", tokens(260_000), max_tokens=100_000))[
        "max_output_tokens"
    ] == 100_000


async def test_servers_with_a_low_default_are_told_the_limit():
    for id, limit in (("us.anthropic.claude-opus-5-5", 128_000), ("us.anthropic.claude-sonnet-4-6", 64_000)):
        assert (await body(f"bedrock/{id}"))["inferenceConfig"] == {"maxTokens": limit}
    assert (await body(Model(provider="ollama", id="q", context_window=32768)))["options"] == {
        "num_ctx": 32768
    }


@pytest.mark.parametrize(
    ("model", "wanted", "sent"),
    [
        ("openai/gpt-5.6-sol", "max", '"effort":"max"'),
        (chat("gpt-6-sol"), "max", '"reasoning_effort":"xhigh"'),
        ("openrouter/moonshotai/kimi-k2-thinking", "off", '"effort":"low"'),
        ("groq/qwen/qwen3.8-27b", "low", '"reasoning_effort":"low"'),
    ],
)
async def test_levels_depend_on_the_server(model, wanted, sent):
    assert sent in await text(model, reasoning=wanted)


@pytest.mark.parametrize(
    ("model", "fields"),
    [
        (chat("gpt-4o"), '"logprobs":true,"top_logprobs":3'),
        ("openai/gpt-4o", '["message.output_text.logprobs"],"top_logprobs":3'),
        ("google/gemini-2.5-flash", '"responseLogprobs":true,"logprobs":3'),
        ("ollama/qwen3", '"logprobs":true,"top_logprobs":3'),
        ("cohere/command-a", '"logprobs":true'),
    ],
)
async def test_logprobs(model, fields):
    assert fields in await text(model, logprobs=3)
    validate(Models().resolve(model).wire, await body(model, logprobs=True))
    assert "ogprobs" not in await text(model, logprobs=False)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"logprobs": 21}, "logprobs is True"),
        ({"provider_options": {"n": 2}}, "n=2"),
        ({"provider_options": {"generationConfig": {"candidateCount": 3}}}, "candidateCount=3"),
    ],
)
async def test_what_cannot_be_read_back_is_refused(options, cause):
    with pytest.raises(MisuseError, match=cause):
        await body(local(), **options)
