from functools import partial
from threading import Lock
from typing import NamedTuple

from reactivex import Observable

from rxllm.operators.stopping import Stopping
from rxllm.protocol.errors import TRUNCATED, MisuseError
from rxllm.protocol.events import Event
from rxllm.protocol.fragments import Identity
from rxllm.protocol.step_tracker import StepTracker
from rxllm.runtime.flow import Flow, Notice, Stop, Subscription
from rxllm.runtime.naming import in_specs
from rxllm.runtime.replay import Log, Reader
from rxllm.runtime.stage import Staged
from rxllm.runtime.stopping import StopGuard
from rxllm.runtime.stream import Operator, Stream


@in_specs("operator")
def broadcast() -> Operator[Event, Event]:
    """Shares one request among any number of consumers. It starts with the first, and is never repeated.

    Each consumer gets every event from the beginning, at its own pace. The source waits only while all of
    them are behind, and is cancelled if all of them leave.

    Example:
        ```python
        import asyncio

        from rxllm import operators as ops, sinks, sources

        shared = sources.chat(sources.fake("At noon."), "When?").pipe(ops.broadcast())
        message, end = await asyncio.gather(shared.pipe(sinks.final_message()), shared.pipe(sinks.result()))
        assert message == end.message
        ```
    """

    def apply(source: Observable[Event]) -> Stream[Event]:
        hub = _Hub(source)
        return Stream(partial(_Consumer, hub))

    return apply


class _Notice(NamedTuple):
    """A notice from the source. It is logged with the events, so that late consumers get it too."""

    notice: Notice


class _Hub:
    """Subscribes to the source once, and writes what it emits to a log that each consumer reads."""

    def __init__(self, source: Observable[Event]) -> None:
        self._source = source
        self.log: Log[Event | _Notice] = Log(self._readers_changed)
        self.flow: Flow | None = None
        self._tracker = StepTracker(self.log.append)
        self._lock = Lock()

    def connect(self, first: Flow) -> None:
        """Starts the request on the first consumer's event loop. Later calls do nothing."""
        downstream = first.downstream.for_all_requests()._replace(
            runs_tools=first.downstream.runs_tools,
            is_shared=True,
            notify=lambda notice: self.log.append(_Notice(notice)),
        )
        with self._lock:
            if self.flow:
                return
            self.flow = Flow(Subscription(first.subscription.loop, first.subscription.base), downstream)
        if first.stop:
            self.flow.request_stop(first.stop)
        Stream(Stopping, self._source).attach(self, self.flow)
        self.log.loop = self.flow.subscription.loop
        self._readers_changed()

    def on_next(self, event: Event) -> None:
        self._tracker.feed(event)
        readers = self.log.readers
        if readers and readers[0].behind:
            self._readers_changed()

    def on_error(self, error: Exception) -> None:
        self.log.end(error)

    def on_completed(self) -> None:
        if self._tracker.in_step:  # the loop that it ran on has shut down
            self._tracker.close(error=TRUNCATED)
        self.log.end()

    def _readers_changed(self) -> None:
        if (flow := self.flow) is None:
            return
        flow.hold(self)  # first, so that a reader that catches up on another thread cannot be missed
        readers = self.log.readers
        if not readers or not all(reader.behind for reader in readers):
            flow.release(self)
        if not readers and not self.log.ended:
            flow.request_stop(Stop())


class _Consumer(StopGuard):
    """The last consumer's stop ends the request. Any other's ends only that consumer's own stream."""

    def __init__(self, hub: _Hub) -> None:
        self._hub = hub
        self._stopped_request = False

    def start(self) -> None:
        log, caller = self._hub.log, self.flow.subscription.caller
        if not log.ended and caller and log.loop and caller.blocked_loop is log.loop:
            raise MisuseError("This broadcast runs on the loop that `.run()` or `for` would block. Await it.")
        self.source = Staged(partial(Reader, log, ignores_stops=True))
        self._stopped_request = bool(self.flow.stop) and self._hub.flow is None
        self.connect()
        self._hub.connect(self.flow)

    def on_next(self, item: Event | _Notice) -> None:
        if type(item) is not _Notice:
            return super().on_next(item)
        if type(item.notice) is Identity:
            self.tracker.identity = item.notice
        return self.flow.downstream.notify(item.notice)

    def source_will_end(self, stop: Stop) -> bool:
        log, flow = self._hub.log, self._hub.flow
        if flow and len(log.readers) == 1 and not log.ended:
            self._stopped_request = True
            flow.request_stop(stop)
        # Between steps, a finished log may still hold the results of tools and `loop.end`.
        return self._stopped_request or (log.ended and not self.tracker.is_unfinished)

    def would_start_over(self) -> bool:
        return not self._stopped_request
