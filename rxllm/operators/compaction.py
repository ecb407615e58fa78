from collections.abc import Callable
from typing import Any

from msgspec.structs import replace
from reactivex import Observable

from rxllm.catalog.pricing import context_window_of
from rxllm.operators.cancel import Signalled
from rxllm.operators.misuse import require_count, require_sync
from rxllm.protocol.errors import MisuseError
from rxllm.protocol.events import Event, StepEnd, StepStart
from rxllm.protocol.tokens import billed_usage
from rxllm.runtime.flow import Stop
from rxllm.runtime.naming import in_specs
from rxllm.runtime.prices import load_prices_ahead
from rxllm.runtime.stream import Operator, operator

When = Callable[[Event], bool] | Observable[Any] | None

_REASON = "compaction"


@in_specs("operator", "context_window", "reserve")
def take_until_compaction(
    *, context_window: int | None = None, reserve: int | None = None, when: When = None
) -> Operator[Event, Event]:
    """Ends the stream at the first step that fills the usable window or overflows it.

    That step's end has `needs_compaction` set, and its tool results still arrive. You then shorten the
    conversation and go on. To have that done for you, use `pipelines.loop(compact=True)`.

    Args:
        context_window: The model's window, in tokens. By default, it is looked up.
        reserve: The tokens to keep free for an answer. By default 16,384, or a quarter of a small window.
        when: A further reason to end: a predicate on events, or an observable that emits. Only this can cut
            an answer short.

    Example:
        ```python
        from rxllm import operators as ops, sinks, sources

        answer = sources.chat(sources.fake("Noted."), "A long report. " * 100)
        end = await answer.pipe(ops.take_until_compaction(context_window=200), sinks.result())
        assert end.needs_compaction
        ```
    """
    check_window(context_window, reserve)
    require_sync(when=when)
    return operator(lambda: _UntilCompaction(context_window, reserve, when))


def check_window(context_window: int | None, reserve: int | None) -> None:
    """Refuses sizes that leave no room for a conversation."""
    if reserve is not None:
        require_count("reserve", reserve, least=0)
    if context_window is not None and context_window <= (reserve or 0):
        raise MisuseError(
            f"A context_window of {context_window} leaves no room beside a reserve of {reserve or 0}."
        )


def usable_window(context_window: int, reserve: int | None) -> int:
    """The window less room for the answer: by default 16,384 tokens, or a quarter of a small window."""
    return context_window - (min(16_384, context_window // 4) if reserve is None else reserve)


class _UntilCompaction(Signalled):
    def __init__(self, context_window: int | None, reserve: int | None, when: When) -> None:
        super().__init__(when if isinstance(when, Observable) else None, Stop(_REASON))
        self._window, self._reserve = context_window, reserve
        self._predicate = None if isinstance(when, Observable) else when
        self.watches_events = self._predicate is not None
        self.passes_deltas = not self.watches_events
        self._start = StepStart()

    def step_started(self, start: StepStart) -> None:
        self._start = start
        if not (self._window or start.context_window):
            load_prices_ahead(self)

    def saw(self, event: Event) -> None:
        if type(event) is StepEnd or self.upstream.stop:  # `step_ended` asks the predicate about a step.end
            return
        if self._predicate and self._predicate(event):
            self.stop(Stop(_REASON))

    def step_ended(self, end: StepEnd) -> StepEnd:
        stop = self.upstream.stop
        asked = stop.reason == _REASON if stop else bool(self._predicate and self._predicate(end))
        if end.retrying or not (asked or self._is_full(end)):
            return end
        self.stop(Stop(_REASON, gentle=True))
        return replace(end, needs_compaction=True)

    def _is_full(self, end: StepEnd) -> bool:
        if end.error and end.error.kind == "context-overflow":
            return True
        usage = billed_usage(self._start, end) if end.purpose == "answer" else None
        window = usage and (self._window or context_window_of(self._start, end.message.response_model))
        if not usage or not window:
            return False
        return (usage.context_tokens or usage.total_tokens) >= usable_window(window, self._reserve)
