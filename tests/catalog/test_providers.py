import re
from pathlib import Path

import pytest

from rxllm import Model, Models, ToolSpec, normalize
from rxllm.catalog import prices
from rxllm.catalog.fitting import prepare
from rxllm.catalog.providers import PROVIDERS
from rxllm.catalog.rules import rules_for
from rxllm.wires import wire_names

IDS = (
    "unknown claude-3-haiku-20240307 claude-sonnet-4-5 claude-sonnet-5-5 "
    "claude-opus-5-6 anthropic/claude-opus-4.6 gpt-4.1 gpt-5.4 "
    "openai/gpt-oss-120b gemini-2.5-pro gemini-3-flash amazon.nova-2-lite-v1:0 "
    "deepseek.r1-v1:0 mistral-small-latest qwen/qwen3-32b glm-5.3 "
    "kimi-k3 "
)
OPTIONS = {"tools": [ToolSpec("t", "", {})], "tool_choice": "t", "output": {"type": "object"}}
OPTIONS |= {"reasoning": "high", "prompt_cache": "long"}


@pytest.mark.parametrize("provider", PROVIDERS, ids=lambda provider: provider.name)
async def test_every_flag_is_one_that_its_wire_knows(provider):
    for wire in wire_names():
        for id in IDS.split():
            model = Model(provider=provider.name, id=id, wire=wire, context_window=200_000)
            assert (await prepare(Models().resolve(model), normalize("Hi."), OPTIONS)).wire == wire


def test_names_are_unique_and_documented():
    page = (Path(__file__).parents[2] / "docs/providers.md").read_text("utf-8")
    rows = re.findall(r"^\| `([\w-]+)` \| ([\w-]+) \| `(\w+)`", page, re.MULTILINE)
    assert sorted(rows) == sorted((each.name, each.wire, each.key_env[0]) for each in PROVIDERS)
    assert len(Models().providers) == len(PROVIDERS) >= 45


def test_no_key_travels_in_the_clear():
    urls = [each.base_url for each in PROVIDERS if each.base_url]
    assert [url for url in urls if not url.startswith(("https://", "http://127.0.0.1:"))] == []


def test_a_provider_has_prices_exactly_when_its_row_says_so():
    for provider in PROVIDERS:
        assert bool(prices.model_ids(provider.name)) == bool(provider.price_id), provider.name


@pytest.mark.parametrize(
    ("provider", "id", "window"),
    [
        ("gemini", "gemini-2.5-flash", 1_048_576),
        ("vertex", "claude-sonnet-4-5@20250929", 200_000),
        ("bedrock", "us.anthropic.claude-sonnet-4-5-20250929-v1:0", 200_000),
        ("azure", "gpt-5", 400_000),
        ("ollama", "gpt-oss-120b", None),
        ("my-openai-proxy", "gpt-5", None),
    ],
)
def test_windows_and_prices(provider, id, window):
    assert prices.context_window(provider, id) == window
    assert (prices.rates(provider, id) is None) == (window is None)


@pytest.mark.parametrize(
    ("id", "limit", "thinking", "can_stop"),
    [
        ("claude-3-haiku-20240307", 4096, None, False),
        ("claude-3-5-haiku-latest", 8192, None, False),
        ("claude-3-7-sonnet@20250219", 64_000, None, True),
        ("claude-sonnet-4-20250514", 64_000, None, True),
        ("claude-opus-4-20250514", 32_000, None, True),
        ("claude-opus-4-1-20250805", 32_000, None, True),
        ("global.anthropic.claude-opus-4-5-20251101-v1:0", 64_000, None, True),
        ("anthropic/claude-sonnet-4.6", 128_000, "adaptive", True),
        ("claude-opus-5", 128_000, "adaptive", True),
        ("claude-opus-5-5", 128_000, "adaptive", False),
        ("claude-opus-9", 128_000, "adaptive", False),
        ("MiniMax-M2", None, None, True),
    ],
)
def test_claude_is_known_in_any_spelling(id, limit, thinking, can_stop):
    rules = rules_for(id, "anthropic")
    assert (rules.max_output_tokens, rules.dialect.get("thinking")) == (limit, thinking)
    assert ("off" in rules.reasoning_levels) == can_stop
