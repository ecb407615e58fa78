"""The base of every operator that ends a stream early.

Disposing would lose the partial message and the results of tools that have run, so it asks the source to
stop and passes on what the source then says. A source that is not ours (a list of events, a subject, a
shared stream) does not hear the request. For such a source the step is closed here.
"""

from msgspec.structs import replace
from reactivex import Observable

from rxllm.protocol.draft import Draft
from rxllm.protocol.events import ContentEnd, ContentStart, Event, LoopEnd, StepEnd, StepStart
from rxllm.protocol.parts import TEXT_PARTS
from rxllm.runtime.flow import Stop
from rxllm.runtime.stage import Stage
from rxllm.runtime.stream import Stream


class Stopping(Stage[Event, Event]):
    """Subclasses call `stop`, and override `step_started`, `step_ended` or `saw`."""

    watches_events = False  # set it to have `saw` called

    def start(self) -> None:
        self.upstream = self.branch()
        self._kept: list[Event] | None = None  # the open step, if it would fall to us to close it
        self._last: StepStart | StepEnd | None = None
        self._unanswered = 0
        self._asked = False
        self._plain = False  # in a step whose other events need no look
        self._busy = False  # at a point where no ending may be put in
        self.begin()

    def begin(self) -> None:
        """Override to ask for a stop beforehand, or to listen for a signal."""
        self.connect(self.upstream)

    def step_started(self, start: StepStart) -> None:
        pass

    def step_ended(self, end: StepEnd) -> StepEnd:
        return end

    def saw(self, event: Event) -> None:
        """Called after each event has been passed on."""

    def stop(self, stop: Stop) -> None:
        """From any thread."""
        if not self.closed:
            self._asked, self._plain = True, False
            self.upstream.request_stop(stop)
            self._look_again()

    def on_next(self, event: Event) -> None:
        if self._plain and type(event) is not StepEnd:
            self.emit(event)
            return
        if type(event) is StepStart:
            if self._asked and self._at_rest() and not self.upstream.looping:
                self.complete()
                return
            self._last, self._kept = event, None if self._source_listens() else []
            self.step_started(event)
        elif type(event) is StepEnd:
            self._last, self._kept, self._plain = event, None, False
            self._unanswered = len(event.message.tool_calls)
            event = self.step_ended(event)
        elif type(event) is ContentEnd and event.content.type == "tool-result":
            self._unanswered -= 1
        elif type(event) is LoopEnd:
            self.upstream.looping = False
        if self._kept is not None:
            self._kept.append(event)
        self._busy = True
        self.emit(event)
        if self.watches_events:
            self.saw(event)
        elif type(event) is StepStart:
            self._plain = self._kept is None and not self._asked
        # A whole part's two events come back to back, and a step cannot be closed between them.
        self._busy = type(event) is ContentStart and event.content_type not in (*TEXT_PARTS, "tool-call")
        if self._asked:
            self._close_if_unheard()
            if self._at_rest():  # our source is about to leave, and what follows it may never speak
                self._look_again()

    def _at_rest(self) -> bool:
        return isinstance(self._last, StepEnd) and not self._last.retrying

    def _source_listens(self) -> bool:
        return self.upstream.claims > 0 or self.upstream.looping

    def _look_again(self) -> None:
        self.flow.soon(lambda: self.guarded(self._close_if_unheard))

    def _close_if_unheard(self) -> None:
        stop, in_step = self.upstream.stop, isinstance(self._last, StepStart)
        if stop is None or self._busy or self._source_listens():
            return
        if self._at_rest():
            results_may_come = self._unanswered and (stop.gentle or self.upstream.claimed)
            if not results_may_come:
                self.complete()
        # With nothing kept, our own source has finished the step, and the rest is on its way here.
        elif not stop.gentle and (self._kept is not None if in_step else not self.upstream.claimed):
            self._busy = True
            if not in_step:
                self.emit(StepStart())
            ends, step_end = Draft(self._kept or []).ending(stop.reason, stop.error)
            for end in ends:
                self.emit(end)
            self.emit(self.step_ended(replace(step_end, sent=in_step)))
            self.complete()


def stoppable(source: Observable[Event]) -> Stream[Event]:
    """The same source, now sure to act on a stop whether or not it is one of ours."""
    return Stream(_Relaying, source)


class _Relaying(Stopping):
    passes_deltas = True

    def start(self) -> None:
        self.claim_stop(self._relay)
        super().start()
        self._relay()

    def _relay(self) -> None:
        if stop := self.flow.stop:
            self.stop(stop)
