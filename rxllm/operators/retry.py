"""`retry` and `fallback`: a failed step ends with `retrying` set, and another begins."""

from collections.abc import Callable
from functools import partial
from random import uniform

from msgspec.structs import replace
from reactivex import Observable

from rxllm.operators.misuse import require_streams
from rxllm.operators.stopping import stoppable
from rxllm.parsing.machine import ignore
from rxllm.protocol.draft import Draft
from rxllm.protocol.errors import ErrorInfo, MisuseError
from rxllm.protocol.events import Event, StepEnd, StepStart
from rxllm.protocol.limits import check_seconds
from rxllm.runtime.flow import Cancel
from rxllm.runtime.stage import Stage, subscribe
from rxllm.runtime.stream import Operator, Stream, operator

When = Callable[[ErrorInfo], bool] | None


def retry(
    max_retries: int = 2, *, delay: float = 0.5, max_delay: float = 60, when: When = None
) -> Operator[Event, Event]:
    """Repeats a step that failed for a passing reason, even in mid-stream.

    Waits start at `delay` and double, with jitter; the provider's `retry_after` replaces them. None is
    longer than `max_delay`. `when` narrows the errors that are retried.
    """
    if max_retries < 0:
        raise MisuseError(f"max_retries cannot be {max_retries}.")
    check_seconds(delay=delay, max_delay=max_delay, may_be_zero=True)
    return operator(lambda: _Retry(max_retries, delay, max_delay, when))


def retry_before_output(source: Observable[Event], max_retries: int) -> Stream[Event]:
    """What `sources.chat` does by itself."""
    return Stream(lambda: _RetryBeforeOutput(max_retries, 0.5, 60, None), source)


def fallback(*sources: Observable[Event], when: When = None) -> Operator[Event, Event]:
    """Moves to the next of `sources` when a step fails, for any reason or for those that `when` accepts.

    In a loop's `each_step`, a `sources.chat` given here is sent that step's messages and tools.
    """
    require_streams("fallback", sources)
    return operator(lambda: _Fallback(sources, when))


class _Repeating(Stage[Event, Event]):
    name: str
    passes_deltas = True
    source_is_ours = False  # so it is sure to act on a stop

    def replaces_default_retries(self) -> bool:
        return False

    def next_attempt(self, end: StepEnd, error: ErrorInfo) -> tuple[Observable[Event], float] | None:
        """The source to try next and the seconds to wait, or `None` to let the failure stand."""
        raise NotImplementedError

    def start(self) -> None:
        self.repeats = 0
        self._next: tuple[Observable[Event], float] | None = None
        self._start = StepStart()
        self._cancel: Cancel = ignore  # the running attempt, or the wait for the next
        self._waiting = False
        self.on_close(lambda: self._cancel())
        if self.source is not None:
            self._attempt(self.source)

    def on_next(self, event: Event) -> None:
        if type(event) is StepEnd:
            self._next = None
            if event.error and not event.retrying and not self.flow.stop and not self._started_tools(event):
                self._next = self.next_attempt(event, event.error)
                event = replace(event, retrying=True) if self._next else event
        elif type(event) is StepStart:
            self._start = event
        self.emit(event)

    def on_completed(self) -> None:
        self.guarded(self._go_on)

    def _go_on(self) -> None:
        self._upstream.detach()
        if self._next is None:
            return self.complete()
        (source, seconds), self._next = self._next, None
        self.repeats += 1
        self.claim_stop(self._give_up)
        self._waiting = True
        if self.flow.stop:
            self._give_up()
        elif seconds:
            self._cancel = self.later(seconds, partial(self._attempt, source))
        else:
            self._attempt(source)
        return None

    def _started_tools(self, end: StepEnd) -> bool:
        may_run_tools = self.flow.runs_tools or self.flow.shared_out
        return may_run_tools and any(call.arguments is not None for call in end.message.tool_calls)

    def _attempt(self, source: Observable[Event]) -> None:
        self._waiting = False
        repeats = self.repeats
        self._upstream = upstream = self.branch()
        upstream.repeated_by = self.name
        upstream.retried = upstream.retried or self.replaces_default_retries()
        upstream.is_fallback = upstream.is_fallback or source is not self.source
        cancel = subscribe(source if self.source_is_ours else stoppable(source), self, upstream)
        if self.closed:
            cancel()
        elif repeats == self.repeats:  # or else it has already failed, and been followed
            self._cancel = cancel

    def _give_up(self) -> None:
        """A step was promised, so a stop during the wait still gets one, with no request behind it."""
        if self._waiting and (stop := self.flow.stop):
            self._waiting = False
            self.emit(self._start)
            self.emit(replace(Draft([self._start]).ending(stop.reason, stop.error)[1], sent=False))
            self.complete()


class _Retry(_Repeating):
    name = "retry"

    def __init__(self, max_retries: int, delay: float, max_delay: float, when: When) -> None:
        self._max_retries, self._delay, self._max_delay, self._when = max_retries, delay, max_delay, when

    def replaces_default_retries(self) -> bool:
        return self._when is None and not self.source_is_ours

    def covers(self, end: StepEnd, error: ErrorInfo) -> bool:
        return (error.retryable or error.kind == "timeout") and (not self._when or self._when(error))

    def next_attempt(self, end: StepEnd, error: ErrorInfo) -> tuple[Observable[Event], float] | None:
        if self.source is None or self.repeats >= self._max_retries or not self.covers(end, error):
            return None
        backoff = self._delay * 2.0 ** min(self.repeats, 32) * uniform(0.5, 1)
        return self.source, min(backoff if error.retry_after is None else error.retry_after, self._max_delay)


class _RetryBeforeOutput(_Retry):
    source_is_ours = True

    def covers(self, end: StepEnd, error: ErrorInfo) -> bool:
        return error.retryable and not end.message.content


class _Fallback(_Repeating):
    name = "fallback"

    def __init__(self, sources: tuple[Observable[Event], ...], when: When) -> None:
        self._sources, self._when = sources, when

    def next_attempt(self, end: StepEnd, error: ErrorInfo) -> tuple[Observable[Event], float] | None:
        if self.repeats < len(self._sources) and (not self._when or self._when(error)):
            return self._sources[self.repeats], 0
        return None
