"""What the formats of model APIs share. A whole run is one answer, as if one model had given it.

A client runs every tool call that it is sent. So calls are held until the stream ends, and only those that
the server did not run are sent. Sub-agents show only in the usage.
"""

from base64 import urlsafe_b64encode
from dataclasses import dataclass
from math import ceil
from typing import Any, ClassVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from rxllm.protocol.errors import ErrorInfo, ErrorKind
from rxllm.protocol.events import Delta, Event, StepEnd, TextDelta, ToolCallDelta
from rxllm.protocol.json import dumps
from rxllm.protocol.loose_input import from_base64
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import Image, Part, Reasoning, Refusal, Text, ToolCall, ToolResult
from rxllm.web.encoder import web_url
from rxllm.web.notes import Opening
from rxllm.web.walk import Agent, Walk, stop_of

MADE_UP = "_rxllm"  # in the id of an item that no provider issued

_WRAPPED = "rxllm1."
_STATUSES: dict[ErrorKind, int] = {
    "auth": 401,
    "rate-limit": 429,
    "overloaded": 503,
    "context-overflow": 400,
    "invalid-request": 400,
    "not-found": 404,
    "timeout": 504,
}
_ABANDONED = ErrorInfo("truncated-stream", "The answer was abandoned.")


@dataclass(eq=False, slots=True)
class Block:
    """A part that the client is sent."""

    position: int
    kind: str
    lead: str = ""  # the blank line that separates it from an earlier step's text
    head: bytes = b""  # what each of its deltas begins with
    part: Any = None  # once it is whole
    signature: str | None = None  # of reasoning, as the client is to send it back

    @property
    def text(self) -> str:
        """Its text, once it is whole."""
        return self.lead + str(self.part.text)


class ApiFormat(Walk):
    """A subclass writes blocks, the ending, and the whole answer for a client that wants no stream."""

    __slots__ = ("_open",)

    own_provider: ClassVar[str | None] = None  # whose signatures go out as they are

    def __init__(self, opening: Opening | None = None, *, streams: bool = True) -> None:
        super().__init__(opening, streams=streams)
        self.may_refuse = True
        self.model = ""
        self.blocks: list[Block] = []
        self.calls: list[ToolCall] = []  # for the client, once the run has ended
        self._open: dict[int, Block] = {}
        self._step_began_at = 0
        self._step_with_text = 0
        self._taken: set[str] = set()
        self._has_opened = False

    def feed(self, event: Event) -> None:
        """Nearly every event is more text for an open block, which needs nothing from the walk."""
        if type(event) is TextDelta and event.delta and (block := self._open.get(event.index)):
            self.add(block, event.delta)
        else:
            super().feed(event)

    def on_step_start(self, agent: Agent) -> None:
        if agent is self.root:
            self.model = self.model or self.opening.model or agent.start.model or ""
            self._step_began_at = len(self.blocks)
            self._taken.clear()

    def on_delta(self, agent: Agent, delta: Delta) -> None:
        if agent is self.root and delta.delta and type(delta) is not ToolCallDelta:
            block = self._open.get(delta.index) or self._begin_block(delta.index, delta.type[:-6])
            self.add(block, delta.delta)

    def on_part_end(self, agent: Agent, index: int, part: Part) -> None:
        if agent is not self.root:
            return
        if index not in self._open and self._is_worth_a_block(part):
            is_redacted = isinstance(part, Reasoning) and part.encrypted_content
            self._begin_block(index, "redacted" if is_redacted else part.type)
        if block := self._open.pop(index, None):
            block.part = part
            block.signature = self._signature(part) if isinstance(part, Reasoning) else None
            self.close_block(block)

    def on_result(self, agent: Agent, result: ToolResult) -> None:
        if agent is self.root:
            self._taken.add(result.call_id)

    def on_suspended(self, agent: Agent, call_id: str) -> None:
        if agent is self.root:
            self._taken.add(call_id)

    def on_step_end(self, agent: Agent, end: StepEnd) -> None:
        if agent is self.root and end.retrying and len(self.blocks) > self._step_began_at:
            # No event takes text back, so a second attempt would follow the first in the client's message.
            self.gave_up = self.streams
            if not self.streams:
                del self.blocks[self._step_began_at :]
                self._step_with_text *= any(block.kind == "text" for block in self.blocks)

    def on_finish(self, outcome: StepEnd) -> None:
        self.calls = self._calls_for_client(outcome)
        self._open_answer()
        self.close_answer(outcome, outcome.error or (_ABANDONED if self.gave_up else None))

    def _is_worth_a_block(self, part: Part) -> bool:
        if isinstance(part, Reasoning):
            return bool(part.signature or part.encrypted_content)
        return isinstance(part, Image) and self.takes_image(part)

    def _open_answer(self) -> None:
        if not self._has_opened:
            self._has_opened = True
            self.open_answer()

    def _begin_block(self, index: int, kind: str) -> Block:
        self._open_answer()
        self.may_refuse = not self.streams
        block = self._open[index] = Block(len(self.blocks), kind)
        self.blocks.append(block)
        self.open_block(block)
        if kind == "text":
            if self._step_with_text not in (0, self.root.steps):  # clients join the blocks with nothing
                block.lead = "\n\n"
                self.add(block, block.lead)
            self._step_with_text = self.root.steps
        return block

    def _calls_for_client(self, outcome: StepEnd) -> list[ToolCall]:
        """Malformed arguments go as they came, as a provider's do. A call that was cut off does not go."""
        if outcome.status == "cancelled" or self.gave_up:
            return []
        waiting = {id: pending.reason for id, pending in self.pending.items()}
        is_whole = outcome.status == "completed"
        return [
            call
            for call in outcome.message.tool_calls
            if call.id in self.root.calls
            and call.id not in self._taken
            and waiting.get(call.id) != "approval"
            and (is_whole or not call.error)
        ]

    def stop(self, outcome: StepEnd) -> ErrorInfo | None:
        """Why the server stopped the run, if it did. Waiting for the client's own tools is no stop."""
        return None if outcome.reason == "waiting" and self.calls else stop_of(outcome)

    def is_cut(self, outcome: StepEnd) -> bool:
        """Whether the answer is not whole."""
        return outcome.status != "completed" and not (outcome.reason == "waiting" and self.calls)

    def refusal(self, outcome: StepEnd, cause: ErrorInfo | None) -> tuple[ErrorInfo, dict[str, str]] | None:
        """The error to send in place of an answer, and its headers. `cause` is the error with its details."""
        if outcome.error and cause:
            is_http_error = cause.status and 400 <= cause.status < 600
            error = replace(outcome.error, status=cause.status if is_http_error else status_of(cause))
        elif (stop := self.stop(outcome)) and not self.blocks and not self.calls:
            error = cause = stop
        else:
            return None
        headers = {} if cause.retry_after is None else {"retry-after": str(ceil(cause.retry_after))}
        if self.ran_tools or not cause.retryable:  # an SDK's retry would run the tools again
            headers["x-should-retry"] = "false"
        return error, headers

    def _signature(self, part: Reasoning) -> str | None:
        """Another provider's signature is wrapped with its author, so that it goes back only to that one."""
        start = self.root.start
        if start.provider in (None, self.own_provider):
            return part.signature or part.encrypted_content
        signed = _Signed(start.provider, start.model, replace(part, text=""))
        return _WRAPPED + urlsafe_b64encode(dumps(signed)).decode()

    def takes_image(self, image: Image) -> bool:
        """Whether the format can hold this image."""
        return False

    def open_answer(self) -> None:
        """Emits what comes before the first block."""

    def open_block(self, block: Block) -> None:
        """Emits the start of a block, and sets its `head`."""

    def add(self, block: Block, text: str) -> None:
        """Emits a delta."""
        raise NotImplementedError

    def close_block(self, block: Block) -> None:
        """Emits the end of a block."""

    def close_answer(self, outcome: StepEnd, error: ErrorInfo | None) -> None:
        """Emits the calls, the usage, and the ending or the error."""

    def whole(self, outcome: StepEnd) -> dict[str, Any]:
        """Returns the finished answer as one JSON object."""
        raise NotImplementedError


def status_of(error: ErrorInfo) -> int:
    """Returns the HTTP status for an error that has none of its own."""
    return _STATUSES.get(error.kind, 502)


def url_citations(block: Block, offset: int = 0) -> list[dict[str, Any]]:
    """Returns a text's citations of web pages, as both of OpenAI's APIs write them."""
    part: Text | Refusal = block.part
    offset += len(block.lead)
    return [
        {
            "url": url,
            "title": cited.title or "",
            "start_index": offset + (cited.start or 0),
            "end_index": offset + (len(part.text) if cited.end is None else cited.end),
        }
        for cited in (part.citations if isinstance(part, Text) else ())
        if (url := web_url(cited.url))
    ]


class _Signed(Struct, frozen=True, array_like=True):
    provider: str | None
    model: str | None
    reasoning: Reasoning


def with_author(message: Message) -> Message:
    """Unwraps the signatures that `ApiFormat` wrapped, in a message that a client has sent back."""
    parts, author = list(message.content), None
    for at, part in enumerate(parts):
        token = (part.signature or part.encrypted_content or "") if isinstance(part, Reasoning) else ""
        if isinstance(part, Reasoning) and token.startswith(_WRAPPED):
            try:
                author = msgspec.json.decode(from_base64(token.removeprefix(_WRAPPED)), type=_Signed)
            except ValueError:
                raise ValueError("The signature of some reasoning is damaged.") from None
            parts[at] = replace(author.reasoning, text=part.text)
    if author is None:
        return message
    return replace(message, content=tuple(parts), provider=author.provider, model=author.model, wire=None)
