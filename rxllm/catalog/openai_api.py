"""What OpenAI's own API takes, whether OpenAI or Azure serves it."""

from rxllm.catalog.model import Route, Rule

WITH_BREAKPOINTS = r"^gpt-(5\.[6-9]|[6-9])"
_NOT_CLAUDE = r"^(?!claude-)"  # Azure serves it too

OPENAI_CHAT = Route(
    "openai-chat",
    dialect={
        "max_tokens_field": "max_completion_tokens",
        "reasoning_field": None,
        "json_schema": "strict",
        "system_role": True,
        "speaker_names": True,
        "alternate_roles": False,
    },
)

OPENAI_RULES = (
    Rule(refuses=("top_k",)),
    Rule(_NOT_CLAUDE, max_stops=4, prefill=False, refuses=("non-object-output",)),
    Rule(r"^(gpt-[5-9]|o3|o4)", refuses=("stop",)),
    Rule(wire="openai-chat", lacks_levels=("max",)),
    Rule(r"^gpt-5\.[45]", wire="openai-chat", refuses=("tools-with-effort",)),
    Rule(
        WITH_BREAKPOINTS,
        wire="openai-chat",
        refuses=("tools-with-reasoning",),
        dialect={"cache": "breakpoints"},
    ),
    Rule(wire="openai-responses", dialect={"system_role": True}),
    Rule(WITH_BREAKPOINTS, wire="openai-responses", dialect={"cache_breakpoints": "30m"}),
    Rule(r"^gpt-(6\.[2-9]|[7-9])", wire="openai-responses", dialect={"instructions": False}),
)
