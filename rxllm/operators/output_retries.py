"""The `output_retries=` option: asks again, with the reason, when an answer cannot fit `output=`."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from rxllm.operators.failing import as_failed
from rxllm.protocol.errors import ErrorInfo
from rxllm.protocol.events import ContentStart, Event, StepEnd, StepStart, TextDelta
from rxllm.protocol.messages import Message
from rxllm.protocol.transcript import Transcript
from rxllm.runtime.flow import Stop
from rxllm.runtime.stage import Stage
from rxllm.runtime.stream import Stream
from rxllm.tools.misfit import MisfitWatch
from rxllm.tools.output import OutputError, output_schema, read_output

# Makes one attempt. The flag says whether another will follow if the answer does not fit.
Ask = Callable[[Transcript, bool], Stream[Event]]


def retrying_output(ask: Ask, input: Transcript, output: Any, retries: int) -> Stream[Event]:
    """Asks up to `retries` more times. The last attempt is not checked here: the sink reports a misfit."""
    return Stream(lambda: _Checking(ask, input, output, retries)) if retries else ask(input, False)


class _Checking(Stage[Event, Event]):
    """Checks one attempt, and hands over to the next if it does not fit."""

    def __init__(self, ask: Ask, input: Transcript, output: Any, retries: int) -> None:
        self._ask, self._input, self._output, self._retries = ask, input, output, retries
        self._watch: MisfitWatch | None = None
        self._misfit: ErrorInfo | None = None
        self._next_input: Transcript | None = None
        self._handed_over = False

    def start(self) -> None:
        self._attempt = self.branch()
        self.on_close(self._ask(self._input, True).attach(self, self._attempt).dispose)

    def on_next(self, event: Event) -> None:
        if self._handed_over:
            return self.emit(event)
        if type(event) is StepStart:
            self._watch = MisfitWatch(output_schema(self._output)[1])
        elif type(event) is ContentStart and event.content_type == "tool-call":
            self._watch = None  # the text was no final answer, and the call may be running
        elif type(event) is StepEnd:
            event = self._judged(event)
        self.emit(event)
        if type(event) is TextDelta and self._watch and (problem := self._watch.feed(event.delta)):
            self._watch, self._misfit = None, _error(f"The answer does not fit the schema:\n{problem}")
            self._attempt.request_stop(Stop(error=self._misfit))
        return None

    def on_completed(self) -> None:
        if self._handed_over or self._next_input is None:
            return self.complete()
        self._handed_over = True
        self._attempt.detach()
        following = retrying_output(self._ask, self._next_input, self._output, self._retries - 1)
        return self.on_close(following.attach(self, self.flow).dispose)

    def _judged(self, end: StepEnd) -> StepEnd:
        message, misfit = end.message, self._misfit
        is_answer = end.status == "completed" and end.reason != "pause_turn" and not message.refusal
        if is_answer and not message.tool_calls and not misfit:
            try:
                read_output(message, self._output)
            except OutputError as error:
                misfit = _error(error.args[0])
        if misfit is None or self.flow.stop:
            return end
        correction = (
            f"{misfit.message}\n\nAnswer again from the beginning, with only JSON that fits the schema."
        )
        self._next_input = self._input + Message.assistant(message.text or "(no answer)") + correction
        return replace(as_failed(end, misfit), retrying=True)


def _error(why: str) -> ErrorInfo:
    return ErrorInfo("invalid-response", why)
