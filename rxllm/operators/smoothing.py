"""`smooth` and `coalesce`: they cut the deltas anew, and leave the parts as they are."""

from collections.abc import Callable
from functools import partial
from threading import RLock

from reactivex import Observable

from rxllm.operators.pacing import Pacing
from rxllm.operators.rewriting import Edit, Rewriting, Shown
from rxllm.parsing.live_json import opens_object
from rxllm.protocol.errors import unknown_name
from rxllm.protocol.events import ContentStart, Event
from rxllm.protocol.limits import check_seconds
from rxllm.protocol.parts import TEXT_PARTS
from rxllm.runtime.flow import Cancel
from rxllm.runtime.naming import in_specs
from rxllm.runtime.stage import Stage
from rxllm.runtime.stream import Operator, Stream, operator
from rxllm.text.units import UNITS, Unit, UnitCutter

_BATCH_CHARACTERS = 65_536  # of text that waits for an interval to end, at which the source is asked to pause
_LONGEST_GAP = 0.05  # seconds between deltas, when only `max_lag` is given


@in_specs("operator", "by", "delay", "max_lag")
def smooth(by: Unit = "word", *, delay: float = 0, max_lag: float | None = None) -> Operator[Event, Event]:
    """Makes each delta of text, reasoning or refusal one word or sentence, and can pace them.

    Args:
        by: `"word"` or `"sentence"`.
        delay: The seconds between deltas.
        max_lag: The most seconds that a delta may wait. The deltas are paced evenly, and come faster than
            `delay` when they must. With no `delay`, they are at most 0.05 s apart.

    Example:
        ```python
        from rxllm import operators as ops, sources

        answer = sources.chat(sources.fake("It is late. Go home."), "Any advice?")
        pieces = [piece async for piece in answer.pipe(ops.smooth("sentence", max_lag=0.1), ops.text())]
        assert pieces == ["It is late. ", "Go home."]
        ```
    """
    if by not in UNITS:
        raise unknown_name("unit", by, UNITS)
    check_seconds(delay=delay, may_be_zero=True)
    check_seconds(max_lag=max_lag)

    def apply(source: Observable[Event]) -> Stream[Event]:
        cut = Stream(lambda: _Smoothing(by), source)
        if max_lag is not None:
            return Stream(lambda: Pacing(delay or _LONGEST_GAP, max_lag), cut)
        return Stream(lambda: Pacing(delay), cut) if delay else cut

    return apply


@in_specs("operator", "seconds")
def coalesce(seconds: float = 0.05) -> Operator[Event, Event]:
    """Joins deltas, so that a part has at most one in each interval. The first after a lull goes at once.

    Args:
        seconds: The length of an interval.

    Example:
        ```python
        from rxllm import operators as ops, sources

        answer = sources.chat(sources.fake("It is late."), "Any advice?")
        assert [piece async for piece in answer.pipe(ops.coalesce(60), ops.text())] == ["It", " is late."]
        ```
    """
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
