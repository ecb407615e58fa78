"""What each family of models takes, whoever serves it. What depends on the server is in its provider's row.

A family's first rule describes its newest members, so that a model released tomorrow is treated like them.
Patterns are searched for, as ids come in many forms: "us.anthropic.claude-opus-4-5-20251101-v1:0",
"anthropic/claude-opus-4.5".
"""

import re
from dataclasses import fields
from functools import lru_cache
from typing import Any

from rxllm.catalog.model import Rule
from rxllm.protocol.reasoning import LEVELS, levels_between

LOW_TO_HIGH = levels_between("low", "high")
OFF_TO_HIGH = ("off", *LOW_TO_HIGH)
_LOW_TO_XHIGH = levels_between("low", "xhigh")
_LOW_TO_MAX = levels_between("low", "max")

MISTRAL_TEMPLATE = {"call_ids": "[a-zA-Z0-9]{9}", "user_first": True, "user_after_tool": False}

_UNKNOWN_MODELS = (
    Rule(reasoning_levels=LEVELS, sampling="always"),
    Rule(wire="openai-chat", reasoning_levels=OFF_TO_HIGH),
    Rule(wire="openai-responses", reasoning_levels=OFF_TO_HIGH),
    Rule(wire="anthropic", min_budget=1024, sampling="unless-reasoning", needs_max_tokens=True),
    Rule(wire="gemini", max_stops=5, tool_names=r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}"),
    Rule(wire="bedrock", max_temperature=1),
    Rule(r"^(?!arn:|.*amazon\.nova)", wire="bedrock", prefill=False),
    Rule(
        wire="cohere", max_stops=5, prefill=False, refuses=("output-with-tools", "non-object-output", "file")
    ),
    Rule(wire="ollama", refuses=("forced-call", "output-with-tools", "file")),
)

# Where a model's own name begins. Fine-tunes such as "qwen3-claude-opus-distill" are not of the family.
_NAME = r"(^|[./]|databricks-)"

_CLAUDE_4 = r"claude-(4-(opus|sonnet)|(opus|sonnet)-4(?![.-][2-9]\b)(?![.-]\d\d\b))"  # 4 and 4.1
_CLAUDE_4_5 = r"claude-\w+-4[.-]5"
_CLAUDE_4_6 = r"claude-\w+-4[.-]6"
_CLAUDE_WITH_BUDGET = rf"claude-3|{_CLAUDE_4}|{_CLAUDE_4_5}"
_CLAUDE_ADAPTIVE = rf"^(?!.*({_CLAUDE_WITH_BUDGET})).*{_NAME}claude-"
_CLAUDE_WITHOUT_FORCED_CALLS = r"claude-((fable|mythos)-5[.-][1-9]|(opus|sonnet)-5[.-][5-9])\b"
CLAUDE_BINDING_THINKING = r"claude-(fable-5-[1-9]|mythos-5-[2-9]|(opus|sonnet|haiku)-5-[5-9])\b"

_CLAUDE = (
    Rule("claude-", min_window=200_000),
    Rule(rf"{_NAME}claude-", max_temperature=1, prefill=False, refuses=("blank-stop",)),
    Rule(rf"{_NAME}({_CLAUDE_WITH_BUDGET})", prefill=True),
    Rule(_CLAUDE_WITHOUT_FORCED_CALLS, refuses=("forced-call",)),
    Rule(r"claude-mythos", max_input_tokens=1_000_000),
    # Bedrock's own default stops an answer at 4,096 tokens.
    Rule("claude-", wire="bedrock", needs_max_tokens=True, dialect={"none_choice": True}),
    Rule(r"claude-(?!3)", wire="bedrock", dialect={"eager_arguments": True}),
    Rule(CLAUDE_BINDING_THINKING, wire="bedrock", dialect={"drop_stale_thinking": True}),
    Rule(_CLAUDE_ADAPTIVE, max_output_tokens=128_000, reasoning_levels=_LOW_TO_MAX, sampling="never"),
    Rule(_CLAUDE_ADAPTIVE, min_budget=0),
    Rule(_CLAUDE_ADAPTIVE, wire="anthropic", dialect={"thinking": "adaptive"}),
    Rule(_CLAUDE_ADAPTIVE, wire="bedrock", dialect={"thinking": "adaptive"}),
    Rule(
        r"claude-(opus-4[.-][78]|(opus|sonnet)-5(?![.-]\d\b)|haiku-5[.-]5)",
        reasoning_levels=("off", *_LOW_TO_MAX),
    ),
    Rule(
        r"claude-sonnet-5[.-]5",
        wire="anthropic",
        reasoning_levels=("off", *_LOW_TO_MAX),
        dialect={"thinking_off": "between_tools"},
    ),
    Rule(_CLAUDE_4_6, reasoning_levels=(*OFF_TO_HIGH, "max"), sampling="unless-reasoning"),
    Rule(_CLAUDE_WITH_BUDGET, max_output_tokens=64_000, min_budget=1024, sampling="unless-reasoning"),
    Rule(rf"{_CLAUDE_4_6}|{_CLAUDE_4_5}|claude-opus-4[.-]1\b", refuses=("top_p-with-temperature",)),
    Rule(rf"(?=.*opus).*{_CLAUDE_4}", max_output_tokens=32_000),
    Rule(r"claude-3(?![.-]7)", max_output_tokens=4096, reasoning_levels=()),
    Rule(r"claude-3[.-]5", max_output_tokens=8192),
    Rule(r"claude-3-5-sonnet-20240620|claude-(v\d|instant)", wire="bedrock", max_output_tokens=4096),
    Rule(rf"claude-3|{_CLAUDE_4}", wire="bedrock", dialect={"long_cache": False}),
    Rule(r"claude-3-(haiku|sonnet|opus)", wire="bedrock", dialect={"cache_points": False}),
    Rule(rf"claude-3|(?!claude-opus-4[.-]1\b){_CLAUDE_4}", wire="anthropic", dialect={"json_schema": False}),
)

_O_SERIES = r"(^|/)o[134](-|$)"
_GPT_5_ON = rf"{_NAME}gpt-[5-9]"

_OPENAI = (
    Rule(_GPT_5_ON, max_output_tokens=128_000, reasoning_levels=_LOW_TO_MAX, sampling="if-reasoning-off"),
    Rule(r"gpt-6-(sol|luna)|gpt-6\.1-terra", reasoning_levels=("off", *_LOW_TO_MAX)),
    Rule(r"gpt-5\.[2-9]", reasoning_levels=("off", *_LOW_TO_XHIGH)),
    Rule(r"gpt-5\.[6-9]", wire="openai-responses", reasoning_levels=("off", *_LOW_TO_MAX)),
    Rule(r"gpt-5\.1", reasoning_levels=OFF_TO_HIGH),
    Rule(r"gpt-5\.[1-4]", sampling="unless-reasoning"),
    Rule(r"gpt-5(?!\.)", reasoning_levels=levels_between("minimal", "high")),
    Rule(r"gpt-5(\.[12])?-codex", reasoning_levels=LOW_TO_HIGH, sampling="never"),
    Rule(r"gpt-5\.\d-pro", reasoning_levels=levels_between("medium", "xhigh"), sampling="never"),
    Rule(r"gpt-5-pro", max_output_tokens=272_000, reasoning_levels=("high",)),
    Rule(r"gpt-5\.\d-chat", max_output_tokens=16_384, reasoning_levels=("medium",), sampling="never"),
    Rule(r"gpt-5-chat|gpt-4o", max_output_tokens=16_384),
    Rule(r"gpt-5-chat|gpt-4|gpt-3\.5", reasoning_levels=(), sampling="always"),
    Rule(r"gpt-4\.1", max_output_tokens=32_768),
    Rule(r"gpt-4-turbo|gpt-3\.5-turbo|gpt-4o-2024-05-13", max_output_tokens=4096),
    Rule(_O_SERIES, max_output_tokens=100_000, reasoning_levels=LOW_TO_HIGH, sampling="never"),
    # These models keep 128,000 tokens of their window for output, whether or not it is used.
    Rule(rf"{_NAME}gpt-(5\.6|6)", max_input_tokens=922_000),
    Rule(rf"{_NAME}gpt-5(?!\.[4-9]|-pro)|gpt-5\.4-(mini|nano)|gpt-5\.6-cyber", max_input_tokens=272_000),
    Rule(r"gpt-5(\.\d)?-chat", max_input_tokens=128_000),
    Rule(rf"{_NAME}gpt-[3-9]|{_O_SERIES}", prefill=False, refuses=("non-object-output",)),
    Rule(r"gpt-oss", reasoning_levels=LOW_TO_HIGH, refuses=("image",)),
    Rule(r"gpt-oss", wire="ollama", dialect={"think_levels": True}),
    Rule(r"gpt-oss", wire="bedrock", refuses=("stop",), dialect={"thinking": "effort"}),
    Rule(_GPT_5_ON, wire="bedrock", sampling="never", refuses=("stop",), dialect={"thinking": "object"}),
)

_GEMINI = (
    Rule(r"gemini-", reasoning_levels=LOW_TO_HIGH),
    Rule(r"gemini-(2\.5|3|3\.1)-pro(?!.*(image|tts))|gemini-pro-latest", max_input_tokens=1_048_576),
    Rule(r"gemini-(?![12])", prefill=False),
    Rule(r"gemini-(?![12])|gemma-4", wire="gemini", dialect={"thinking": "level"}),
    Rule(r"gemini-[12]", wire="gemini", dialect={"signed_calls": False, "schema_with_tools": False}),
    Rule(r"gemini-(2\.5|3)", max_output_tokens=65_536, min_window=1_000_000),
    Rule(r"gemini-3(\.[1-6])?-flash", reasoning_levels=levels_between("minimal", "high")),
    Rule(r"gemini-3-pro", reasoning_levels=("low", "high")),
    Rule(r"gemini-4-(hydrogen|neon)|gemini-helium", reasoning_levels=_LOW_TO_XHIGH),
    Rule(r"gemini-3\.1-flash-lite-image|gemma-4", wire="gemini", reasoning_levels=("minimal", "high")),
    Rule(r"gemini-2\.5-flash", reasoning_levels=OFF_TO_HIGH),
    Rule(
        r"gemini-2\.5-flash", wire="gemini", reasoning_levels=levels_between("off", "xhigh"), min_budget=512
    ),
    Rule(
        r"gemini-2\.5-pro", wire="gemini", reasoning_levels=levels_between("minimal", "max"), min_budget=128
    ),
    Rule(r"gemini-(1|2\.0|2\.5-flash-image)", reasoning_levels=()),
    Rule(r"gemma-", wire="gemini", dialect={"schema_with_tools": False}),
    Rule(r"gemma-[23]", wire="gemini", reasoning_levels=()),
)

_OTHERS = (
    Rule(
        r"amazon\.nova",
        wire="bedrock",
        reasoning_levels=(),
        dialect={"top_k_field": "inferenceConfig.topK", "long_cache": False},
    ),
    Rule(r"amazon\.nova-2", wire="bedrock", reasoning_levels=OFF_TO_HIGH, dialect={"thinking": "nova"}),
    Rule(
        r"deepseek\.r1|amazon\.nova-(micro|lite|pro|premier)",
        wire="bedrock",
        dialect={"reasoning_back": False},
    ),
    Rule(r"grok-", reasoning_levels=LOW_TO_HIGH),
    Rule(r"grok-(?!4\.20.*non-reasoning)", refuses=("stop",)),
    Rule(r"grok-4\.20", max_input_tokens=1_000_000),
    Rule(r"grok-4\.3", reasoning_levels=OFF_TO_HIGH),
    Rule(r"grok-4\.7", reasoning_levels=_LOW_TO_XHIGH),
    Rule(r"grok-3-mini", reasoning_levels=("off", "low", "high")),
    Rule(r"grok-(2|code|4\.20)|grok.*non-reasoning", reasoning_levels=()),
    Rule(r"kimi-k3|glm-5\.3", reasoning_levels=("low", "high", "max")),
    # The chat templates themselves refuse anything else, so these hold on every host.
    Rule(r"(mis|mix|minis|magis|codes|devs|pix|vox)tral", wire="openai-chat", dialect=MISTRAL_TEMPLATE),
    Rule(r"gemma", wire="openai-chat", dialect={"user_first": True}),
)

_BUILT_IN = (*_UNKNOWN_MODELS, *_CLAUDE, *_OPENAI, *_GEMINI, *_OTHERS)


@lru_cache(maxsize=1024)
def rules_for(model_id: str, wire: str, of_provider: tuple[Rule, ...] = ()) -> Rule:
    """Every rule that applies, as one."""
    settings: dict[str, Any] = {"refuses": (), "dialect": {}}
    for rule in (*_BUILT_IN, *of_provider):
        if rule.wire in (None, wire) and re.search(rule.models, model_id.lower()):
            stated = {each.name: getattr(rule, each.name) for each in fields(rule)}
            stated["refuses"] = (*settings["refuses"], *rule.refuses)
            stated["dialect"] = {**settings["dialect"], **rule.dialect}
            settings |= {name: value for name, value in stated.items() if value is not None}
    lacking = settings.get("lacks_levels", ())
    settings["reasoning_levels"] = tuple(
        level for level in settings["reasoning_levels"] if level not in lacking
    )
    return Rule(**settings)
