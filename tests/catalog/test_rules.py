"""What a model's id makes of a request. Nothing is sent."""

import json

import pytest
from msgspec.structs import replace

from rxllm import Message, Models, Reasoning, ToolSpec, normalize
from rxllm.catalog.fitting import prepare

CITY = {"type": "object", "properties": {"name": {"type": "string"}}}
NOVA_2 = "bedrock/us.amazon.nova-2-lite-v1:0"


async def body(model, input="Hi.", **options):
    return json.loads((await prepare(Models().resolve(model), normalize(input), options)).body)


@pytest.mark.parametrize(
    ("id", "level", "fields", "sampling"),
    [
        ("openai.gpt-oss-120b-1:0", "off", {"reasoning_effort": "low"}, {"temperature": 0.5}),
        ("us.openai.gpt-5.6-sol", "high", {"reasoning": {"effort": "high"}}, None),
        ("global.openai.gpt-6-luna", "off", {"reasoning": {"effort": "none"}}, None),
    ],
)
async def test_gpt_on_bedrock(id, level, fields, sampling):
    sent = await body(f"bedrock/{id}", reasoning=level, temperature=0.5, stop="END")
    assert (sent["additionalModelRequestFields"], sent.get("inferenceConfig")) == (fields, sampling)


async def test_nova_at_high_effort_goes_without_sampling():
    sent = await body(NOVA_2, reasoning="high", temperature=0.5, top_p=0.9, top_k=3)
    assert "inferenceConfig" not in sent
    assert sent["additionalModelRequestFields"] == {
        "reasoningConfig": {"type": "enabled", "maxReasoningEffort": "high"}
    }


async def test_nova_keeps_an_output_limit_by_reasoning_less():
    sent = await body(NOVA_2, reasoning="high", max_tokens=900, temperature=0.5)
    assert sent["inferenceConfig"] == {"maxTokens": 900, "temperature": 0.5}
    assert sent["additionalModelRequestFields"]["reasoningConfig"]["maxReasoningEffort"] == "medium"


@pytest.mark.parametrize(
    ("id", "kinds"),
    [
        ("us.deepseek.r1-v1:0", ["text"]),
        ("us.amazon.nova-pro-v1:0", ["text"]),
        ("us.amazon.nova-2-lite-v1:0", ["reasoningContent", "text"]),
    ],
)
async def test_reasoning_goes_back_only_to_a_bedrock_model_that_takes_it(id, kinds):
    turn = Message.assistant(Reasoning("Hm."), "Hello.")
    own = replace(turn, wire="bedrock", provider="bedrock", model=id, status="completed")
    sent = await body(f"bedrock/{id}", ["Hi.", own, "More."])
    assert [kind for block in sent["messages"][1]["content"] for kind in block] == kinds


@pytest.mark.parametrize(
    ("id", "enforced"),
    [
        ("us.anthropic.claude-opus-4-6-v1", True),
        ("qwen.qwen3-32b-v1:0", True),
        ("moonshotai.kimi-k2.5", True),
        ("mistral.mistral-large-3-675b-instruct", True),
        ("mistral.mistral-large-2407-v1:0", False),
        ("google.gemma-3-4b-it", False),
        ("us.anthropic.claude-opus-4-1-20250805-v1:0", False),
    ],
)
async def test_bedrock_enforces_a_schema_or_is_asked_in_words(id, enforced):
    sent = await body(f"bedrock/{id}", output=CITY)
    assert ("outputConfig" in sent, "system" in sent) == (enforced, not enforced)


@pytest.mark.parametrize(
    ("id", "enforced"), [("gemini-3-flash", True), ("gemini-2.5-pro", False), ("gemma-4-31b-it", False)]
)
async def test_a_schema_beside_tools_on_gemini(id, enforced):
    sent = await body(f"google/{id}", output=CITY, tools=[ToolSpec("t", "", CITY)])
    assert ("generationConfig" in sent, "systemInstruction" in sent) == (enforced, not enforced)


@pytest.mark.parametrize(
    ("model", "level", "format"),
    [
        ("alibaba/qwen-plus", None, {"type": "json_object"}),
        ("alibaba/qwen-plus", "off", {"type": "json_object"}),
        ("alibaba/qwen-plus", "low", None),
        ("deepseek/deepseek-chat", "low", {"type": "json_object"}),
    ],
)
async def test_alibaba_has_no_json_mode_while_thinking(model, level, format):
    sent = await body(model, output=CITY, reasoning=level)
    assert sent.get("response_format") == format
    assert "JSON" in sent["messages"][0]["content"]


async def test_snowflakes_output_limit():
    sent = await body("snowflake/m", max_tokens=9)
    assert (sent.get("max_tokens"), sent["max_completion_tokens"]) == (None, 9)
