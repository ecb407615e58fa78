"""Passes a stream of events on, and can end it at any point without breaking the grammar."""

from msgspec.structs import replace

from rxllm.parsing.machine import Machine
from rxllm.protocol.draft import Draft
from rxllm.protocol.errors import TRUNCATED, ErrorInfo, MisuseError
from rxllm.protocol.events import ContentStart, Event, LoopEnd, StepEnd, StepStart, TextDelta, is_outcome
from rxllm.protocol.parts import TEXT_PARTS

_STREAMED_PARTS = (*TEXT_PARTS, "tool-call")


class StreamCloser(Machine[Event, Event]):
    outcome: StepEnd  # how the stream ended, once it has

    def __init__(self) -> None:
        super().__init__()
        self._step: list[Event] | None = None  # the open step
        self._step_is_due = True
        self._loop_ended = self._any_ended = False
        # A part with no deltas cannot be closed without its content, so its start waits for the next event.
        self._held: ContentStart | None = None

    def feed(self, event: Event) -> None:
        if self._held is not None:
            held, self._held = self._held, None
            self.emit(held)
        if type(event) is not TextDelta:
            if type(event) is ContentStart and event.content_type not in _STREAMED_PARTS:
                self._held = event
                return
            self._follow(event)
        if self._step is not None:
            self._step.append(event)
        self.emit(event)

    def flush(self) -> None:
        """The input ended. It was cut short if a step is open or was promised."""
        if self._step is not None or self._step_is_due:
            self.cut(TRUNCATED)

    def cut(self, error: ErrorInfo | None, reason: str | None = None) -> None:
        """Ends the open step, or else one more: as failed with `error`, or as cancelled for `reason`."""
        if self._loop_ended and self._any_ended:
            return
        self._held, begun = None, self._step is not None
        if not begun:
            self.feed(StepStart())
        ends, end = Draft(self._step or []).ending(reason, error)
        for part_end in ends:
            self.feed(part_end)
        self.feed(replace(end, sent=begun))

    def _follow(self, event: Event) -> None:
        if type(event) is StepStart:
            self._step = []
        elif type(event) is StepEnd:
            if is_outcome(event) or not self._any_ended:
                self.outcome = event
            self._step, self._step_is_due, self._any_ended = None, event.retrying, True
        elif type(event) is LoopEnd:
            self._loop_ended = True
        elif not isinstance(event, Event):
            raise MisuseError(f"Expected a stream of events, and got a {type(event).__name__}.")
