from rxllm.protocol.events import Event, LoopEnd, StepEnd, StepStart
from rxllm.protocol.run_state import RunState
from rxllm.protocol.transcript import Transcript
from rxllm.runtime.naming import in_specs
from rxllm.runtime.sink import ResultSink
from rxllm.runtime.stream import Operator, operator


@in_specs("sink", "compacted")
def transcript(*, compacted: bool = False) -> Operator[Event, Transcript]:
    """Gives the whole conversation, input included. It is valid to send again, however the stream ended.

    Args:
        compacted: Gives the conversation as the model last saw it instead, which is the one to go on from.

    Example:
        ```python
        from rxllm import sinks, sources

        transcript = await sources.chat(sources.fake("At noon."), "Tide?").pipe(sinks.transcript())
        assert [message.text for message in transcript] == ["Tide?", "At noon."]
        ```
    """
    return operator(lambda: _Transcribing(compacted))


class _Transcribing(ResultSink[Transcript]):
    def __init__(self, compacted: bool) -> None:
        self._compacted = compacted
        self._run = RunState()
        self._last_seen: RunState | None = None  # the latest answer alone, with the input that it was given

    def saw(self, event: Event) -> None:
        self._run.feed(event)
        if self._compacted and type(event) is StepStart and event.purpose != "compaction" and event.input:
            self._last_seen = RunState()
        if self._last_seen and type(event) is not LoopEnd:
            self._last_seen.feed(event)

    def conclude(self, end: StepEnd) -> Transcript:
        return self._last_seen.compacted if self._last_seen else self._run.transcript
