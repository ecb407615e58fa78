"""Sinks that give how a stream ended."""

from collections import defaultdict

from reactivex import Observable

from rxllm.operators.event_target import TextEventTarget
from rxllm.operators.listeners import with_event_target
from rxllm.parsing.draft import Draft
from rxllm.protocol.errors import ErrorInfo, MisuseError, StreamError
from rxllm.protocol.events import Event, Labelled, StepEnd, StepStart, is_outcome
from rxllm.protocol.messages import Message
from rxllm.runtime.stage import Out, Stage
from rxllm.runtime.stream import Operator, Stream, operator

_NO_END = ErrorInfo(
    "truncated-stream", "No step.end reached the sink: an operator cut or filtered the stream."
)
_HINTS = {
    bytes: " Pipe them through pipelines.decode(wire).",
    Labelled: " After compare, use sinks.results().",
}


def result() -> Operator[Event, StepEnd]:
    """The last `step.end`, failed or not. A stream that was cut short gives a `truncated-stream` failure."""
    return operator(_Result)


def final_message() -> Operator[Event, Message]:
    """The last step's message. Raises `StreamError`, with `.kind` and `.partial`, if that step failed."""
    return operator(_FinalMessage)


def results() -> Operator[Labelled, dict[str, StepEnd]]:
    """For `sources.compare`: each stream's `result`, by label."""
    return operator(_Results)


def dispatch(target: TextEventTarget) -> Operator[Event, Message]:
    """Drains the stream into the target's listeners, and then acts as `final_message`."""

    def apply(source: Observable[Event]) -> Stream[Message]:
        return final_message()(with_event_target(target)(source))

    return apply


class Concluding(Stage[Event, Out]):
    """The base of sinks: it emits one value, which `conclude` makes from the last step's end."""

    def __init__(self) -> None:
        self._open_step: list[Event] = []
        self._end: StepEnd | None = None

    def start(self) -> None:
        if type(self).on_next is Concluding.on_next:
            self.on_delta = self._open_step.append
        self.connect()

    def conclude(self, end: StepEnd) -> Out:
        raise NotImplementedError

    def on_next(self, event: Event) -> None:
        if type(event) is StepEnd:
            if is_outcome(event) or not self._end:
                self._end = event
            self._open_step.clear()
        else:
            self._open_step.append(event)

    def on_completed(self) -> None:
        self.guarded(lambda: self.emit(self.conclude(self.last_end())))
        self.complete()

    def last_end(self) -> StepEnd:
        if self._open_step and not isinstance(first := self._open_step[0], Event):
            raise MisuseError(
                f"This sink reads events, not {type(first).__name__}.{_HINTS.get(type(first), '')}"
            )
        return self._closed_end() or Draft(self._open_step).ending(error=_NO_END)[1]

    def _closed_end(self) -> StepEnd | None:
        """The end that was seen, unless another step has begun since."""
        return None if any(type(event) is StepStart for event in self._open_step) else self._end


def message_of(end: StepEnd) -> Message:
    if end.error:
        raise StreamError(end.error, end.message)
    return end.message


class _Result(Concluding[StepEnd]):
    def conclude(self, end: StepEnd) -> StepEnd:
        return end


class _Results(Stage[Labelled, dict[str, StepEnd]]):
    def __init__(self) -> None:
        self._lanes: defaultdict[str, _Result] = defaultdict(_Result)

    def on_next(self, item: Labelled) -> None:
        self._lanes[item.label].on_next(item.event)

    def on_completed(self) -> None:
        self.guarded(lambda: self.emit({label: lane.last_end() for label, lane in self._lanes.items()}))
        self.complete()


class _FinalMessage(Concluding[Message]):
    def conclude(self, end: StepEnd) -> Message:
        return message_of(end)
