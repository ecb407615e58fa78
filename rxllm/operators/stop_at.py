from collections import deque
from weakref import WeakKeyDictionary

from rxllm.operators.cutting import Cut, Cutting, UntilCut
from rxllm.operators.rewriting import NotOfAPart
from rxllm.protocol.events import ContentStart, Event, StepEnd
from rxllm.runtime.flow import Flow, Subscription
from rxllm.runtime.naming import in_specs
from rxllm.runtime.stream import Operator, operator
from rxllm.text.patterns import Pattern, Patterns, as_literal, compile_patterns
from rxllm.text.redaction import STOP_SEQUENCE
from rxllm.text.scanner import Scanner, Stretch

_STOPS_KEPT = 256
_stops: WeakKeyDictionary[Subscription, deque[tuple[str, str]]] = WeakKeyDictionary()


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


def recent_stops(flow: Flow) -> deque[tuple[str, str]]:
    """The answers that `stop_at` has cut in this subscription, each with the match that it stopped at.

    `redact` needs the match to tell whether the cut fell inside a secret. No event carries it, because the
    match may be just what the program wants kept out.
    """
    return _stops.setdefault(flow.subscription, deque(maxlen=_STOPS_KEPT))


class _StoppingAt(Cutting):
    def __init__(self, patterns: list[Pattern]) -> None:
        super().__init__(Cut("stop_at"))
        self._patterns = patterns
        self.match = ""

    def watch(self, start: ContentStart) -> UntilCut:
        if start.content_type == "text" and self.step.purpose == "answer":
            return _Searched(self, start, Scanner(self._patterns))
        return UntilCut(self, start)

    def rewrite(self, event: NotOfAPart) -> Event | None:
        if self.match and type(event) is StepEnd:
            recent_stops(self.flow).append((event.message.text, self.match))
        return super().rewrite(event)


class _Searched(UntilCut):
    stage: _StoppingAt

    def __init__(self, stage: _StoppingAt, start: ContentStart, scanner: Scanner) -> None:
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
                self._scanner, self.stage.match = None, text
                self.stage.cut.make("completed", "stop", detail=STOP_SEQUENCE)
                return
            self.show(text)
