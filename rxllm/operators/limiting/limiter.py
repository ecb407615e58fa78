"""The queue behind `Budget` and `RateLimit`, which say what a request costs and whether it fits.

Without a store, a request is judged on its own thread, under a lock. With one, it is judged after the next
exchange with the store (see `stores/tally.py`). Exchanges and timers run in one task on the store loop, which
exists only while there is something to wait for or to send.
"""

import asyncio
import os
from collections import OrderedDict
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from decimal import Decimal
from itertools import count, islice
from math import inf
from threading import RLock
from time import monotonic, time
from weakref import WeakSet

from msgspec.structs import replace

from rxllm.operators.limiting.request import ZERO, Request
from rxllm.protocol.errors import ErrorInfo, MisuseError, StreamError
from rxllm.protocol.events import StepEnd
from rxllm.protocol.store import LimitStore, store_failure
from rxllm.protocol.usage import Usage
from rxllm.runtime.flow import Stop
from rxllm.runtime.loops import call_soon, in_background
from rxllm.stores.background import store_loop
from rxllm.stores.tally import LEASE_SECONDS, Counters, Others, Tally, add_to

_CHECK_SECONDS = 0.5  # between checks for stalled requests
_POLL_SECONDS = 0.05  # between looks at the store while requests wait
_REPORT_SECONDS = 0.25  # between reports to the store while requests run
_WAITERS_SHOWN = 64  # to other workers, which keeps the stored value small
_serials = count()
_limiters: "WeakSet[Limiter]" = WeakSet()

Verdict = Stop | float  # a refusal, or the seconds until it is worth asking again. 0 lets the request start.


class Limiter:
    """The base of limits. Subclasses fill in the methods from `_prepare` to `_tidy`."""

    _rank: int  # a request passes the gates of a lower rank first

    def __init__(self, store: LimitStore | None, key: str | None, kind: str) -> None:
        name = type(self).__name__
        if store is not None and not hasattr(store, "swap"):
            raise MisuseError(
                f"A {name}'s store is a SqliteStore or a RedisStore, not a {type(store).__name__}."
            )
        is_local = store is None and key is None
        is_shared = store is not None and isinstance(key, str) and key != ""
        if not (is_local or is_shared):
            raise MisuseError(
                f"To share a {name}, give both a store and a key: the string that names it there."
            )
        self.store, self.key = store, key
        self._gate_order = self._rank, key or "", next(_serials)
        self._stored_as = f"{kind}:{key}"
        self._clock_offset = time() - monotonic()
        self._counters: Counters = {}
        self._reset()
        _limiters.add(self)

    def _reset(self) -> None:
        """Also called in a forked process, which must forget its parent's requests and background task."""
        self._tally = None if self.store is None else Tally(self.store, self._stored_as, self._tidy)
        self._lock = RLock()
        self._has_changed = False  # something changed since the background task began its turn
        self._unsent: Counters = {}
        self._reserved = ZERO
        self._waiting: OrderedDict[int, Request] = OrderedDict()
        self._running: set[Request] = set()
        self._flushes: list[Future[ErrorInfo | None]] = []
        self._nudge: asyncio.Event | None = None  # there is one while the background task runs

    def _prepare(self, request: Request) -> None:
        """Sets `input_amount` and `expected`. It is called again while the request waits."""
        raise NotImplementedError

    def _judge(self, request: Request, reserved: Decimal, ahead: list[Decimal]) -> Verdict:
        """Decides whether a request may start now.

        `reserved` is what all running requests have set aside. `ahead` holds the amounts of the requests
        that wait in front of this one at other workers.
        """
        raise NotImplementedError

    def _start(self, request: Request) -> None:
        """Counts a request that has been let in, or that had no gate to wait at."""
        raise NotImplementedError

    def _charge(self, request: Request, usage: Usage | None, end: StepEnd | None) -> None:
        """Sets what a request has used in all: so far, or finally if `end` is given."""
        raise NotImplementedError

    def _review(self) -> None:
        """Called at each turn of the background task."""

    def _cut_running(self, stop: Stop) -> None:
        """Stops the running requests, if they depend on their reservations."""

    def _tidy(self, counters: Counters) -> None:
        """Drops the counters that no longer matter."""

    # For the stage, from any thread

    def _enter(self, request: Request) -> None:
        """Lets the request start, stops its flow, or leaves it waiting for one of the two."""
        with self._lock:
            self._prepare(request)
            request.state = "waiting"
            is_first_in_line = not (self._tally or self._waiting)
            if is_first_in_line and self._judge(request, self._reserved, []) == 0:
                return self._run(request)
            self._waiting[request.number] = request
            self._advance()

    def _enter_ungated(self, request: Request) -> None:
        """For a step that is under way already."""
        with self._lock:
            self._prepare(request)
            request.expected = request.input_amount
            self._run(request)
            self._advance()

    def _update(self, request: Request, usage: Usage | None, end: StepEnd | None = None) -> None:
        with self._lock:
            if request.state == "running":
                request.missed_checks = 0
                self._charge(request, usage, end)

    def _leave(self, request: Request) -> None:
        with self._lock:
            request.state = "ended"
            self._waiting.pop(request.number, None)
            self._running.discard(request)
            self._reserve(request, ZERO)
            if self._tally or self._waiting:
                self._advance()

    async def _flush(self) -> ErrorInfo | None:
        """Waits for an exchange with the store that begins after this call, and gives its failure."""
        done: Future[ErrorInfo | None] = Future()
        done.set_running_or_notify_cancel()
        with self._lock:
            self._flushes.append(done)
            self._advance()
        return await asyncio.wrap_future(done)

    def _is_same_as(self, other: "Limiter") -> bool:
        if self.store is None:
            return self is other
        return (self.store, self._stored_as) == (other.store, other._stored_as)

    # Under the lock

    def _now(self) -> float:
        return monotonic() + (self._tally.clock_offset if self._tally else self._clock_offset)

    def _count(self, name: str, change: Decimal) -> None:
        self._counters[name] = self._counters.get(name, ZERO) + change
        if self._tally and change:
            self._unsent[name] = self._unsent.get(name, ZERO) + change

    def _reserve(self, request: Request, amount: Decimal) -> None:
        self._reserved += amount - request.reserved
        request.reserved = amount

    def _run(self, request: Request) -> None:
        request.state = "running"
        self._running.add(request)
        self._start(request)

    def _advance(self) -> None:
        """Starts the requests that can start now, and leaves the rest to the background task."""
        if not self._tally:
            self._admit_here()
            if not self._waiting:
                return
        self._has_changed = True
        if nudge := self._nudge:
            call_soon(store_loop(), nudge.set)
        else:
            nudge = self._nudge = asyncio.Event()
            call_soon(store_loop(), lambda: in_background(self._serve(nudge)))

    def _queue(self) -> Iterator[Request]:
        """A stalled request keeps its place, but those behind it need not wait for it."""
        return (request for request in self._waiting.values() if not request.is_stalled)

    def _admit_here(self) -> float:
        """Decides on the waiting requests in order. Gives the seconds until that is worth doing again."""
        while self._waiting and (request := next(self._queue(), None)):
            self._prepare(request)
            if seconds := self._decide(request, self._reserved, []):
                return seconds
        return inf

    def _admit_beside(self, others: Others) -> float:
        """As `_admit_here`, for the requests that the other workers know of."""
        for number, turn in sorted(others.turns.items(), key=lambda each: each[1]):
            if request := self._waiting.get(number):
                ahead = [waiter.amount for waiter in others.waiting if waiter.turn < turn]
                if seconds := self._decide(request, self._reserved + others.reserved, ahead):
                    return seconds
        return inf

    def _decide(self, request: Request, reserved: Decimal, ahead: list[Decimal]) -> float:
        verdict = self._judge(request, reserved, ahead)
        if isinstance(verdict, Stop):
            self._refuse(request, verdict)
            return 0
        if not verdict:
            del self._waiting[request.number]
            self._run(request)
            request.wake()
        return verdict

    def _refuse(self, request: Request, stop: Stop) -> None:
        request.state = "ended"
        del self._waiting[request.number]
        request.stop(stop)

    # The background task

    async def _serve(self, nudge: asyncio.Event) -> None:
        checked_at = reached_at = monotonic()
        while True:
            nudge.clear()
            self._has_changed = False
            if monotonic() >= checked_at + _CHECK_SECONDS:
                checked_at = monotonic()
                with self._lock:
                    for request in (*self._waiting.values(), *self._running):
                        request.check_progress()
            try:
                pause, is_busy = await self._exchange(self._tally) if self._tally else self._check_waiting()
                reached_at = monotonic()
            except StreamError as error:
                pause = _REPORT_SECONDS
                is_busy = self._store_failed(error.error, monotonic() - reached_at)
            with self._lock:
                must_report = self._tally and self._running
                if not (is_busy or must_report or self._has_changed or self._waiting):
                    self._nudge = None
                    return
            with suppress(TimeoutError):
                async with asyncio.timeout(min(pause, _CHECK_SECONDS)):
                    await nudge.wait()

    def _check_waiting(self) -> tuple[float, bool]:
        with self._lock:
            self._review()
            return self._admit_here(), False

    async def _exchange(self, tally: Tally) -> tuple[float, bool]:
        """Gives the seconds until the next exchange, and whether there must be one."""
        with self._lock:
            if not tally.batch:  # or else the last one may have been stored, and must be repeated as it was
                tally.batch, self._unsent = self._unsent, {}
            flushes = [] if self._unsent else list(self._flushes)
            shown = list(islice(self._queue(), _WAITERS_SHOWN))
            for request in shown:
                self._prepare(request)
            reserved, waiting = self._reserved, {request.number: request.expected for request in shown}
        has_entry = bool(reserved or waiting or tally.batch)
        try:
            counters, others = await tally.exchange(reserved, waiting)
        except StreamError:
            raise
        except Exception as error:  # from a store of the user's own
            raise store_failure(f"{type(error).__name__}: {error}") from error
        with self._lock:
            self._counters = add_to(counters, self._unsent)
            self._review()
            pause = self._admit_beside(others)
            for done in flushes:
                done.set_result(None)
            del self._flushes[: len(flushes)]
            has_decided = any(request.state != "waiting" for request in shown)
            if has_decided or self._flushes or not (self._waiting or self._running):
                pause = 0
            pause = min(pause, _POLL_SECONDS if self._waiting else _REPORT_SECONDS)
            return pause, has_entry or bool(self._unsent or self._flushes)

    def _store_failed(self, cause: ErrorInfo, seconds: float) -> bool:
        """Fails the waiting requests, when the store has been out of reach for `seconds`.

        Returns whether to keep trying to send our unsent counts. If not, the limit's next use sends them.
        """
        message = f"The {type(self).__name__} {self.key!r} cannot reach its store. {cause.message}"
        stop = Stop(error=replace(cause, message=message))
        with self._lock:
            for request in tuple(self._waiting.values()):
                self._refuse(request, stop)
            while self._flushes:
                self._flushes.pop().set_result(stop.error)
            if seconds > LEASE_SECONDS / 2:  # the others will soon take this worker for dead
                self._cut_running(stop)
        return seconds < LEASE_SECONDS * 6 and bool(self._unsent or (self._tally and self._tally.batch))


def _reset_after_fork() -> None:
    for limiter in tuple(_limiters):
        limiter._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
