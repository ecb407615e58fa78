"""What a finished step adds to a conversation."""

from collections.abc import Sequence

from rxllm.protocol.events import StepEnd
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import UNKNOWN_OUTCOME, ToolResult


def turn_of(end: StepEnd, results: Sequence[ToolResult]) -> list[Message]:
    """The answer and its tool results. An abandoned or empty step, or a compaction, adds nothing."""
    if (end.retrying and not results) or end.purpose != "answer" or not end.message.content:
        return []
    answers = list(results)
    if results or end.status != "completed":  # or else the caller may yet answer the calls
        answered = {result.call_id for result in results}
        answers += [
            ToolResult(call.id, call.error or UNKNOWN_OUTCOME, call.name, True)
            for call in end.message.tool_calls
            if call.id not in answered
        ]
    return [end.message, Message.tool(*answers)] if answers else [end.message]
