"""Reads a list whose items may each be in another API's format, by choosing a reader for each."""

from collections.abc import Mapping, Sequence
from typing import get_args

from msgspec.structs import replace

from rxllm.protocol.loose_input import own_message
from rxllm.protocol.messages import Message, Role
from rxllm.protocol.parts import Text
from rxllm.wires.anthropic import reader as anthropic
from rxllm.wires.openai_chat import reader as chat
from rxllm.wires.openai_responses.reader import ItemReader
from rxllm.wires.reading import content
from rxllm.wires.reading.conversation import Conversation
from rxllm.wires.reading.fields import READ_ERRORS, Fields, fields_of, located

_OUR_ROLES: dict[str, Role] = {role: role for role in get_args(Role)}
_SPEAKERS = {name: role for name, role in chat.ROLES.items() if role != "tool"}
_CHAT_ONLY = frozenset({"tool_calls", "tool_call_id", "function_call", "reasoning_content"})


def read_mixed(items: Sequence[object], earlier: tuple[Message, ...]) -> tuple[Message, ...]:
    """Returns `earlier` followed by the messages that `items` hold. `normalize` calls this."""
    conversation = Conversation(earlier)
    responses = ItemReader(conversation)
    for position, item in enumerate(items):
        try:
            if type(item) is not dict:
                if message := own_message(item) or _mended(item):
                    conversation.add_whole(message)
                    continue
                if not _is_object(item):
                    raise ValueError(f"expected a string, a Message or a dict, not {type(item).__name__}")
                item = fields_of(item)
            if message := _plain_message(item):
                conversation.add(message)
            elif (wire := _wire_of(item)) == "openai-chat":
                conversation.add(chat.read_message(item))
            elif wire == "anthropic":
                anthropic.add_message(conversation, item)
            else:
                responses.add(item)
        except READ_ERRORS as error:
            raise located(error, f"Message {position}") from None
    return conversation.messages()


def _mended(item: object) -> Message | None:
    """One of our messages whose content holds strings or dicts."""
    if not isinstance(item, Message):
        return None
    content.role_of({"role": item.role}, _OUR_ROLES)
    return replace(
        item, content=tuple(content.parts_of({"content": item.content}, "content", chat.read_part))
    )


def _is_object(item: object) -> bool:
    return hasattr(item, "model_dump") or isinstance(item, Mapping)


def _plain_message(fields: Fields) -> Message | None:
    """A role and a string mean the same in every API. Most messages are such, so they skip the readers."""
    role, text = fields.get("role"), fields.get("content")
    if type(text) is not str or type(role) is not str or role not in _SPEAKERS:
        return None
    has_nothing_else = len(fields) == 2 or len([*filter(None, fields.values())]) == (2 if text else 1)
    return Message(_SPEAKERS[role], (Text(text),)) if has_nothing_else else None


def _wire_of(fields: Fields) -> str:
    if not _CHAT_ONLY.isdisjoint(fields) and any(map(fields.get, _CHAT_ONLY)):
        return "openai-chat"
    item_type, blocks = fields.get("type"), fields.get("content")
    if "stop_reason" in fields or (item_type == "message" and "model" in fields):
        return "anthropic"
    wire = "openai-chat" if item_type is None and "phase" not in fields else "openai-responses"
    if "role" not in fields or isinstance(blocks, str):
        return wire
    for block in blocks if isinstance(blocks, (list, tuple)) else [blocks]:
        if type(block) is dict or _is_object(block):
            block = block if type(block) is dict else fields_of(block)
            if anthropic.is_own_block(block):
                return "anthropic"
            if block.get("type") == "output_text":
                return "openai-responses"
    return wire
