from rxllm.operators.misuse import several_streams_error
from rxllm.protocol.errors import ErrorInfo, MisuseError, StreamError
from rxllm.protocol.events import Event, Labelled, StepEnd, StepStart, TextDelta
from rxllm.protocol.step_tracker import StepTracker
from rxllm.runtime.naming import in_specs
from rxllm.runtime.sink import message_of, outcome_of
from rxllm.runtime.stage import Stage
from rxllm.runtime.stream import Operator, operator

_WITHDRAWN = ErrorInfo("invalid-response", "The answer was withdrawn after some of its text had been given.")


@in_specs("operator")
def text() -> Operator[Event, str]:
    """Emits the answer's deltas as strings. Reasoning, summaries and the text of sub-agents are left out.

    Raises `StreamError` if the stream ends in a failure, or if a retry withdraws text that was already given.

    Example:
        ```python
        from rxllm import operators as ops, sources

        async for piece in sources.chat(sources.fake("At noon."), "When?").pipe(ops.text()):
            print(piece, end="")
        ```
    """
    return operator(_Texts)


class _Texts(Stage[Event, str]):
    def __init__(self) -> None:
        self._tracker = StepTracker()
        self._is_answer = True
        self._gave_text = False  # in the latest step

    def on_next(self, event: Event) -> None:
        if type(event) is TextDelta:
            self._tracker.events.append(event)
            if self._is_answer and event.delta:
                self._gave_text = True
                self.emit(event.delta)
            return
        if isinstance(event, Labelled):
            raise several_streams_error("ops.text()")
        if not isinstance(event, Event):
            raise MisuseError(f"ops.text() reads events, not {type(event).__name__}.")
        self._tracker.feed(event)
        if type(event) is StepStart:
            self._is_answer, self._gave_text = event.purpose == "answer", False
        elif type(event) is StepEnd and event.retrying and self._gave_text:
            self.fail(StreamError(event.error or _WITHDRAWN, event.message))

    def on_completed(self) -> None:
        self.guarded(lambda: message_of(outcome_of(self._tracker, self.flow)))
        self.complete()
