from rxllm.operators.cutting import Cut, Cutting, UntilCut
from rxllm.protocol.events import ContentStart, Event
from rxllm.runtime.naming import in_specs
from rxllm.runtime.stream import Operator, operator
from rxllm.text.patterns import Pattern, Patterns, as_literal, compile_patterns
from rxllm.text.redaction import STOP_SEQUENCE
from rxllm.text.scanner import Scanner, Stretch


@in_specs("operator", "patterns")
def stop_at(*patterns: Patterns) -> Operator[Event, Event]:
    """Cuts the answer's text before the first match, and closes the request.

    The step ends as `completed`, with the reason "stop". Reasoning and tool calls are not searched.

    Args:
        *patterns: Literal strings, compiled expressions, or lists of them.

    Example:
        ```python
        from rxllm import operators as ops, sinks, sources

        answer = sources.chat(sources.fake("Action: search. Observation: made up"), "Go.")
        message = await answer.pipe(ops.stop_at(" Observation:"), sinks.final_message())
        assert message.text == "Action: search."
        ```
    """
    compiled = compile_patterns(patterns, as_literal)
    return operator(lambda: _StoppingAt(compiled))


class _StoppingAt(Cutting):
    def __init__(self, patterns: list[Pattern]) -> None:
        super().__init__(Cut("stop_at"))
        self._patterns = patterns

    def watch(self, start: ContentStart) -> UntilCut:
        if start.content_type == "text" and self.step.purpose == "answer":
            return _Searched(self, start, Scanner(self._patterns))
        return UntilCut(self, start)


class _Searched(UntilCut):
    def __init__(self, stage: Cutting, start: ContentStart, scanner: Scanner) -> None:
        super().__init__(stage, start)
        self._scanner: Scanner | None = scanner

    def feed(self, delta: str) -> None:
        if self._scanner and not self.stage.cut.is_made:
            self._show_until_match(self._scanner.feed(delta))

    def release(self) -> None:
        if self._scanner:
            self._show_until_match(self._scanner.feed("", last=True))

    def _show_until_match(self, stretches: list[Stretch]) -> None:
        for kind, text in stretches:
            if kind != "plain":
                self._scanner = None
                self.stage.cut.make("completed", "stop", detail=STOP_SEQUENCE)
                return
            self.show(text)
