from typing import Any, Literal

from msgspec.structs import replace
from reactivex import Observable

from rxllm.operators.cutting import Cut, Cutting, UntilCut
from rxllm.operators.judging import Check, Judging, JudgingInput, JudgingPieces, JudgingWholes
from rxllm.operators.rewriting import Edit, NotOfAPart, Shown
from rxllm.operators.smoothing import smooth
from rxllm.protocol.errors import MisuseError, unknown_name
from rxllm.protocol.events import ContentStart, Event, LoopEnd, Raw, StepStart, ToolEnd, ToolEvent
from rxllm.protocol.limits import check_seconds
from rxllm.protocol.parts import Part, Text, ToolResult
from rxllm.protocol.run_state import RunState
from rxllm.runtime.flow import Flow
from rxllm.runtime.naming import named
from rxllm.runtime.stream import Deferred, Operator, Stream

_JUDGES: dict[str, type[Judging]] = {
    "word": JudgingPieces,
    "sentence": JudgingPieces,
    "whole": JudgingWholes,
    "input": JudgingInput,
}
_WITHHELD = "The result was withheld, because a check blocked the run."


@named
def guard(
    check: Check, by: Literal["word", "sentence", "whole", "input"] = "sentence", *, timeout: float = 30
) -> Operator[Event, Event]:
    """Lets through only the output that `check` has passed.

    Checks run side by side while the stream goes on, and their text is released in order. At the first that
    does not pass, the request is closed, and the step ends as `incomplete` with the reason "content-filter".

    Args:
        check: An `async def` that takes text, and returns whether it may be shown. If it raises, it blocks.
        by: What is judged. `"sentence"` or `"word"`: each piece of text, reasoning or refusal, and each
            call's arguments. `"whole"`: the same, uncut, once the step has ended. `"input"`: what the user
            last said, while the request runs and its output waits.
        timeout: The seconds after which a check that has not answered blocks.

    Example:
        ```python
        from rxllm import operators as ops, sinks, sources

        async def is_polite(text: str) -> bool:
            return "fool" not in text

        answer = sources.chat(sources.fake("At noon. Any fool knows that."), "When?")
        end = await answer.pipe(ops.guard(is_polite), sinks.result())
        assert (end.message.text, end.reason) == ("At noon. ", "content-filter")
        ```
    """
    if not callable(check):
        raise MisuseError(f"guard takes a function of text, not {type(check).__name__}.")
    if by not in _JUDGES:
        raise unknown_name("value of `by`", by, _JUDGES)
    check_seconds(timeout=timeout)

    def build(source: Observable[Event]) -> Stream[Event]:
        cut = Cut("guard")
        source = Stream(lambda: cut.stopper, source)
        if by == "word" or by == "sentence":
            source = smooth(by)(source)
        return Stream(lambda: _Blocking(cut), Stream(lambda: _JUDGES[by](check, timeout, cut), source))

    return lambda source: Deferred(lambda _: build(source))


class _Blocking(Cutting):
    """Drops what comes after a block, in the streams of sub-agents too."""

    def __init__(self, cut: Cut) -> None:
        super().__init__(cut)
        self._run = RunState()  # of what was let through
        self._sub_agents: set[str | None] = set()

    def open(self, receiver: Any, flow: Flow) -> None:
        self._emit_downstream = receiver.on_next
        super().open(receiver, flow)

    def start(self) -> None:
        self.emit = self._record
        self.connect()  # `guard` has put the stopper further upstream, in front of the checks

    def _record(self, event: Event) -> None:
        self._run.feed(event)
        self._emit_downstream(event)

    def watch(self, start: ContentStart) -> UntilCut:
        return _Passed(self, start)

    def pass_nested(self, item: ToolEvent) -> None:
        self._sub_agents.add(item.call_id)
        self.lane(item).on_next(item.event)

    def edit(self, start: ContentStart) -> Edit:
        edit = super().edit(start)
        if self.cut.is_made and start.call_id in self._sub_agents and type(edit) is Shown:
            return _Withheld(edit)
        return edit

    def rewrite(self, event: NotOfAPart) -> Event | None:
        if type(event) is Raw:  # it holds text that has not been judged
            return None
        if not self.cut.is_made:
            return super().rewrite(event)
        # The source may have run ahead of the block, so its transcripts may hold what was never judged.
        if type(event) is StepStart:
            event = replace(event, input=self._run.compacted or event.input)
        elif type(event) is ToolEnd and event.call_id in self._sub_agents:
            event = replace(event, error=_WITHHELD)  # a sub-agent's error quotes what it had written
        elif type(event) is LoopEnd:
            whole, compacted = self._run.transcript, self._run.compacted
            event = replace(
                event, reason=self.cut.reason, detail=None, transcript=whole, compacted=compacted, pending=()
            )
        return super().rewrite(event)


class _Passed(UntilCut):
    """A part without its log probabilities, whose alternatives are text that was never judged."""

    def close(self, part: Part) -> None:
        super().close(replace(part, logprobs=()) if isinstance(part, Text) else part)


class _Withheld(Edit):
    """Replaces a sub-agent's result after a block, since the result repeats the sub-agent's text."""

    def __init__(self, shown: Shown) -> None:
        self._shown = shown

    def end(self, part: Part) -> None:
        assert isinstance(part, ToolResult)
        self._shown.close(ToolResult(part.call_id, _WITHHELD, part.name, is_error=True))
