"""Turns fragments into the events of one step. It alone numbers parts, closes them and ends the step."""

from collections.abc import Callable, Hashable
from time import monotonic, time

from msgspec.structs import replace

from rxllm.parsing.logprobs import tokens_of
from rxllm.parsing.machine import Machine, ignore
from rxllm.parsing.open_text import OpenText
from rxllm.protocol.errors import TRUNCATED, ErrorInfo, MisuseError
from rxllm.protocol.events import (
    ContentEnd,
    ContentStart,
    Event,
    Raw,
    StepEnd,
    StepStart,
    TextDelta,
    Timings,
    ToolCallDelta,
    UsageUpdate,
    whole_part,
)
from rxllm.protocol.fragments import (
    Annotation,
    CallEnd,
    CallPiece,
    Close,
    End,
    Finish,
    Fragment,
    Identity,
    Piece,
    ScoredPiece,
    UsageReport,
    WholePart,
)
from rxllm.protocol.messages import Message, Status
from rxllm.protocol.part_facts import Logprob, PartTiming
from rxllm.protocol.parts import (
    Part,
    ProviderPart,
    Refusal,
    TextKind,
    ToolCall,
)
from rxllm.protocol.usage import Usage

_CALL_LOST = ErrorInfo("invalid-response", "The model stopped to call a tool, but no call arrived.", True)
_CONNECTION_ERRORS = ("truncated-stream", "network", "timeout")


class StepBuilder(Machine[Fragment, Event]):
    """With `opening` the step starts at once; without, at the first fragment. `amend` edits `step.end`."""

    __slots__ = ("_calls", "_finish", "_last_text", "_opening", "_usage")

    def __init__(
        self, opening: StepStart | None = None, amend: Callable[[StepEnd], StepEnd] | None = None
    ) -> None:
        super().__init__()
        self._opening, self._amend = opening, amend
        self.on_identity: Callable[[Identity], None] = ignore
        self._started_at = monotonic()
        self._first_output_at: float | None = None
        self._parts: dict[int, Part] = {}
        self._count = 0
        self._texts: dict[Hashable, OpenText] = {}
        self._last_text: OpenText | None = None  # nearly every piece goes where the last one went
        self._calls: dict[str, int] = {}
        self._calls_began: dict[int, float] = {}
        self._unplaced: list[Logprob] = []  # tokens that came with no text
        self._call_order: dict[int, int | None] = {}
        self._identity: Identity | None = None
        self._usage: Usage | None = None
        self._finish: Finish | None = None

    def start(self) -> None:
        if self._opening:
            self.emit(self._opening)

    def feed(self, item: Fragment) -> None:
        if type(item) is Piece:
            open, text = self._last_text, item.text
            if open is None or open.key != item.key or open.kind != item.kind:
                open = self._last_text = self._text_for(item)
            open.pieces.append(text)
            make, emit = open.delta, self.emit_delta  # Python calls a local faster than an attribute
            emit(make(open.index, text))
        elif type(item) is CallPiece:
            index = self._calls.get(item.call_id)
            if index is None:
                index = self._calls[item.call_id] = self._next_index()
                self._calls_began[index] = time()
                self.emit(ContentStart(index, "tool-call", item.call_id, item.name))
            if item.arguments:
                self.emit_delta(ToolCallDelta(index, item.call_id, item.arguments))
        elif type(item) is UsageReport:
            if not self._opening:
                self._open_step()
            usage, before = item.usage, self._usage
            if before is not None and not (usage.input_tokens and usage.output_tokens):
                usage = before.updated(usage)
            self._usage = usage
            if not self._finish and usage != before:
                self.emit_delta(UsageUpdate(usage))
        else:
            self._handle(item)

    def flush(self) -> None:
        self._handle(End(TRUNCATED))

    def _handle(self, item: Fragment) -> None:
        if type(item) is Identity:
            self._identity = item
        self._open_step()
        if type(item) is Identity:
            self.on_identity(item)
        elif type(item) is Finish:
            if not (self._finish and self._finish.cuts_short):
                self._finish = item
        elif type(item) is End:
            self._end(item)
        elif type(item) is Close:
            self._close_text(item.key)
        elif type(item) is Annotation:
            self._text_for(item).annotate(item)
        elif type(item) is ScoredPiece:
            self._add_scored(item)
        elif type(item) is CallEnd:
            index = self._calls.pop(item.call.id)
            self._call_order[index] = item.index
            self._close(index, replace(item.call, timing=PartTiming(self._calls_began.pop(index), time())))
        elif type(item) is WholePart:
            index, now = self._next_index(), time()
            self.emit(whole_part(index, item.part)[0])
            self._close(index, replace(item.part, timing=item.part.timing or PartTiming(now, now)))
        elif type(item) is Raw:
            self.emit(item)
        else:
            raise MisuseError(
                f"assemble() cannot use a {type(item).__name__}. "
                "It comes after sse_decode(), parse_wire(...) and track_tool_calls()."
            )

    def _add_scored(self, piece: ScoredPiece) -> None:
        if not piece.text:
            self._unplaced += piece.logprobs
            return
        earlier, self._unplaced = self._unplaced, []
        open, tokens = self._text_for(piece), tokens_of(piece.text, piece.logprobs, earlier)
        open.pieces.append(piece.text)
        open.logprobs += tokens
        self.emit_delta(TextDelta(open.index, piece.text, tokens))

    def _text_for(self, item: Piece | Annotation) -> OpenText:
        open = self._texts.get(item.key)
        return open if open and open.kind == item.kind else self._open_text(item.kind, item.key)

    def _open_step(self) -> None:
        if not self._opening:
            self._opening = StepStart(self._identity.model if self._identity else None)
            self.emit(self._opening)

    def _next_index(self) -> int:
        self._open_step()
        self._close_text(None)
        self._first_output_at = self._first_output_at or monotonic()
        self._count += 1
        return self._count - 1

    def _open_text(self, kind: TextKind, key: Hashable) -> OpenText:
        self._close_text(key)
        open = self._texts[key] = OpenText(self._next_index(), kind, key)
        self.emit(ContentStart(open.index, kind))
        return open

    def _close_text(self, key: Hashable) -> None:
        if open := self._texts.pop(key, None):
            unplaced, self._unplaced, self._last_text = self._unplaced, [], None
            self._close(open.index, open.finished(unplaced))

    def _close(self, index: int, part: Part) -> None:
        self._parts[index] = part
        self.emit(ContentEnd(index, part))

    def _end(self, end: End) -> None:
        for key in list(self._texts):
            self._close_text(key)
        content = tuple(self._parts[index] for index in sorted(self._parts))
        if self._lost_its_call(end, content):
            end = End(_CALL_LOST)
        status, reason = self._outcome(end, content)
        usage = self._usage
        if usage and not self._has_final_usage(end):
            usage = replace(usage, estimated=True)
        opening, identity = self._opening or StepStart(), self._identity
        message = Message(
            "assistant",
            content,
            model=opening.model or (identity.model if identity else None),
            provider=opening.provider,
            wire=identity.wire if identity else None,
            response_model=identity.model if identity else None,
            response_id=identity.id if identity else None,
            status=status,
            reason=reason,
            provider_reason=self._finish.provider_reason if self._finish else None,
            usage=usage,
            call_order=self._order_of_calls(),
        )
        event = StepEnd(status, message, usage, reason, end.error, self._timings(usage), opening.purpose)
        self.emit(self._amend(event) if self._amend else event)
        self.done()

    def _lost_its_call(self, end: End, content: tuple[Part, ...]) -> bool:
        if end.error or end.cancelled is not None or not self._finish or self._finish.reason != "tool-calls":
            return False
        # A provider part may be a kind of call that we do not know.
        return not any(isinstance(part, ToolCall) or _may_be_a_call(part) for part in content)

    def _has_final_usage(self, end: End) -> bool:
        if self._finish is None:
            return end.error is None and end.cancelled is None
        # After a finish signal, a connection error gets here only if the wire expected another round.
        return self._finish.failed or end.error is None or end.error.kind not in _CONNECTION_ERRORS

    def _outcome(self, end: End, content: tuple[Part, ...]) -> tuple[Status, str | None]:
        if end.error:
            return "failed", None
        if end.cancelled is not None:
            return "cancelled", end.cancelled
        reason = (self._finish.reason if self._finish else None) or "stop"
        if self._finish and self._finish.cuts_short:
            return "incomplete", reason
        if reason == "stop" and any(isinstance(part, ToolCall) for part in content):
            return "completed", "tool-calls"
        if reason == "stop" and any(isinstance(part, Refusal) for part in content):
            return "completed", "refusal"
        return "completed", reason

    def _order_of_calls(self) -> tuple[int, ...]:
        """The order that the provider's indexes give, if the calls arrived in another. Otherwise empty."""
        if len(self._call_order) < 2:
            return ()
        indexes = [index for _, index in sorted(self._call_order.items()) if index is not None]
        if len(indexes) < len(self._call_order) or indexes == sorted(indexes):
            return ()
        return tuple(sorted(range(len(indexes)), key=indexes.__getitem__))

    def _timings(self, usage: Usage | None) -> Timings:
        now, started, first = monotonic(), self._started_at, self._first_output_at
        if first is None:
            return Timings(started, now - started)
        tokens = usage.output_tokens if usage and not usage.estimated else None
        # Hidden reasoning is generated before the first output, so the rate is over the whole step.
        return Timings(
            started, now - started, first - started, tokens / max(now - started, 1e-9) if tokens else None
        )


def _may_be_a_call(part: Part) -> bool:
    return isinstance(part, ProviderPart) and part.kind != "reasoning_details"
