from rxllm.protocol.draft import Draft
from rxllm.protocol.errors import ErrorInfo, MisuseError, StreamError
from rxllm.protocol.events import Event, Labelled, StepEnd, StepStart, is_outcome
from rxllm.protocol.messages import Message
from rxllm.runtime.stage import Out, Stage

_NO_END = ErrorInfo(
    "truncated-stream", "No step.end reached the sink: an operator cut or filtered the stream."
)
_HINTS = {
    bytes: " Pipe them through pipelines.decode(wire).",
    Labelled: " After compare, use sinks.results().",
}


class ResultSink(Stage[Event, Out]):
    """The base of sinks: it emits one value, which `conclude` makes from the last step's end."""

    def __init__(self) -> None:
        self._open_step: list[Event] = []
        self._end: StepEnd | None = None

    def start(self) -> None:
        if type(self).on_next is ResultSink.on_next:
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
