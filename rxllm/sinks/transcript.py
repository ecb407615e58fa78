from rxllm.protocol.events import ContentEnd, Event, LoopEnd, StepEnd, StepStart
from rxllm.protocol.parts import ToolResult
from rxllm.protocol.transcript import Transcript
from rxllm.protocol.turns import turn_of
from rxllm.runtime.sink import ResultSink
from rxllm.runtime.stream import Operator, operator


def transcript(*, compacted: bool = False) -> Operator[Event, Transcript]:
    """The whole conversation, input included, valid to send again however the stream ended.

    With `compacted`, it is the conversation as the model last saw it, which is the one to go on from.
    """
    return operator(lambda: _Transcribing(compacted))


class _Transcribing(ResultSink[Transcript]):
    def __init__(self, compacted: bool) -> None:
        super().__init__()
        self._compacted = compacted
        self._before: Transcript | None = None
        self._step: StepEnd | None = None
        self._results: list[ToolResult] = []
        self._in_step = False

    def on_next(self, event: Event) -> None:
        super().on_next(event)
        if type(event) is StepStart:
            self._close_turn()
            self._in_step = event.purpose == "answer"
            if self._in_step and (self._before is None or (self._compacted and event.input)):
                self._before = event.input or Transcript()
        elif type(event) is StepEnd:
            self._step, self._in_step = event, False
        elif type(event) is ContentEnd and type(event.content) is ToolResult:
            self._results.append(event.content)
        elif type(event) is LoopEnd and event.transcript and not (self._compacted and self._before):
            self._before, self._step = event.transcript, None

    def conclude(self, end: StepEnd) -> Transcript:
        if self._in_step:  # a stock operator cut it short
            self._step = end
        self._close_turn()
        return self._before or Transcript()

    def _close_turn(self) -> None:
        if self._step and (turn := turn_of(self._step, self._results)):
            self._before = (self._before or Transcript()) + turn
        self._step, self._results = None, []
