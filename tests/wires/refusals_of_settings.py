"""More rules for refusals.py: reasoning, caching and sampling."""

from itertools import pairwise, takewhile

from tests.wires.refusals import CLAUDE, OPENAI, rule


def _budget_is_refused(sent):
    if sent.thinking.get("type") != "enabled":
        return False
    answers = [turn for turn in reversed(sent.turns) if turn.role == "assistant"]
    tool_use = list(takewhile(lambda turn: turn.of("call"), answers))
    began_without = tool_use and not any(turn.of("thinking") for turn in tool_use)
    has_room = 1024 <= sent.thinking["budget_tokens"] < (sent.setting("max_tokens", "maxTokens") or 10**6)
    return began_without or not has_room or sent.forces_a_call or sent.setting("temperature") not in (None, 1)


def _binding_without_beta(sent):
    betas = f"{sent.headers} {sent.setting('anthropic_beta')}"
    return "block_binding" in sent.thinking and sent.headers is not None and "thinking-binding" not in betas


def _point_after_document(sent):
    pairs = (pair for turn in sent.turns for pair in pairwise(turn.blocks))
    return any(a.kind == "document" and a.raw["format"] != "pdf" and b.kind == "cache" for a, b in pairs)


def _unsigned_call(sent):
    # Only the calls since the user last spoke are checked.
    recent = takewhile(lambda turn: turn.role == "assistant" or turn.of("result"), reversed(sent.turns))
    return any("thoughtSignature" not in call.raw for turn in recent for call in turn.of("call")[:1])


rule(
    "thinking-budget",
    CLAUDE,
    "the Anthropic SDK's ThinkingConfigEnabledParam; PAI profiles/anthropic.py",
    _budget_is_refused,
)
rule(
    "unsigned-thinking",
    r"^anthropic .*claude-",
    "the Anthropic SDK's ThinkingBlockParam",
    lambda s: any(not (block.raw.get("signature") or block.raw.get("data")) for block in s.of("thinking")),
)
rule(
    "ends-in-thinking",
    CLAUDE,
    "Anthropic: 'The final block in an assistant message cannot be `thinking`'",
    lambda s: any(turn.blocks and turn.blocks[-1].kind == "thinking" for turn in s.turns),
)
rule("binding-without-beta", CLAUDE, "PAI models/anthropic/__init__.py", _binding_without_beta)
rule(
    "unsigned-call",
    r"^gemini .*gemini-[3-9]",
    "Gemini: 'Function call is missing a thought_signature'",
    _unsigned_call,
)
rule(
    "mixed-tools",
    r"^gemini (google|gemini)/gemini-[3-9]",
    "PAI models/google.py",
    lambda s: (
        len(s.tools) > 0
        and len(s.body["tools"]) > 1
        and not s.body.get("toolConfig", {}).get("includeServerSideToolInvocations")
    ),
)
rule("max-effort", rf"^openai-chat{OPENAI}", "PAI profiles/openai.py", lambda s: s.effort == "max")
rule(
    "tools-with-reasoning",
    r"^openai-chat openai/gpt-(5\.6|6)",
    "PAI providers/openai.py, `openai_chat_function_tools_require_reasoning_off`",
    lambda s: s.tools and s.effort != "none",
)
rule(
    "tools-with-effort",
    r"^openai-chat openai/gpt-5\.[45]",
    "PAI providers/openai.py",
    lambda s: s.tools and s.effort not in (None, "none"),
)
rule(
    "must-reason",
    r" openrouter/.*(claude-sonnet-5.5|kimi-k2-thinking|minimax-m2\.7|gpt-oss|qwen3\.8-max)",
    "PAI providers/openrouter.py, `_MANDATORY_REASONING_MODEL_PREFIXES`",
    lambda s: s.effort == "none",
)

rule(
    "five-markers",
    r"claude-",
    "Anthropic: 'A maximum of 4 blocks with cache_control may be provided'",
    lambda s: len(s.cache_markers) > 4,
)
rule(
    "long-after-short",
    r"claude-",
    "Anthropic: \"a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block\"",
    lambda s: any(a.get("ttl") != "1h" == b.get("ttl") for a, b in pairwise(s.cache_markers)),
)
rule(
    "point-after-document",
    r"^bedrock ",
    "PAI providers/bedrock.py, `bedrock_document_cache_point_variant`",
    _point_after_document,
)
rule(
    "no-caching",
    rf"^bedrock (?!.*(claude|nova|arn:))|{OPENAI}",
    "PAI providers/bedrock.py; the OpenAI SDK",
    lambda s: s.cache_markers,
)

rule(
    "blank-stop", CLAUDE, "github.com/BerriAI/litellm/issues/3286", lambda s: not all(map(str.strip, s.stops))
)
rule("five-stops", OPENAI, "the OpenAI SDK's completion_create_params.py", lambda s: len(s.stops) > 4)
rule(
    "no-stops",
    r" xai/grok-(?!4\.20.*non-reasoning)|^bedrock .*(qwen\.|zai\.|kimi|gpt-|ministral|deepseek\.v3\.2)",
    "PAI profiles/grok.py and providers/bedrock.py",
    lambda s: s.stops,
)
rule(
    "hot",
    rf"{CLAUDE}|^bedrock ",
    "botocore's InferenceConfiguration",
    lambda s: (s.setting("temperature") or 0) > 1,
)
rule(
    "sampling",
    r"claude-(fable|mythos|opus-4-[78]|\w+-5(?!-\d{4}))",
    "PAI profiles/anthropic.py, `disallows_sampling_settings`",
    lambda s: s.setting("temperature", "top_p", "topP", "top_k") is not None,
)
rule("logprobs", r" mistral/", "the corpus's errors/mistral--bad-request", lambda s: s.setting("logprobs"))
