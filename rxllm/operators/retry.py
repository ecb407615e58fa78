"""`retry` and `fallback`: a failed step ends with `retrying` set, and another begins."""

import logging
from collections.abc import Callable
from functools import partial
from random import uniform

from msgspec.structs import replace
from reactivex import Observable

from rxllm.operators.misuse import require_count, require_streams, require_sync
from rxllm.parsing.machine import ignore
from rxllm.protocol.errors import ErrorInfo
from rxllm.protocol.events import Event, StepEnd
from rxllm.protocol.limits import check_seconds
from rxllm.protocol.step_tracker import StepTracker
from rxllm.runtime.flow import Cancel, Downstream
from rxllm.runtime.log import log_step
from rxllm.runtime.naming import in_specs
from rxllm.runtime.stage import Stage, Staged
from rxllm.runtime.stopping import stoppable
from rxllm.runtime.stream import Operator, Stream, operator

When = Callable[[ErrorInfo], bool] | None


@in_specs("operator", "max_retries", "delay", "max_delay")
def retry(
    max_retries: int = 2, *, delay: float = 0.5, max_delay: float = 60, when: When = None
) -> Operator[Event, Event]:
    """Retries a request after a transient error, even in mid-stream.

    Args:
        max_retries: The most requests to make after the first.
        delay: The seconds of the first wait. Waits double, with jitter. A `retry_after` replaces them.
        max_delay: The seconds of the longest wait.
        when: Called with each transient `ErrorInfo`. If it returns false, that error is not retried.

    Example:
        ```python
        from rxllm import ErrorInfo, operators as ops, sinks, sources

        model = sources.fake(["At", ErrorInfo("network", "Reset.", retryable=True)], "At noon.")
        message = await sources.chat(model, "When?").pipe(ops.retry(delay=0), sinks.final_message())
        assert message.text == "At noon."
        ```
    """
    require_count("max_retries", max_retries, least=0)
    require_sync(when=when)
    check_seconds(delay=delay, max_delay=max_delay, may_be_zero=True)
    return operator(lambda: _Retry(max_retries, delay, max_delay, when))


def retry_before_output(source: Observable[Event], max_retries: int) -> Stream[Event]:
    """The retries that `sources.chat` makes by itself: only of attempts that gave no output."""
    return Stream(lambda: _RetryBeforeOutput(max_retries, 0.5, 60, None), source)


@in_specs("operator", "sources")
def fallback(*sources: Observable[Event], when: When = None) -> Operator[Event, Event]:
    """Moves to the next of `sources` when a step fails, for any reason or for those that `when` accepts.

    In a loop's `each_step`, a `sources.chat` given here is sent that step's messages and tools.

    Args:
        *sources: The streams to try, in order.
        when: Whether an error is a reason to move on.

    Example:
        ```python
        from rxllm import ErrorInfo, operators as ops, sinks, sources

        first = sources.chat(sources.fake(ErrorInfo("auth", "Bad key.")), "When?")
        spare = sources.chat(sources.fake("At noon."), "When?")
        assert (await first.pipe(ops.fallback(spare), sinks.final_message())).text == "At noon."
        ```
    """
    require_streams("fallback", sources)
    require_sync(when=when)
    return operator(lambda: _Fallback(sources, when))


class _Repeating(Stage[Event, Event]):
    """Marks a failed step as `retrying`, and subscribes to the next attempt once that one has completed."""

    passes_deltas = True

    def note_for_attempt(self, downstream: Downstream) -> Downstream:
        """What the source of the next attempt should know about the operators after it."""
        raise NotImplementedError

    def next_attempt(self, end: StepEnd, error: ErrorInfo) -> tuple[Staged[Event], float] | None:
        """The source to try next and the seconds to wait, or `None` to let the failure stand."""
        raise NotImplementedError

    def start(self) -> None:
        self.repeats = 0
        self._next: tuple[Staged[Event], float] | None = None
        self._tracker = StepTracker(self.emit)
        self._cancel: Cancel = ignore  # the running attempt, or the wait for the next
        self._waiting = False
        self.on_close(self._cancel_attempt)
        if self.source is not None:
            self._attempt(self.source)

    def on_next(self, event: Event) -> None:
        if type(event) is StepEnd:
            self._next = None
            if event.error and self._may_repeat(event):
                self._next = self.next_attempt(event, event.error)
            if self._next:
                event = replace(event, retrying=True, retry_in=self._next[1])
                log_step(logging.INFO, f"Trying again in {self._next[1]:.2g} s after", event)
        self._tracker.feed(event)

    def on_completed(self) -> None:
        self._upstream.detach()
        if self._next and not self.flow.stop:
            self.guarded(partial(self._wait, *self._next))
        else:
            self.guarded(self._finish)

    def _cancel_attempt(self) -> None:
        cancel, self._cancel = self._cancel, ignore  # the attempt refers back to this stage
        cancel()

    def _wait(self, source: Staged[Event], seconds: float) -> None:
        self._next = None
        self.repeats += 1
        if seconds:
            self._waiting = True
            self.on_stop(lambda: self._finish() if self._waiting else None)
            self._cancel = self.later(seconds, partial(self._attempt, source))
        else:
            self._attempt(source)

    def _may_repeat(self, end: StepEnd) -> bool:
        if end.retrying or self.flow.stop:
            return False
        # A tool starts as soon as its call is whole. Another attempt could make it run a second time.
        may_run_tools = self.flow.downstream.runs_tools or self.flow.downstream.is_shared
        return not (may_run_tools and any(call.arguments is not None for call in end.message.tool_calls))

    def _attempt(self, source: Staged[Event]) -> None:
        self._waiting, repeats = False, self.repeats
        self._upstream = self.branch(self.note_for_attempt(self.flow.downstream))
        cancel = source.attach(self, self._upstream).dispose
        if self.closed:
            cancel()
        elif repeats == self.repeats:  # otherwise it failed inside `attach`, and the next one has begun
            self._cancel = cancel

    def _finish(self) -> None:
        """After `retrying=True`, consumers expect another step. If we were stopped, they get an empty one."""
        if (stop := self.flow.stop) and self._tracker.outcome:
            self._tracker.finish(stop.reason, stop.error)
        self.complete()


class _Retry(_Repeating):
    def __init__(self, max_retries: int, delay: float, max_delay: float, when: When) -> None:
        self._max_retries, self._delay, self._max_delay, self._when = max_retries, delay, max_delay, when

    def note_for_attempt(self, downstream: Downstream) -> Downstream:
        return downstream._replace(repeated_by="retry", retried=downstream.retried or self._when is None)

    def should_retry(self, end: StepEnd, error: ErrorInfo) -> bool:
        return (error.retryable or error.kind == "timeout") and (not self._when or self._when(error))

    def next_attempt(self, end: StepEnd, error: ErrorInfo) -> tuple[Staged[Event], float] | None:
        if self.source is None or self.repeats >= self._max_retries or not self.should_retry(end, error):
            return None
        if end.deferred:  # the response is still running at the provider, and a new one would be billed too
            return None
        backoff = self._delay * 2.0 ** min(self.repeats, 32) * uniform(0.5, 1)
        return self.source, min(backoff if error.retry_after is None else error.retry_after, self._max_delay)


class _RetryBeforeOutput(_Retry):
    def note_for_attempt(self, downstream: Downstream) -> Downstream:
        return downstream

    def should_retry(self, end: StepEnd, error: ErrorInfo) -> bool:
        return error.retryable and not end.message.content


class _Fallback(_Repeating):
    def __init__(self, sources: tuple[Observable[Event], ...], when: When) -> None:
        self._sources, self._when = sources, when

    def note_for_attempt(self, downstream: Downstream) -> Downstream:
        request = downstream.step_request if self.repeats else downstream.replacement
        return downstream._replace(repeated_by="fallback", replacement=request)

    def next_attempt(self, end: StepEnd, error: ErrorInfo) -> tuple[Staged[Event], float] | None:
        if self.repeats < len(self._sources) and (not self._when or self._when(error)):
            return stoppable(self._sources[self.repeats]), 0
        return None
