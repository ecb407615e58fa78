"""Makes a transcript fit to send to one model. The user's own messages are never changed.

What comes out has no system messages, no empty parts or messages, and no call without arguments. Every
assistant turn with calls is followed by one tool message that answers each of them, in order. Whatever is
bound to another model (reasoning, signatures, provider parts) is gone.
"""

import re
from base64 import b64encode
from collections.abc import Iterator

from msgspec.structs import replace

from rxllm.parsing.call_tracker import MADE_UP_ID, made_up_id
from rxllm.protocol.errors import MisuseError
from rxllm.protocol.json import dumps
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import (
    File,
    Image,
    Part,
    ProviderPart,
    Reasoning,
    Refusal,
    Text,
    ToolCall,
    ToolResult,
)
from rxllm.wires.request import Request

NO_RESULT = "This call was not run, so it has no result."
OPENING = "(The conversation begins.)"
PLAIN_IDS = r"[a-zA-Z0-9_-]{1,40}"


def sendable(request: Request, wire: str, call_ids: str = PLAIN_IDS) -> list[Message]:
    """`call_ids` is the pattern that this API's ids must match. Any other id becomes nine alphanumerics."""
    turns: list[Message] = []
    used_ids: set[str] = set()
    messages = [message for message in request.transcript if message.role != "system"]
    for message, results in _with_results(messages):
        own = written_by(message, request, wire)
        parts = [sent for part in message.content if (sent := _sendable_part(part, message, own))]
        answers = {}
        for at, call in enumerate(parts):
            if isinstance(call, ToolCall):
                id = _fitting_id(call.id, call_ids, used_ids, own)
                waiting = results.get(call.id)
                result = waiting.pop(0) if waiting else ToolResult(id, call.error or NO_RESULT, is_error=True)
                answers[id] = replace(result, call_id=id, name=call.name)
                parts[at] = replace(call, id=id) if id != call.id else call
        if any(not isinstance(part, Reasoning) for part in parts):
            turns.append(turn := replace(message, content=tuple(parts)))
            if answers:
                turns.append(Message.tool(*(answers[call.id] for call in turn.tool_calls)))
        # APIs refuse a result that answers no call, but what it says may still matter.
        if strays := [result for unused in results.values() for result in unused]:
            turns.append(Message.user(*(f"Result of a tool call: {result.content}" for result in strays)))
    return turns


def from_user_first(turns: list[Message]) -> list[Message]:
    """For APIs that refuse a conversation that the assistant opens."""
    return [Message.user(OPENING), *turns] if turns and turns[0].role == "assistant" else turns


def written_by(message: Message, request: Request, wire: str) -> bool:
    """Whether the model of this request wrote the message, so that it can take back what it signed."""
    if message.wire != wire or message.provider not in (None, request.provider):
        return False
    # Decoded from somebody's bytes, a message knows only the server's dated name for the model, or none.
    if message.provider is None and not message.model:
        return True
    names = (message.model_id, message.response_model)
    return _undated(request.model) in [_undated(name) for name in names if name]


def _undated(model: str) -> str:
    return re.sub(r"([-@]\d{4}-?\d\d-?\d\d|-latest)$", "", model.rpartition("/")[2].lower())


def _with_results(messages: list[Message]) -> Iterator[tuple[Message, dict[str, list[ToolResult]]]]:
    """Each turn, with the results that come before the next assistant turn, wherever they were put."""
    turns: list[tuple[Message, dict[str, list[ToolResult]]]] = [(Message("user"), {})]
    results = turns[0][1]
    for message in messages:
        if message.role == "assistant":
            results = {}
        turns.append((message, results if message.role == "assistant" else {}))
        for part in message.content:
            if isinstance(part, ToolResult):
                results.setdefault(part.call_id, []).append(part)
    return iter(turns)


def _sendable_part(part: Part, message: Message, own: bool) -> Part | None:
    if isinstance(part, ToolResult):
        return None
    if isinstance(part, ProviderPart):
        # Half of a server-run tool call is refused.
        return part if own and message.status not in ("failed", "cancelled") else None
    if isinstance(part, Reasoning):
        bound = part.signature or part.encrypted_content or part.provider_data
        return part if (own or message.wire is None) and (part.text or bound) else None
    if not own and part.provider_data and message.role == "assistant":
        part = replace(part, provider_data=None)
    if isinstance(part, ToolCall):
        return _sendable_call(part)
    if isinstance(part, Refusal):
        part = Text(part.text)
    if isinstance(part, Text):
        if part.citations and not own:
            part = replace(part, citations=())
        # Space between two cited stretches is part of the text, but a message of nothing else is empty.
        return (
            part if part.provider_data or part.text.strip() or (part.text and message.text.strip()) else None
        )
    return part


def _sendable_call(call: ToolCall) -> ToolCall:
    """The text is written afresh, because it may be cut off, blank, or JSON that we repaired."""
    arguments = call.arguments or {}
    return replace(
        call, name=call.name or "unnamed", arguments=arguments, arguments_text=dumps(arguments).decode()
    )


def _fitting_id(id: str, pattern: str, used: set[str], own: bool) -> str:
    from_this_server = own and not re.fullmatch(MADE_UP_ID, id)
    fits = from_this_server or re.fullmatch(pattern, id) is not None
    while not fits or id in used:
        id, fits = made_up_id(f"{id}/{len(used)}")[-9:], True
    used.add(id)
    return id


def base64_of(part: Image | File) -> str:
    if part.data is None:
        raise MisuseError(f"This API cannot fetch {part.url!r}. Pass the {part.type}'s bytes as `data`.")
    return b64encode(part.data).decode()


def known_media_type(part: Image | File) -> str | None:
    from mimetypes import guess_type

    name = (part.name if isinstance(part, File) else None) or (part.url or "").partition("?")[0]
    return part.media_type or guess_type(name)[0]


def media_type_of(part: Image | File) -> str:
    if media_type := known_media_type(part):
        return media_type
    raise MisuseError(f"Give this {part.type} a `media_type`, such as 'image/png' or 'application/pdf'.")


def url_of(part: Image | File) -> str:
    return part.url or f"data:{media_type_of(part)};base64,{base64_of(part)}"
