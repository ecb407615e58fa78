"""What Claude is sent alike, whether through the Messages API or Bedrock's Converse."""

from itertools import takewhile
from typing import Any

from rxllm.protocol.messages import Message
from rxllm.protocol.parts import Reasoning
from rxllm.wires.request import Request

BINDING_BETA = "thinking-binding-controls-2026-08-01"
EAGER_ARGUMENTS_BETA = "fine-grained-tool-streaming-2025-05-14"


def budget_thinking(request: Request, history: list[Message]) -> dict[str, Any]:
    """The `thinking` field of a model that takes a budget. It is empty where Claude would refuse one."""
    if not request.reasoning_budget or request.forces_a_call or _began_tool_use_without_thinking(history):
        return {}
    return {"type": "enabled", "budget_tokens": request.reasoning_budget}


def adaptive_thinking(request: Request, drop_stale: bool) -> dict[str, Any]:
    """The `thinking` field of a model that takes an effort. With `block_binding`, send `BINDING_BETA` too."""
    # Unless they are asked for a summary, these models send only the signature.
    thinking: dict[str, Any] = {"type": "adaptive", "display": "summarized"} if request.reasoning else {}
    if drop_stale:
        thinking |= {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    return thinking


def _began_tool_use_without_thinking(history: list[Message]) -> bool:
    """Thinking cannot be turned on between a turn's tool calls, as it would be after a change of model."""
    answers = (message for message in reversed(history) if message.role == "assistant")
    has_calls = False
    for message in takewhile(lambda message: message.tool_calls, answers):
        if isinstance(part := message.content[0], Reasoning) and (part.signature or part.encrypted_content):
            return False
        has_calls = True
    return has_calls
