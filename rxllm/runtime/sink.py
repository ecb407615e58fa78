"""The bases of sinks."""

from typing import Any

from rxllm.protocol.errors import ErrorInfo, MisuseError, StreamError
from rxllm.protocol.events import Event, Nested, StepEnd
from rxllm.protocol.messages import Message
from rxllm.protocol.step_tracker import StepTracker
from rxllm.runtime.flow import Downstream, Flow, Notice
from rxllm.runtime.notebook import keeping_transcript
from rxllm.runtime.stage import In, Out, Stage

_NO_END = ErrorInfo(
    "truncated-stream", "No step.end reached the sink: an operator cut or filtered the stream."
)


class Sink(Stage[In, Out]):
    """Emits one value when its source completes. Of what downstream says, only the meters pass."""

    def value(self) -> Out:
        raise NotImplementedError

    def start(self) -> None:
        self.connect(self.branch(Downstream(meters=self.flow.downstream.meters, notify=self.notified)))

    def notified(self, news: Notice) -> None:
        pass

    def on_completed(self) -> None:
        self.guarded(lambda: self.emit(self.value()))
        self.complete()


class ResultSink(Sink[Event, Out]):
    """A sink whose value `conclude` makes from how the stream ended. Override `saw` to get its events."""

    def conclude(self, end: StepEnd) -> Out:
        raise NotImplementedError

    def saw(self, event: Event) -> None:
        pass

    def start(self) -> None:
        watches = type(self).saw is not ResultSink.saw
        self._tracker = StepTracker(keeping_transcript(self.flow, self.saw if watches else None))
        self.on_next = self._tracker.feed  # type: ignore[method-assign]
        if not watches:
            self._offer_shortcut(self._tracker.events.append)
        super().start()

    def value(self) -> Out:
        first: Any = next(iter(self._tracker.events), None)
        if not isinstance(first, Event | None):
            hint = "After compare, use sinks.results()." if isinstance(first, Nested) else ""
            hint = "Pipe them through pipelines.decode(wire)." if isinstance(first, bytes) else hint
            raise MisuseError(f"This sink reads events, not {type(first).__name__}. {hint}".strip())
        return self.conclude(outcome_of(self._tracker, self.flow))


def outcome_of(tracker: StepTracker, flow: Flow) -> StepEnd:
    """How a stream that has completed ended. An unfinished one was stopped, or else cut short."""
    return tracker.finish(flow.stop.reason, flow.stop.error) if flow.stop else tracker.finish(error=_NO_END)


def message_of(end: StepEnd) -> Message:
    if end.error:
        raise StreamError(end.error, end.message)
    return end.message
