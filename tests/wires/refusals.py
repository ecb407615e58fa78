"""What providers refuse, written down apart from the catalog, since no hosted provider can be called.

A rule holds where its pattern is found in "wire provider/model". Its source is a vendor's SDK, a public
report, a file of pydantic-ai-slim 2.85 (PAI), or the words of the provider's own error.
"""

import json
import re
from base64 import b64decode
from itertools import pairwise

from tests.wires.sent_request import nodes

RULES = {}

CLAUDE = r"^(anthropic|bedrock) .*claude-"
OPENAI = r" (openai|azure)/(?!claude)"


def refusals(sent):
    """The rules that a request breaks, each with its source."""
    target = f"{sent.wire} {sent.provider}/{sent.model.lower()}"
    return {
        name: source
        for name, (where, source, broken) in RULES.items()
        if re.search(where, target) and broken(sent)
    }


def rule(name, where, source, broken):
    RULES[name] = where, source, broken


def _unpaired(sent):
    waiting = []
    for turn in sent.turns:
        for block in turn.blocks:
            if block.kind == "result":
                if block.id not in waiting:
                    return True
                waiting.remove(block.id)
            elif waiting and turn.role != "assistant" and block.kind != "cache":
                return True
        waiting += [call.id for call in turn.of("call")]
    return bool(waiting)


def _ends_in_prefill(sent):
    return sent.roles[-1:] == ["assistant"] and sent.turns[-1].blocks[-1].kind in ("text", "cache")


def _misplaced_system(sent):
    roles = [None, *sent.roles, "assistant"]
    return any(
        role == "system" and (roles[at], roles[at + 2]) != ("user", "assistant")
        for at, role in enumerate(sent.roles)
    )


def _says_nothing(turn):
    return not any(block.kind != "text" or block.text.strip() for block in turn.blocks)


# Roles and content

rule("no-messages", "", "Anthropic: 'at least one message is required'", lambda s: not s.turns)
rule("unpaired-call", r"^(?!ollama)", "PAI providers/openai.py, `rejects_unpaired_tool_calls`", _unpaired)
rule(
    "empty-turn",
    r"^(anthropic|bedrock|gemini|cohere) | mistral/",
    "Anthropic: 'all messages must have non-empty content'; mistral-common's validator.py",
    lambda s: any(map(_says_nothing, s.turns)),
)
rule(
    "blank-text",
    r"^(anthropic|bedrock) ",
    "Anthropic: 'text content blocks must contain non-whitespace text'",
    lambda s: any(not block.text.strip() for block in s.of("text")),
)
rule(
    "same-role-twice",
    r"^bedrock |^openai-chat (perplexity/|.*gemma)",
    "github.com/NousResearch/hermes-agent/issues/74086",
    lambda s: any(one == other != "tool" for one, other in pairwise(s.roles)),
)
rule(
    "assistant-first",
    r"^bedrock (?!.*(claude|qwen))|^gemini |^openai-chat .*gemma",
    "PAI providers/bedrock.py, `bedrock_supports_leading_assistant_message`",
    lambda s: [role for role in s.roles if role != "system"][:1] == ["assistant"],
)
rule(
    "user-after-tool",  # Ministral on Mistral's own API has been seen to take it
    r"^openai-chat (mistral/(?!ministral)|(?!mistral/).*tral)",
    "github.com/mistralai/mistral-vibe/issues/578",
    lambda s: ("tool", "user") in pairwise(s.roles),
)
rule(
    "late-system",
    r"^anthropic (?!anthropic/claude-(fable-5|mythos-5|opus-4-8|opus-5|sonnet-5-6))"
    r"|^bedrock |^openai-chat .*gemma",
    "PAI providers/anthropic.py, `_INLINE_SYSTEM_PROMPT_MODEL_PREFIXES`",
    lambda s: "system" in s.roles[1:],
)
rule(
    "misplaced-system",
    r"^anthropic ",
    "PAI providers/openrouter.py, on Anthropic's routes",
    _misplaced_system,
)
rule(
    "prefill",
    r"claude-(fable|mythos|\w+-4[.-][6-9]|\w+-5)| mistral/",
    "LiteLLM's `supports_assistant_prefill`; mistral-common's validator.py",
    _ends_in_prefill,
)
rule(
    "prefill-ends-in-space",
    CLAUDE,
    "github.com/tailcallhq/forgecode/issues/1872",
    lambda s: _ends_in_prefill(s) and any(b.text != b.text.rstrip() for b in s.turns[-1].of("text")[-1:]),
)
rule(
    "speaker-name",
    r"^openai-chat ",
    "OpenAI: \"Invalid 'messages[0].name': string does not match pattern\"",
    lambda s: any(re.search(r"[\s<|\\/>]", message.get("name") or "") for message in s.body["messages"]),
)
rule(
    "wrong-image-type",
    r"^anthropic ",
    "github.com/anthropics/claude-code/issues/11975",
    lambda s: any(
        node.get("media_type") == "image/png" and b64decode(node["data"][:4]) == b"\xff\xd8\xff"
        for node in nodes(s.body)
    ),
)
rule(
    "audio-as-file",
    r"^openai-responses ",
    "the OpenAI SDK's response_input_audio_url_param.py",
    lambda s: any(block.raw.get("file_data", "").startswith("data:audio") for block in s.of("input_file")),
)

# Calls and results


def _names_outside(pattern):
    return lambda s: (
        not all(
            re.fullmatch(pattern, name)
            for name in (*(t["name"] for t in s.tools), *(c.name for c in s.of("call")))
        )
    )


def _ids_outside(pattern):
    return lambda s: not all(re.fullmatch(pattern, call.id) or "REDACTED" in call.id for call in s.of("call"))


def _holds_no_object(call):
    try:
        return not isinstance(
            json.loads(call.arguments) if type(call.arguments) is str else call.arguments, dict
        )
    except ValueError:
        return True


def _repeats(values):
    return len(set(values)) < len(values)


def _in_results(sent):
    return {block.kind for result in sent.of("result") for block in result.inside}


def _beside_results(sent):
    return {block.kind for turn in sent.turns if turn.of("result") for block in turn.blocks} - {"result"}


rule(
    "tool-name",
    r"^(?!gemini|ollama)",
    "botocore's ToolName; github.com/openai/codex/issues/8174",
    _names_outside(r"[a-zA-Z0-9_-]{1,64}"),
)
rule(
    "gemini-tool-name",
    r"^gemini ",
    "google-genai's FunctionDeclaration",
    _names_outside(r"[a-zA-Z_][\w.:-]{0,63}"),
)
rule(
    "cohere-tool-name",
    r" cohere/",
    "Cohere: 'tool names can only contain certain characters'",
    _names_outside(r"[a-zA-Z_][a-zA-Z0-9_]*"),
)
rule(
    "tool-twice",
    "",
    "Anthropic: 'Tool names must be unique'",
    lambda s: _repeats([t["name"] for t in s.tools]),
)
rule(
    "call-id",
    r"^(anthropic|bedrock) .*claude-|^openai-responses openai/",
    "botocore's ToolUseId",
    _ids_outside(r"[a-zA-Z0-9_-]{1,64}"),
)
rule(
    "mistral-call-id",
    r"^openai-chat mistral/",
    "mistral-common's validator.py",
    _ids_outside(r"[a-zA-Z0-9]{9}"),
)
rule(
    "call-id-twice",
    CLAUDE,
    "Anthropic: '`tool_use` ids must be unique'",
    lambda s: _repeats([c.id for c in s.of("call")]),
)
rule(
    "arguments",
    r"^\S+ (?!groq/)",
    "the Anthropic SDK's ToolUseBlockParam",
    lambda s: any(map(_holds_no_object, s.of("call"))),
)
rule(
    "media-in-error",
    CLAUDE,
    "github.com/vellum-ai/vellum-assistant/pull/18387",
    lambda s: any(
        block.kind != "text" for result in s.of("result") if result.is_error for block in result.inside
    ),
)
rule(
    "text-only",
    " deepseek/deepseek-v4-pro",
    "LiteLLM's `supports_vision`; DeepSeek: 'unknown variant `image_url`'",
    lambda s: s.of("image"),
)
rule(
    "image-in-result",
    r"^bedrock .*(mistral\.|qwen\.|kimi|gpt-[5-9])|^openai-chat openai/",
    "PAI providers/bedrock.py, `bedrock_supported_media_kinds_in_tool_returns`; the OpenAI SDK",
    lambda s: "image" in _in_results(s),
)
_BESIDE = "PAI providers/bedrock.py, `bedrock_tool_result_colocatable_content`"
rule("anything-beside-result", r"^bedrock .*(meta\.|writer\.|pixtral)", _BESIDE, _beside_results)
rule("document-beside-result", r"^bedrock .*claude", _BESIDE, lambda s: "document" in _beside_results(s))
rule(
    "calls-without-tools",
    r"^bedrock ",
    "PAI providers/bedrock.py, `bedrock_tool_choice_none_variant`",
    lambda s: s.of("call") and not s.body.get("toolConfig"),
)
rule(
    "forced-call",
    r"claude-((fable|mythos)-5[.-][12]|(opus|sonnet)-5[.-][56])| (moonshot|meta)/|^bedrock .*meta\.",
    "PAI profiles/anthropic.py and providers/, `supports_forced_tool_choice`",
    lambda s: s.forces_a_call,
)
rule(
    "forced-call-while-thinking",
    r" deepseek/deepseek-v4",
    "PAI providers/deepseek.py",
    lambda s: s.forces_a_call and s.thinking.get("type") != "disabled",
)
