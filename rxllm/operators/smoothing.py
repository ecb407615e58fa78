"""`smooth` and `coalesce`: they cut the deltas anew, and leave the parts as they are."""

from collections import deque
from collections.abc import Callable
from functools import partial
from threading import RLock

from reactivex import Observable

from rxllm.operators.rewriting import Edit, Rewriting, Shown
from rxllm.parsing.live_json import opens_object
from rxllm.protocol.errors import unknown_name
from rxllm.protocol.events import TEXT_DELTAS, ContentStart, Event, StepEnd
from rxllm.protocol.limits import check_seconds
from rxllm.protocol.parts import TEXT_PARTS
from rxllm.runtime.flow import Cancel
from rxllm.runtime.naming import in_specs
from rxllm.runtime.stage import Stage
from rxllm.runtime.stream import Operator, Stream, operator
from rxllm.text.units import UNITS, Unit, UnitCutter

_BACKLOG = 1024  # events waiting their turn, at which the source is asked to pause
_BATCH_CHARACTERS = 65_536  # the same, for text that waits for the end of an interval


@in_specs("operator", "by", "delay")
def smooth(by: Unit = "word", *, delay: float = 0) -> Operator[Event, Event]:
    """Makes each delta of text, reasoning or refusal one word or sentence, `delay` seconds or more apart."""
    if by not in UNITS:
        raise unknown_name("unit", by, UNITS)
    check_seconds(delay=delay, may_be_zero=True)

    def apply(source: Observable[Event]) -> Stream[Event]:
        cut = Stream(lambda: _Smoothing(by), source)
        return Stream(lambda: _Pacing(delay), cut) if delay else cut

    return apply


@in_specs("operator", "seconds")
def coalesce(seconds: float = 0.05) -> Operator[Event, Event]:
    """Joins deltas, so that a part has at most one in each interval. The first after a lull goes at once."""
    check_seconds(seconds=seconds)
    return operator(lambda: _Coalescing(seconds))


class _Smoothing(Rewriting):
    def __init__(self, unit: Unit) -> None:
        super().__init__(unit)
        self._unit = unit

    def edit(self, start: ContentStart) -> Edit:
        return _InUnits(self, start, self._unit) if start.content_type in TEXT_PARTS else Shown(self, start)


class _InUnits(Shown):
    def __init__(self, stage: Rewriting, start: ContentStart, unit: Unit) -> None:
        super().__init__(stage, start)
        self._cutter = UnitCutter(unit)

    def feed(self, delta: str) -> None:
        for unit in self._cutter.feed(delta):
            self.show(unit)

    def release(self) -> None:
        self.show(self._cutter.flush())


class _Interval:
    """A stage's one timer. `lock` is for a source that emits on another thread, such as a subject."""

    def __init__(self, stage: Stage[Event, Event], seconds: float, elapsed: Callable[[], None]) -> None:
        self.lock = RLock()
        self.running = False
        self._stage, self._seconds, self._elapsed = stage, seconds, elapsed
        self._cancel: Cancel | None = None

    def begin(self) -> None:
        if not self._stage.closed:
            self.running = True
            self._cancel = self._stage.later(self._seconds, self._fire)

    def cancel(self) -> None:
        if self._cancel:
            self._cancel()

    def _fire(self) -> None:
        with self.lock:
            self.running = False
            self._elapsed()


class _Pacing(Stage[Event, Event]):
    def __init__(self, delay: float) -> None:
        self._interval = _Interval(self, delay, self._drain)
        self._queue: deque[Event] = deque()
        self._ending: Callable[[], None] | None = None

    def start(self) -> None:
        self.on_close(self._interval.cancel)
        self.on_close(partial(self.flow.release, self))
        self.connect()

    def on_next(self, event: Event) -> None:
        with self._interval.lock:
            self._queue.append(event)
            self._drain()
            # A loop must not begin another step before what is downstream has seen this one end.
            if self._queue and (type(event) is StepEnd or len(self._queue) >= _BACKLOG):
                self.flow.hold(self)

    def on_completed(self) -> None:
        self._end_with(self.complete)

    def on_error(self, error: Exception) -> None:
        self._end_with(partial(self.fail, error))

    def _end_with(self, ending: Callable[[], None]) -> None:
        with self._interval.lock:
            self._ending = ending
            self.guarded(self._drain)

    def _drain(self) -> None:
        queue = self._queue
        while queue:
            # Once a stop is asked for, what has arrived goes at once.
            if type(queue[0]) in TEXT_DELTAS.values() and not self.flow.interrupt:
                if self._interval.running:
                    return
                self._interval.begin()
            self.emit(queue.popleft())
        self.flow.release(self)
        if self._ending:
            self._ending()


class _Coalescing(Rewriting):
    def __init__(self, seconds: float) -> None:
        super().__init__(seconds)
        self.interval = _Interval(self, seconds, self.release_all)
        self.held_characters = 0

    def start(self) -> None:
        self.on_close(self.interval.cancel)
        self.on_close(partial(self.flow.release, self))
        self.connect()

    def edit(self, start: ContentStart) -> Edit:
        return (_BatchedCall if start.content_type == "tool-call" else _Batched)(self, start)

    def on_next(self, event: Event) -> None:
        with self.interval.lock:
            super().on_next(event)

    def release_all(self) -> None:
        with self.interval.lock:
            super().release_all()
            self.held_characters = 0
            self.flow.release(self)


class _Batched(Shown):
    stage: _Coalescing

    def __init__(self, stage: _Coalescing, start: ContentStart) -> None:
        super().__init__(stage, start)
        self._interval = stage.interval
        self._held: list[str] = []

    def feed(self, delta: str) -> None:
        self._held.append(delta)
        if not self._interval.running:
            return self.release()
        # A slow consumer counts events, so it could never hold back a source whose output comes as a few.
        self.stage.held_characters += len(delta)
        if self.stage.held_characters >= _BATCH_CHARACTERS:
            self.stage.flow.hold(self.stage)
        return None

    def release(self) -> None:
        if self._held:
            held, self._held = self._held, []
            if not self._interval.running:
                self._interval.begin()
            self.show("".join(held))


class _BatchedCall(_Batched):
    """Keeps the versions of cumulative arguments apart: that is how `redact` and `partial_json` know them."""

    _previous = ""
    _opened = False

    def feed(self, delta: str) -> None:
        previous, self._previous = self._previous, delta
        if opens_object(delta) and (not self._opened or delta.startswith(previous)):
            self._opened = True
            self.release()
        super().feed(delta)
