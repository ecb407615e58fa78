from rxllm.protocol.errors import ProtocolError
from rxllm.protocol.events import Event
from rxllm.protocol.grammar import GrammarCheck
from rxllm.runtime.naming import in_specs
from rxllm.runtime.stage import Stage
from rxllm.runtime.stream import Operator, operator


@in_specs("operator")
def check_protocol() -> Operator[Event, Event]:
    """Fails with `ProtocolError`, naming the rule and the event, on a stream that breaks the grammar.

    Use it to test a source or an operator of your own. A valid stream passes unchanged.

    Example:
        ```python
        from reactivex import operators as rx

        from rxllm import ProtocolError, operators as ops, sources

        without_start = sources.chat(sources.fake("At noon."), "When?").pipe(rx.skip(1))
        try:
            await without_start.pipe(ops.check_protocol())
        except ProtocolError as error:
            print(error)
        ```
    """
    return operator(_Checking)


class _Checking(Stage[Event, Event]):
    def __init__(self) -> None:
        self._grammar = GrammarCheck()

    def on_next(self, event: Event) -> None:
        try:
            self._grammar.feed(event)
        except ProtocolError as error:
            self.fail(error)
        else:
            self.emit(event)

    def on_completed(self) -> None:
        self.guarded(self._grammar.flush)
        self.complete()
