"""Makes a transcript fit to send to one model. The user's own messages are never changed.

What comes out has no opening system messages, no empty parts or messages, and no call without arguments.
Every assistant turn with calls is followed by one tool message that answers each of them, in the order of
its parts. Whatever is bound to another model (reasoning, signatures, provider parts) is gone, and that
model's images and files follow in a user's turn, where every API takes them.
"""

import re
from collections import deque
from collections.abc import Sequence
from itertools import dropwhile

from msgspec.structs import replace

from rxllm.parsing.call_tracker import MADE_UP_ID, made_up_id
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
from rxllm.protocol.run_state import last_answer
from rxllm.wires.authorship import written_by
from rxllm.wires.long_results import shortened
from rxllm.wires.media import (
    NO_OUTPUT,
    as_what_it_holds,
    readable_only,
)
from rxllm.wires.memo import Fitted
from rxllm.wires.request import Request
from rxllm.wires.system_prompt import in_users_turn

OPENING = "(The conversation begins.)"
FROM_ASSISTANT = "(The assistant's last turn included this.)"
GO_ON = "(Continue from exactly where your last message stopped, without repeating any of it.)"
NOT_RUN = "This call was left waiting, and has not run."
RECEIVED = "(I have the tool results.)"  # for an API that wants an assistant's turn after them
PLAIN_IDS = r"[a-zA-Z0-9_-]{1,40}"

_MADE_UP_ID = re.compile(MADE_UP_ID)
_MALFORMED_CHARACTERS = 4000  # of a call's arguments, to show to the model that wrote them

_Results = dict[str, deque[ToolResult]]


def sendable(
    request: Request,
    wire: str,
    call_ids: str = PLAIN_IDS,
    *,
    system_role: bool = False,
    speaker_names: str | None = None,
) -> list[Message]:
    """The turns of a request, fitted to what APIs take. `system_prompt.system_text` gives what precedes them.

    Args:
        request: The request to send.
        wire: The name of the wire that will send it.
        call_ids: The pattern that this API's ids must match. Any other id becomes nine alphanumerics.
        system_role: Whether the API takes a system message after the start. If not, it becomes a user's.
        speaker_names: The pattern for `Message.name`, if the API has such a field. Any other name is
            written before the message's text.

    Example:
        ```python
        from rxllm import normalize
        from rxllm.wires import Request
        from rxllm.wires.history import sendable

        request = Request(model="small", transcript=normalize(["", "Hello."]))
        assert [turn.text for turn in sendable(request, "my-wire")] == ["Hello."]
        ```
    """
    messages, offered = request.transcript.messages, {tool.name for tool in request.tools}
    settings = request.provider, request.dialect, request.tool_names, offered, request.refuses_media, call_ids
    known = _fitted_earlier(request, wire, settings)
    turns, ids, own = list(known.turns), _CallIds(call_ids, known.call_ids), True
    last = last_answer(messages)
    for position, message, results in _with_results(messages, len(known.messages)):
        if position == last and request.memo:
            fitted = Fitted(settings, messages[:position], tuple(turns), frozenset(ids.used))
            request.memo.fitted[wire, request.model] = fitted
        answers: list[Part] = []
        if message.role == "assistant":
            own = written_by(message, request, wire)
            parts = _assistant_parts(message, own)
            for at, call in enumerate(parts):
                if type(call) is ToolCall:
                    name = call.name if call.name in offered else request.tool_names.sent(call.name)
                    parts[at] = sent = _sendable_call(call, ids.fitting(call.id, own), name, own)
                    answers.append(_result_of(call, sent, results, request, message))
        else:
            # A provider part that the user wrote answers the model that spoke last.
            parts = _user_parts(message, message.wire == wire if message.wire else own)
        if turn := _turn(message, parts, speaker_names):
            turns.append(in_users_turn(turn) if turn.role == "system" and not system_role else turn)
        if answers:
            turns.append(Message("tool", tuple(answers)))
        if message.role == "assistant" and not own:
            turns += _media_as_users(message, request)
        # APIs refuse a result that answers no call, but what it says may still matter.
        for unused in results.values():
            for stray in unused:
                text = f"Result of a tool call: {stray.content}"
                text, attachments = readable_only(text, stray.attachments, request.refuses_media)
                turns.append(Message.user(text, *attachments))
    if request.refuses_prefill and turns and _is_prefill(turns[-1], request, wire):
        turns.append(Message.user(GO_ON))
    return turns


def _fitted_earlier(request: Request, wire: str, settings: tuple[object, ...]) -> Fitted:
    """The beginning that an earlier request has fitted, if this one begins the same way."""
    known = request.memo and request.memo.fitted.get((wire, request.model))
    if not known or known.settings != settings:
        return Fitted()
    messages, length = request.transcript.messages, len(known.messages)
    goes_on = length < len(messages) and messages[length].role == "assistant"
    return known if goes_on and messages[:length] == known.messages else Fitted()


def _is_prefill(last: Message, request: Request, wire: str) -> bool:
    """Whether the request ends in an answer to continue. A turn that the server paused does not count."""
    is_paused = last.provider_reason == "pause_turn" and written_by(last, request, wire)
    return last.role == "assistant" and not is_paused


def from_user_first(turns: list[Message]) -> list[Message]:
    """The turns, for an API that refuses a conversation which no user opens."""
    return [Message.user(OPENING), *turns] if turns and turns[0].role == "assistant" else turns


def opening_alone(request: Request) -> list[Message]:
    """The turns for a request that has only a system prompt, where the API wants a message too."""
    return [Message.user(OPENING)] if request.transcript.system.strip() else []


def _with_results(messages: tuple[Message, ...], start: int) -> list[tuple[int, Message, _Results]]:
    """Each turn and its position, with the results that come before the next assistant turn."""
    turns: list[tuple[int, Message, _Results]] = []
    before_any_answer: _Results = {}
    results = before_any_answer
    for at, message in dropwhile(lambda each: each[1].role == "system", enumerate(messages[start:], start)):
        if message.role == "assistant":
            results = {}
        only_results = message.role != "assistant"
        for part in message.content:
            if type(part) is ToolResult:
                results.setdefault(part.call_id, deque()).append(part)
            else:
                only_results = False
        if not only_results:
            turns.append((at, message, results if message.role == "assistant" else {}))
    return [(-1, Message("user"), before_any_answer), *turns] if before_any_answer else turns


def _turn(message: Message, parts: list[Part], speaker_names: str | None) -> Message | None:
    """The message with these parts, or `None` if it would be empty or hold only reasoning."""
    if not parts or (type(parts[-1]) is Reasoning and all(type(part) is Reasoning for part in parts)):
        return None
    name = message.name
    if name and not (speaker_names and re.fullmatch(speaker_names, name)):
        parts, name = _with_speaker(name, parts), None
    role = "user" if message.role == "tool" else message.role
    return replace(message, role=role, content=tuple(parts), call_order=(), name=name)


def _with_speaker(name: str, parts: Sequence[Part]) -> list[Part]:
    at, first = next((at, part) for at, part in enumerate(parts) if not isinstance(part, Reasoning))
    named = (
        [replace(first, text=f"{name}: {first.text}")]
        if isinstance(first, Text)
        else [Text(f"{name}:"), first]
    )
    return [*parts[:at], *named, *parts[at + 1 :]]


def _user_parts(message: Message, for_this_wire: bool) -> list[Part]:
    parts: list[Part] = []
    for part in message.content:
        if isinstance(part, Text):
            if part.text.strip():
                parts.append(part)
        elif message.role == "system":
            continue
        elif isinstance(part, Image | File):
            parts.append(as_what_it_holds(part))
        elif isinstance(part, ProviderPart) and for_this_wire:
            parts.append(part)
    return parts


def _media_as_users(message: Message, request: Request) -> list[Message]:
    media = [replace(part, provider_data=None) for part in message.content if isinstance(part, (Image, File))]
    # A spoken answer's words are in its text.
    media = [part for part in media if not (message.text and (part.media_type or "").startswith("audio/"))]
    if not media:
        return []
    text, readable = readable_only(FROM_ASSISTANT, media, request.refuses_media)
    return [Message.user(text, *readable)]


def _assistant_parts(message: Message, own: bool) -> list[Part]:
    """The parts that may be sent back. `own` says whether the model of this request wrote them."""
    made_by_program = not (message.wire or message.model or message.status)
    # Half of a server-run tool call is refused, and a step that broke off may hold one anywhere.
    broke_off = message.status in ("failed", "cancelled")
    reordered = iter(message.tool_calls) if message.call_order else None
    parts: list[Part] = []
    for part in message.content:
        if isinstance(part, ToolCall):
            parts.append(next(reordered) if reordered else part)
        elif isinstance(part, Text):
            # Space between two cited stretches is part of the text, but a message of nothing else is empty.
            if part.text.strip() or (own and part.provider_data) or (part.text and message.text.strip()):
                parts.append(part if own else Text(part.text, cache=part.cache))
        elif isinstance(part, Refusal):
            if part.text.strip():
                parts.append(Text(part.text))
        elif isinstance(part, Reasoning):
            holds_something = part.text or part.signature or part.encrypted_content or part.provider_data
            if (own or made_by_program) and holds_something:
                parts.append(part)
        elif own and (isinstance(part, Image | File) or (isinstance(part, ProviderPart) and not broke_off)):
            parts.append(part)
    while parts and message.status not in ("completed", None) and _leads_to_more(parts[-1]):
        parts.pop()
    return parts


def _leads_to_more(part: Part) -> bool:
    """APIs refuse a turn that was cut after reasoning, or between a server-run tool and its result."""
    return isinstance(part, Reasoning) or (isinstance(part, ProviderPart) and part.tool_name is not None)


def _sendable_call(call: ToolCall, id: str, name: str, own: bool) -> ToolCall:
    """The text is written afresh, because it may be cut off, blank, or JSON that we repaired."""
    arguments = call.arguments or {}
    kept = call.provider_data if own else None
    return ToolCall(id, name, arguments, dumps(arguments).decode(), call.error, kept, call.cache)


def _result_of(
    call: ToolCall, sent: ToolCall, results: _Results, request: Request, answer: Message
) -> ToolResult:
    given = results.get(call.id)
    result = given.popleft() if given else ToolResult("", _why_no_result(call, answer), is_error=True)
    content, attachments = result.content, result.attachments
    if attachments:
        content, attachments = readable_only(content, attachments, request.refuses_media)
    elif not content.strip():
        content = NO_OUTPUT
    # APIs refuse a call whose arguments are no JSON object, so the model reads them in the result.
    if call.arguments is None and call.arguments_text.strip():
        content += f"\nThe arguments that you wrote:\n{shortened(call.arguments_text, _MALFORMED_CHARACTERS)}"
    return ToolResult(sent.id, content, sent.name, result.is_error, attachments, result.cache)


def _why_no_result(call: ToolCall, answer: Message) -> str:
    never_started = {each.call.id for each in answer.waiting if each.reason in ("approval", "start")}
    return call.error or (NOT_RUN if call.id in never_started else UNKNOWN_OUTCOME)


class _CallIds:
    """The ids of one request, in which no two calls may share one."""

    def __init__(self, pattern: str, used: frozenset[str]) -> None:
        self._fits = re.compile(pattern).fullmatch
        self.used = set(used)

    def fitting(self, id: str, own: bool) -> str:
        # A server takes back the ids that it made, whatever they look like.
        fits = bool(self._fits(id) or (own and id and not _MADE_UP_ID.fullmatch(id)))
        while not fits or id in self.used:
            id, fits = made_up_id(f"{id}/{len(self.used)}")[-9:], True
        self.used.add(id)
        return id
