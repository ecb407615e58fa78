"""Makes a transcript fit to send to one model. The user's own messages are never changed.

What comes out has no system messages, no empty parts or messages, and no call without arguments. Every
assistant turn with calls is followed by one tool message that answers each of them, in the order of its
parts. Whatever is bound to another model (reasoning, signatures, provider parts) is gone, and its images
and files follow in a user's turn, where every API takes them.
"""

import re
from base64 import b64encode
from collections import deque
from collections.abc import Collection, Iterator
from functools import lru_cache

from msgspec.structs import replace

from rxllm.parsing.call_tracker import MADE_UP_ID, made_up_id
from rxllm.protocol.errors import MisuseError
from rxllm.protocol.json import dumps
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import (
    UNKNOWN_OUTCOME,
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

NO_OUTPUT = "(no output)"
OPENING = "(The conversation begins.)"
FROM_ASSISTANT = "(The assistant's last turn included this.)"
PLAIN_IDS = r"[a-zA-Z0-9_-]{1,40}"

_Results = dict[str, deque[ToolResult]]


def sendable(request: Request, wire: str, call_ids: str = PLAIN_IDS) -> list[Message]:
    """`call_ids` is the pattern that this API's ids must match. Any other id becomes nine alphanumerics."""
    turns: list[Message] = []
    used_ids: set[str] = set()
    tools = {tool.name for tool in request.tools}
    own = True
    for message, results in _with_results(request):
        if message.role == "assistant":
            own = written_by(message, request, wire)
            parts = _assistant_parts(message, own, tools)
            answers = []
            for at, call in enumerate(parts):
                if isinstance(call, ToolCall):
                    id = _fitting_id(call.id, call_ids, used_ids, own)
                    answers.append(replace(_result_of(call, results), call_id=id, name=call.name))
                    parts[at] = replace(call, id=id) if id != call.id else call
            _add_turn(turns, message, parts)
            _add_turn(turns, Message("tool"), answers)
            if not own and (media := [part for part in message.content if isinstance(part, Image | File)]):
                turns.append(Message.user(FROM_ASSISTANT, *(replace(m, provider_data=None) for m in media)))
        else:
            # A provider part that the user wrote answers the model that spoke last.
            for_this_wire = message.wire == wire if message.wire else own
            _add_turn(turns, replace(message, role="user"), _user_parts(message, for_this_wire))
        # APIs refuse a result that answers no call, but what it says may still matter.
        for stray in (result for unused in results.values() for result in unused):
            turns.append(Message.user(f"Result of a tool call: {stray.content}", *stray.attachments))
    return turns


def from_user_first(turns: list[Message]) -> list[Message]:
    """For APIs that refuse a conversation that the assistant opens."""
    return [Message.user(OPENING), *turns] if turns and turns[0].role == "assistant" else turns


def written_by(message: Message, request: Request, wire: str) -> bool:
    """Whether the model of this request wrote the message, so that it can take back what it signed."""
    # A step that an operator ended knows its provider and model, but not its wire.
    same_wire = message.wire == wire if message.wire else message.provider is not None
    if not same_wire or message.provider not in (None, request.provider):
        return False
    # Decoded from somebody's bytes, a message knows only the server's dated name for the model, or none.
    if message.provider is None and not message.model:
        return True
    names = (message.model_id, message.response_model)
    return _undated(request.model) in [_undated(name) for name in names if name]


@lru_cache(maxsize=256)
def _undated(model: str) -> str:
    return re.sub(r"([-@]\d{4}-?\d\d-?\d\d|-latest)$", "", model.rpartition("/")[2].lower())


def _with_results(request: Request) -> Iterator[tuple[Message, _Results]]:
    """Each turn, with the results that come before the next assistant turn, wherever they were put."""
    turns: list[tuple[Message, _Results]] = [(Message("user"), {})]
    results = turns[0][1]
    for message in request.transcript:
        if message.role == "assistant":
            results = {}
        if message.role != "system":
            turns.append((message, results if message.role == "assistant" else {}))
        for result in message.tool_results:
            results.setdefault(result.call_id, deque()).append(result)
    return iter(turns)


def _add_turn(turns: list[Message], message: Message, parts: Collection[Part]) -> None:
    if any(not isinstance(part, Reasoning) for part in parts):
        turns.append(replace(message, content=tuple(parts), call_order=()))


def _user_parts(message: Message, for_this_wire: bool) -> list[Part]:
    return [
        part
        for part in message.content
        if (isinstance(part, Text) and part.text.strip())
        or isinstance(part, Image | File)
        or (isinstance(part, ProviderPart) and for_this_wire)
    ]


def _assistant_parts(message: Message, own: bool, tools: Collection[str]) -> list[Part]:
    by_hand = not (message.wire or message.model or message.status)
    # Half of a server-run tool call is refused, and a step that broke off may hold one anywhere.
    broke_off = message.status in ("failed", "cancelled")
    says_something = bool(message.text.strip() or message.refusal.strip())
    calls = iter(message.tool_calls)
    parts: list[Part] = []
    for part in message.content:
        if isinstance(part, Text | Refusal):
            text = part if own and isinstance(part, Text) else Text(part.text)
            # Space between two cited stretches is part of the text, but a message of nothing else is empty.
            if text.provider_data or (text.text and says_something):
                parts.append(text)
        elif isinstance(part, ToolCall):
            parts.append(_sendable_call(next(calls), own, tools))
        elif isinstance(part, Reasoning):
            if (own or by_hand) and (
                part.text or part.signature or part.encrypted_content or part.provider_data
            ):
                parts.append(part)
        elif own and (isinstance(part, Image | File) or (isinstance(part, ProviderPart) and not broke_off)):
            parts.append(part)
    while parts and message.status not in ("completed", None) and _leads_to_more(parts[-1]):
        parts.pop()
    return parts


def _leads_to_more(part: Part) -> bool:
    """APIs refuse a turn that was cut after reasoning, or between a server-run tool and its result."""
    return isinstance(part, Reasoning) or (isinstance(part, ProviderPart) and part.tool_name is not None)


def _sendable_call(call: ToolCall, own: bool, tools: Collection[str]) -> ToolCall:
    """The text is written afresh, because it may be cut off, blank, or JSON that we repaired."""
    arguments = call.arguments or {}
    # A model may make up a name such as "multi_tool_use.parallel", which even its own API refuses.
    name = call.name if call.name in tools else re.sub(r"[^a-zA-Z0-9_-]", "_", call.name)[:64] or "unnamed"
    kept = call.provider_data if own else None
    return ToolCall(call.id, name, arguments, dumps(arguments).decode(), call.error, kept)


def _result_of(call: ToolCall, results: _Results) -> ToolResult:
    if not results.get(call.id):
        return ToolResult(call.id, call.error or UNKNOWN_OUTCOME, is_error=True)
    result = results[call.id].popleft()
    return result if result.content.strip() or result.attachments else replace(result, content=NO_OUTPUT)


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
