"""The flags of the servers that speak Chat Completions."""

from typing import Literal

from msgspec import Struct

from rxllm.wires.history import PLAIN_IDS

ReasoningControl = Literal[
    "effort",
    "effort-default",
    "object",
    "enabled",
    "thinking",
    "thinking-and-effort",
    "enable_thinking",
    "chat_template_kwargs",
]


class Dialect(Struct, frozen=True, forbid_unknown_fields=True):
    """How a server departs from OpenAI's API. The defaults are what most servers take."""

    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    seed_field: str = "seed"
    stream_usage: bool = True
    call_ids: str = PLAIN_IDS
    named_tool_choice: bool = True  # llama.cpp takes a named choice for "auto"
    tool_stream: bool = False  # unless it is asked, Z.ai holds back a call's arguments
    system_role: bool = False  # many chat templates refuse or drop a system message that is not the first
    speaker_names: bool = False  # most chat templates ignore a message's `name`, and Mistral refuses it
    alternate_roles: bool = True  # many chat templates refuse two turns in a row from one role
    user_first: bool = False  # Gemma's and Mistral's refuse a conversation that the assistant opens
    user_after_tool: bool = True  # Mistral wants an assistant's turn between the two
    reasoning_control: ReasoningControl = "effort"
    reasoning_field: str | None = "reasoning_content"  # where its own reasoning goes back; Mistral: "content"
    reasoning_required: bool = False  # DeepSeek and Moonshot refuse a turn that has calls but no reasoning
    json_schema: Literal["plain", "strict", "json-object", "prompt"] = "plain"
    # Anthropic's markers, OpenAI's `prompt_cache_retention` or its newer breakpoints. Most cache unasked.
    cache: Literal["cache_control", "retention", "breakpoints"] | None = None
    files: Literal["file", "file-or-url", "document_url"] = "file"
