from rxllm.operators.cutting import Cut, Cutting, UntilCut
from rxllm.protocol.errors import ErrorInfo
from rxllm.protocol.events import ContentStart, Event, StepEnd
from rxllm.runtime.naming import in_specs
from rxllm.runtime.stream import Operator, operator
from rxllm.text.cycles import CycleFinder


@in_specs("operator")
def stop_repetition() -> Operator[Event, Event]:
    """Fails the step, and closes the request, when its text, reasoning or arguments have fallen into a cycle.

    The error is a retryable `invalid-response` with the code "repetition", so `ops.retry()` after this
    operator asks again. The message keeps what came before the failure.

    Example:
        ```python
        from rxllm import operators as ops, sinks, sources

        answer = sources.chat(sources.fake("And so on. " * 1000, "At noon."), "When?")
        message = await answer.pipe(ops.stop_repetition(), ops.retry(delay=0), sinks.final_message())
        assert message.text == "At noon."
        ```
    """
    return operator(_StoppingRepetition)


class _StoppingRepetition(Cutting):
    def __init__(self) -> None:
        super().__init__(Cut("stop_repetition"))
        self._finders: dict[str, CycleFinder] = {}  # a cycle may span the parts of one kind

    def watch(self, start: ContentStart) -> UntilCut:
        finder = CycleFinder()
        if start.content_type != "tool-call":  # to call a tool many times alike is not a cycle
            finder = self._finders.setdefault(start.content_type, finder)
        return _Watched(self, start, finder)

    def finish_parts(self, end: StepEnd) -> StepEnd:
        self._finders.clear()
        return super().finish_parts(end)


class _Watched(UntilCut):
    def __init__(self, stage: Cutting, start: ContentStart, finder: CycleFinder) -> None:
        super().__init__(stage, start)
        self._finder, self._kind = finder, start.content_type.replace("-", " ")

    def feed(self, delta: str) -> None:
        if self.stage.cut.is_made:
            return
        end = self._finder.feed(delta)
        self.show(delta[:end])
        if end is not None:
            why = f"The model's {self._kind} fell into a cycle, of length {self._finder.period}."
            error = ErrorInfo("invalid-response", why, retryable=True, code="repetition")
            self.stage.cut.make("failed", "repetition", error)
