import json

import pytest

from rxllm import Message, MisuseError, Model, Models, ToolSpec, normalize
from rxllm.catalog import prices
from rxllm.catalog.fitting import prepare

TIDE = ToolSpec("tide", "The tide.", {"type": "object", "properties": {}})
SONNET = "anthropic/claude-sonnet-4-5"
SAMPLING = {"temperature": 0.5, "top_p": 0.9, "top_k": 3}


def local(wire="openai-chat", **fields):
    return Model(id="model", wire=wire, base_url="http://127.0.0.1:1/v1", **fields)


async def post(model, input="Hi.", **options):
    return await prepare(Models().resolve(model), normalize(input), options)


async def body(model, input="Hi.", **options):
    return json.loads((await post(model, input, **options)).body)


def tokens(count):
    return "1234567" * (count // 2)


@pytest.mark.parametrize(
    ("model", "wanted", "sent"),
    [
        ("openai/gpt-5", "off", "minimal"),
        ("openai/gpt-5", "max", "high"),
        ("openai/gpt-5.1", "off", "none"),
        ("openai/gpt-5.1", "minimal", "low"),
        ("openai/gpt-5.4", "max", "xhigh"),
        ("openai/gpt-5-pro", "low", "high"),
        ("openai/gpt-6-astra", "off", "low"),
        ("openai/o3", "xhigh", "high"),
        ("openai/gpt-4.1", "high", None),
        (local("openai-responses"), "max", "high"),
        (local("openai-responses", reasoning_levels=("low", "max")), "medium", "max"),
    ],
)
async def test_the_nearest_level_is_sent(model, wanted, sent):
    assert (await body(model, reasoning=wanted)).get("reasoning", {}).get("effort") == sent


@pytest.mark.parametrize(
    ("level", "limit", "budget"),
    [
        ("minimal", None, 1024),
        ("low", None, 2048),
        ("medium", None, 8192),
        ("high", None, 16384),
        ("high", 4000, 2976),
        ("high", 2048, 1024),
        ("high", 2047, None),
    ],
)
async def test_a_budget_leaves_room_for_the_answer(level, limit, budget):
    sent = await body(SONNET, reasoning=level, max_tokens=limit)
    assert (sent["max_tokens"], sent["thinking"].get("budget_tokens")) == (limit or 64_000, budget)


async def test_budgets_can_be_changed():
    sent = await body(local("anthropic", reasoning_budgets={"low": 3000}), reasoning="low")
    assert (sent["max_tokens"], sent["thinking"]["budget_tokens"]) == (11_192, 3000)


async def test_a_small_limit_does_not_switch_off_reasoning_that_has_no_budget():
    sent = await body("anthropic/claude-opus-4-7", reasoning="xhigh", max_tokens=500)
    assert (sent["thinking"]["type"], sent["output_config"]) == ("adaptive", {"effort": "xhigh"})


@pytest.mark.parametrize(
    ("id", "options", "sent"),
    [
        ("gemini-2.5-flash", {"reasoning": "off"}, {"thinkingBudget": 0}),
        ("gemini-2.5-flash", {"reasoning": "max"}, {"thinkingBudget": 24576}),
        ("gemini-2.5-pro", {"reasoning": "off"}, {"thinkingBudget": 1024}),
        ("gemini-2.5-pro", {"reasoning": "high", "max_tokens": 500}, {"thinkingBudget": 128}),
        ("gemini-3-pro-preview", {"reasoning": "medium"}, {"thinkingLevel": "HIGH"}),
        ("gemini-3-flash-preview", {"reasoning": "off"}, {"thinkingLevel": "MINIMAL"}),
    ],
)
async def test_gemini(id, options, sent):
    assert (await body(f"google/{id}", **options))["generationConfig"][
        "thinkingConfig"
    ].items() >= sent.items()


async def test_bedrock():
    claude = await body("bedrock/us.anthropic.claude-sonnet-4-5-20250929-v1:0", reasoning="high")
    assert claude["inferenceConfig"] == {"maxTokens": 64_000}
    assert claude["additionalModelRequestFields"] == {"thinking": {"type": "enabled", "budget_tokens": 16384}}
    llama = await body("bedrock/meta.llama3-70b-instruct-v1:0", reasoning="high", prompt_cache=True, top_k=3)
    assert llama == {"messages": [{"role": "user", "content": [{"text": "Hi."}]}]}


@pytest.mark.parametrize(
    ("input", "asked", "sent"),
    [
        (2, None, None),
        (2, 500, 500),
        (2, 90_000, 20_000),
        (20_000, 20_000, 7904),
        (99_000, 9000, 1024),
        (99_000, 5, 5),
    ],
)
async def test_the_limit_fits_the_model_and_its_window(input, asked, sent):
    model = local(context_window=32_000, max_output_tokens=20_000)
    assert (await body(model, tokens(input), max_tokens=asked)).get("max_tokens") == sent


async def test_a_known_window_is_looked_up():
    assert (await body(SONNET, tokens(150_000)))["max_tokens"] == 45_904


async def test_a_full_window_keeps_room_to_think():
    sent = await body(SONNET, tokens(199_000), reasoning="high")
    assert (sent["max_tokens"], sent["thinking"]["budget_tokens"]) == (2048, 1024)


@pytest.mark.parametrize(
    ("model", "limit"), [(SONNET, None), ("openai/gpt-5", None), ("openai/gpt-5", 100), ("vllm/any", 9000)]
)
async def test_prices_are_not_loaded_without_need(model, limit, monkeypatch):
    monkeypatch.setattr(prices, "loaded", lambda: pytest.fail("prices were asked for"))
    await post(model, max_tokens=limit)


@pytest.mark.parametrize(
    ("model", "reasoning", "kept"),
    [
        (local(), "high", {"temperature", "top_p", "top_k"}),
        (local(refuses=("top_p",)), None, {"temperature", "top_k"}),
        (SONNET, None, {"temperature", "top_k"}),
        (SONNET, "low", set()),
        ("anthropic/claude-opus-4-7", "off", set()),
        (Model(provider="anthropic", id="claude-opus-4-7", sampling="always"), None, set(SAMPLING)),
        ("openai/gpt-5", "off", set()),
        ("openai/gpt-5.2", None, {"temperature", "top_p"}),
        ("openai/gpt-5.5", None, set()),
        ("openai/gpt-5.5", "off", {"temperature", "top_p"}),
        ("groq/llama-3.3-70b-versatile", None, {"temperature", "top_p"}),
        ("vllm/qwen3-claude-opus-4.7-distill", None, set(SAMPLING)),
    ],
)
async def test_sampling_that_a_model_refuses_is_left_out(model, reasoning, kept):
    assert (await body(model, reasoning=reasoning, **SAMPLING)).keys() & SAMPLING.keys() == kept


@pytest.mark.parametrize(
    ("model", "in_words"),
    [
        ("google/gemini-2.5-flash", True),
        ("google/gemini-3-flash-preview", False),
        ("bedrock/us.amazon.nova-pro-v1:0", True),
        ("bedrock/us.anthropic.claude-sonnet-4-5-20250929-v1:0", False),
        ("deepseek/deepseek-chat", True),
    ],
)
async def test_a_schema_is_asked_for_in_words_where_it_would_be_refused(model, in_words):
    sent = await post(model, tools=[TIDE], output={"type": "object", "properties": {}})
    assert (b"fits this JSON Schema" in sent.body) == in_words


async def test_openai_on_its_older_wire():
    sent = await body(Model(provider="openai", id="gpt-5", wire="openai-chat"), max_tokens=50, stop="END")
    assert sent.keys() == {"model", "messages", "stream", "stream_options", "max_completion_tokens"}


async def test_mistral():
    sent = await body("mistral/codestral-latest", seed=7, stop="END", reasoning="high")
    del sent["messages"]
    assert sent == {"model": "codestral-latest", "stream": True, "stop": ["END"], "random_seed": 7}


async def test_provider_options_patch_the_body():
    model = local(provider_options={"user": "ann", "extra": {"a": 1, "b": 2}})
    patch = {"stream_options": None, "extra": {"b": None, "c": [None]}, "tools": [{"type": "web_search"}]}
    schema = {"type": "object", "properties": {}, "default": None}
    tool = ToolSpec("tide", "", schema)
    sent = await body(model, tools=[tool], provider_options=patch)
    assert (sent["user"], sent["extra"], "stream_options" in sent) == ("ann", {"a": 1, "c": [None]}, False)
    assert sent["tools"] == [
        {
            "type": "function",
            "function": {"name": "tide", "description": "", "parameters": schema},
        },
        {"type": "web_search"},
    ]


async def test_a_tool_added_by_a_system_message_can_be_chosen():
    sent = await body(local(), [Message.system(add_tools=[TIDE]), "Hi."], tool_choice="tide")
    assert sent["tool_choice"]["function"] == {"name": "tide"}


async def test_betas_add_up():
    sent = await post("anthropic/claude-opus-5-5", headers={"Anthropic-Beta": "mine"})
    assert sent.headers["anthropic-beta"] == "mine,thinking-binding-controls-2026-08-01"


async def test_a_query_in_the_base_url_is_kept():
    sent = await post(Model(id="m", wire="gemini", base_url="http://127.0.0.1:1/v1/?a=1"))
    assert sent.url == "http://127.0.0.1:1/v1/models/m:streamGenerateContent?alt=sse&a=1"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tool_choice": "required"}, "no tools were given"),
        ({"tool_choice": "tides", "tools": [TIDE]}, "Did you mean 'tide'"),
        ({"tool_choice": {"type": "any"}, "tools": [TIDE]}, "Unknown tool_choice"),
        ({"max_tokens": 0}, "above 0, not 0"),
        ({"max_tokens": "100"}, "above 0, not '100'"),
        ({"prompt_cache": "1h"}, "not '1h'"),
        ({"headers": {"x-a": "1\r\nx-b: 2"}}, "line break"),
        ({"headers": {"x-a": 1}}, "not a string"),
        ({"provider_options": {"a": object()}}, "cannot be written as JSON"),
    ],
)
async def test_misuse(options, message):
    with pytest.raises(MisuseError, match=message):
        await post(local(), **options)
