"""Lets deltas out at an even pace, and fast enough that each meets its deadline."""

from collections import deque
from collections.abc import Callable
from math import inf
from threading import RLock

from rxllm.operators.alarm import Alarm
from rxllm.operators.backlog import Backlog
from rxllm.protocol.events import TEXT_DELTAS, Event, StepEnd

_BACKLOG = 1024  # events waiting their turn, at which the source is asked to pause
_PACED = frozenset(TEXT_DELTAS.values())
_ROUNDING = 1e-6  # seconds; a virtual clock has no finer ticks

Point = tuple[int, float]  # the number of a delta, and a time


class _Deadlines:
    """Tells the slowest even pace that meets every deadline, in constant time on average.

    Only the deadlines on the lower convex hull of all of them can set the pace, so only those are kept.
    """

    def __init__(self) -> None:
        self._hull: deque[Point] = deque()

    def add(self, deadline: Point) -> None:
        hull = self._hull
        while len(hull) > 1 and _gap(hull[-2], deadline) <= _gap(hull[-2], hull[-1]):
            hull.pop()
        hull.append(deadline)

    def longest_gap(self, last: Point) -> float:
        """The most seconds between deltas that still meets every deadline. `last` was the last one sent."""
        hull = self._hull
        while hull and hull[0][0] <= last[0]:
            hull.popleft()
        while len(hull) > 1 and _gap(last, hull[1]) <= _gap(last, hull[0]):
            hull.popleft()
        return _gap(last, hull[0]) if hull else inf


def _gap(earlier: Point, later: Point) -> float:
    return (later[1] - earlier[1]) / (later[0] - earlier[0])


class Pacing(Backlog[Event]):
    """Emits deltas `delay` seconds apart, or faster if one would otherwise wait more than `max_lag`."""

    def __init__(self, delay: float, max_lag: float = inf) -> None:
        super().__init__()
        self._delay, self._max_lag = min(delay, max_lag), max_lag
        self._lock = RLock()  # for a source that emits on another thread, such as a subject
        self._deadlines = _Deadlines()
        self._arrived = self._given = 0  # deltas
        self._given_at = -inf

    def start(self) -> None:
        self._clock = self.flow.clock
        self._alarm = Alarm(self, self._timer_fired)
        super().start()

    def on_next(self, event: Event) -> None:
        with self._lock:
            if type(event) in _PACED:
                now = self._clock()
                self._arrived += 1
                if not self.queue:  # after a lull, only this delta may go at once
                    self._given_at = max(self._given_at, now - self._delay)
                if self._max_lag < inf:
                    self._deadlines.add((self._arrived, now + self._max_lag))
            self.queue.append(event)
            self.drain()
            # With `max_lag` a long queue drains faster. To pause the source would only move the lag there.
            is_full = len(self.queue) >= _BACKLOG and self._max_lag == inf
            # A loop must not begin another step before what is downstream has seen this one end.
            if self.queue and (type(event) is StepEnd or is_full):
                self.flow.hold(self)

    def end_with(self, ending: Callable[[], None]) -> None:
        with self._lock:
            super().end_with(ending)

    def advance(self) -> None:
        while self.queue:
            # Once a stop is asked for, what has arrived goes at once.
            if type(self.queue[0]) in _PACED and not self.flow.interrupt and not self._take_turn():
                return
            self.emit(self.queue.popleft())

    def _take_turn(self) -> bool:
        """Whether the next delta may go now. If not, a timer is set for when it may."""
        now = self._clock()
        gap = min(self._deadlines.longest_gap((self._given, self._given_at)), self._delay)
        due = self._given_at + gap
        if due <= now + _ROUNDING:
            # When hurrying, the time that a late timer lost is made up.
            self._given, self._given_at = self._given + 1, due if gap < self._delay else now
            return True
        self._alarm.ring_by(due)
        return False

    def _timer_fired(self) -> None:
        with self._lock:
            self.drain()
