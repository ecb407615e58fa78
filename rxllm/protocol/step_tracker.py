"""Follows a stream of events, so that it can be ended at any point without breaking the grammar.

Every stage that has to end a step by itself does so here, which makes such endings all alike.
"""

from collections.abc import Callable
from time import monotonic, time

from msgspec.structs import replace

from rxllm.protocol.draft import Draft
from rxllm.protocol.errors import ErrorInfo
from rxllm.protocol.events import ContentStart, Event, LoopEnd, StepEnd, StepStart, TextDelta, Timings
from rxllm.protocol.fragments import Identity
from rxllm.protocol.messages import Status
from rxllm.protocol.part_facts import PartTiming
from rxllm.protocol.parts import TEXT_PARTS
from rxllm.protocol.run_state import last_answer

_STREAMED_PARTS = (*TEXT_PARTS, "tool-call")
_CANCELLATIONS = ("cancelled", "budget", "disconnected")


class StepTracker:
    """`feed` passes each event on to `emit`. So does `close`, with the events that it makes."""

    __slots__ = ("__dict__", "events")

    def __init__(self, emit: Callable[[Event], None] | None = None, *, is_live: bool = True) -> None:
        """Unless `is_live`, endings get no timings, so that a stored stream reads the same each time."""
        self._emit, self._is_live = emit, is_live
        self.events: list[Event] = []  # of the open step; deltas may be appended here in place of `feed`
        self.identity: Identity | None = None  # the ids of the open step's response, if its owner learns them
        self.outcome: StepEnd | None = None  # how the stream has ended, if it ends now
        self.in_step = self.loop_ended = False
        self.is_unfinished = True  # a step is open, or the grammar requires another
        self._start = StepStart()
        self._started_at = 0.0
        self._first_output_at: float | None = None
        self._parts_began: dict[int, float] = {}
        self._held: ContentStart | None = None

    def feed(self, event: Event) -> None:
        if self._held is not None:
            self.flush()
        if type(event) is TextDelta:  # nearly every event, so it skips the other checks
            pass
        elif type(event) is ContentStart:
            self._first_output_at = self._first_output_at or monotonic()
            self._parts_began[event.index] = time()
            # A part with no deltas cannot be closed without its content, so its start waits for its end.
            if event.content_type not in _STREAMED_PARTS:
                self._held = event
                return
        elif type(event) is StepStart:
            self.events.clear()
            self._parts_began.clear()
            self.in_step, self.is_unfinished, self.loop_ended = True, True, False
            self._start, self._started_at, self._first_output_at = event, monotonic(), None
        elif type(event) is StepEnd:
            self.events.clear()
            self.in_step, self.is_unfinished, self.identity = False, event.retrying, None
            # A compaction is the outcome only if it is what ended the stream.
            if event.purpose == "answer" or event.status in ("failed", "cancelled") or not self.outcome:
                self.outcome = event
        elif type(event) is LoopEnd:
            self.loop_ended = True
            self.outcome = self.outcome and _after_loop(self.outcome, event)
        self._pass_on(event)

    def flush(self) -> None:
        """Passes on the start of a part that was waiting for its end."""
        if held := self._held:
            self._held = None
            self._pass_on(held)

    def finish(self, reason: str | None = None, error: ErrorInfo | None = None) -> StepEnd:
        """Closes the stream if it is unfinished, and gives its outcome."""
        return self.close(reason, error) if self.is_unfinished or not self.outcome else self.outcome

    def close(self, reason: str | None = None, error: ErrorInfo | None = None) -> StepEnd:
        """Ends the open step, or else adds an empty one: as failed with `error`, or else as cancelled."""
        self._held, was_open = None, self.in_step
        start = self._start if was_open or (self.outcome and self.outcome.retrying) else StepStart()
        began, now = self._parts_began if self._is_live else {}, time()
        cut_off = {index: PartTiming(at, now) for index, at in began.items()}
        part_ends, end = Draft([start, *self.events]).ending(reason, error, cut_off)
        if identity := self.identity:
            ids = {"wire": identity.wire, "response_model": identity.model, "response_id": identity.id}
            end = replace(end, message=replace(end.message, **ids))
        timings = self._timings() if was_open and self._is_live else None
        end = replace(end, timings=timings, sent=was_open or bool(self.events))
        opening: list[Event] = [] if was_open else [start]
        for event in [*opening, *part_ends, end]:
            self.feed(event)
        return end

    def _pass_on(self, event: Event) -> None:
        if self.is_unfinished and type(event) is not StepEnd:
            self.events.append(event)
        if self._emit:
            self._emit(event)

    def _timings(self) -> Timings:
        started, first = self._started_at, self._first_output_at
        return Timings(started, monotonic() - started, first and first - started)


def _after_loop(end: StepEnd, loop_end: LoopEnd) -> StepEnd:
    """Marks the last step as unfinished if the loop ended while the model meant to go on."""
    reason = loop_end.reason
    if end.purpose == "resume" and (at := last_answer(loop_end.transcript.messages)) is not None:
        # This run made no request, so its answer is the one from before it.
        end = replace(end, message=loop_end.transcript[at])
    if end.status != "completed" or reason in (end.reason, "stop", "tool-called"):
        return end
    status: Status = "cancelled" if reason in _CANCELLATIONS else "incomplete"
    return replace(
        end, status=status, reason=reason, message=replace(end.message, status=status, reason=reason)
    )
