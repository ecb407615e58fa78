"""Makes any observable end properly when a stop is requested.

Disposing would lose the partial message and the results of tools that have run. So a stage that wants to stop
asks through its flow, and passes on what its source then says. Our own sources act on that request. Any other
observable is subscribed to through `StopGuard`, which acts for it.
"""

from functools import partial
from threading import Lock
from typing import Any, TypeVar

from reactivex import Observable

from rxllm.parsing.machine import ignore
from rxllm.protocol.events import ContentEnd, Event, StepEnd, StepStart
from rxllm.protocol.step_tracker import StepTracker
from rxllm.runtime.flow import Cancel, Flow, Stop
from rxllm.runtime.stage import Stage, Staged

T = TypeVar("T")

_TRANSIT_SECONDS = 0.1  # for an ending to get through stock operators that defer items, such as `observe_on`
_EVENT_TYPES = frozenset(Event.__args__)


def stoppable(source: Observable[T] | Staged[T]) -> Staged[T]:
    return source if isinstance(source, Staged) else Staged(partial(_Foreign, source))


class StopGuard(Stage[Any, Any]):
    """Passes items on. After a stop it closes the open step and completes, unless the source will do so."""

    def source_will_end(self, stop: Stop) -> bool:
        return False

    def would_start_over(self) -> bool:
        """Whether a step that begins now is new work, and no part of the source's ending."""
        return True

    def open(self, receiver: Any, flow: Flow) -> None:
        self.tracker = StepTracker(receiver.on_next)
        self._has_other_items = False  # the stream holds something else than events
        self._results_due = 0
        self._emitting = 0
        self._must_end, self._ending = False, Lock()
        super().open(receiver, flow)
        self.on_stop(self.check)
        self.guarded(self.check)

    def on_next(self, item: Any) -> None:
        kind = type(item)
        self._emitting += 1
        try:
            begins_work = kind is StepStart or kind not in _EVENT_TYPES
            if begins_work and self.flow.stop and self._is_at_rest() and self.would_start_over():
                self._must_end = True
            elif self._must_end:
                pass
            elif kind in _EVENT_TYPES:
                if kind is StepEnd:
                    self._results_due = len(item.message.tool_calls)
                elif kind is ContentEnd and item.content.type == "tool-result":
                    self._results_due -= 1
                self.tracker.feed(item)
            else:
                self._has_other_items = True
                self.emit(item)
        finally:
            self._emitting -= 1
        if self.flow.stop is not None:
            self.check()

    def on_completed(self) -> None:
        self.guarded(self._end)

    def check(self) -> None:
        """May be called inside an emission, or on another thread. `on_next` then calls it again."""
        stop = self.flow.stop
        if stop and not self._must_end and not self.source_will_end(stop):
            self._must_end = not stop.gentle or (self._is_at_rest() and self._results_due <= 0)
        if self._must_end and not self._emitting:
            self._end()

    def _is_at_rest(self) -> bool:
        return self._has_other_items or not self.tracker.is_unfinished

    def _end(self) -> None:
        if self._ending.acquire(blocking=False):
            tracker, stop = self.tracker, self.flow.stop
            # With no event seen, this may be a stream of anything. Whoever needs a step then adds one.
            if stop and (tracker.in_step or tracker.outcome):
                tracker.finish(stop.reason, stop.error)
            tracker.flush()
            self.complete()


class _Foreign(StopGuard):
    """For an observable that is not ours. Streams of ours may lie behind it, each on a branch of its flow."""

    def __init__(self, observable: Observable[Any]) -> None:
        self._observable = observable
        self._at_stop: tuple[set[Flow], int] | None = None  # the branches, and how many had been made
        self._idle_checks = 0
        self._cancel_timer: Cancel = ignore

    def start(self) -> None:
        self._upstream = self.branch()
        self.on_close(lambda: self._cancel_timer())
        callbacks = self.on_next, self.on_error, self.on_completed
        self.on_close(self._observable.subscribe(*callbacks, scheduler=self._upstream).dispose)

    def source_will_end(self, stop: Stop) -> bool:
        if self._at_stop is None and self._upstream.branches_made:
            self._at_stop = set(self._upstream.branches), self._upstream.branches_made
            self._cancel_timer = self.later(_TRANSIT_SECONDS, self._check_again)
        return self._at_stop is not None and self._idle_checks < 2

    def would_start_over(self) -> bool:
        self.source_will_end(self.flow.stop or Stop())
        if self._at_stop is None:
            return True
        running, made = self._at_stop
        return self._upstream.branches_made > made and running.isdisjoint(self._upstream.branches)

    def _check_again(self) -> None:
        self._idle_checks = 0 if self._upstream.branches else self._idle_checks + 1
        if self._idle_checks < 2:
            self._cancel_timer = self.later(_TRANSIT_SECONDS, self._check_again)
        self.check()
