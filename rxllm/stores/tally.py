"""What the workers that share a limit tell each other, kept in one value of a `LimitStore`.

The value has counters, such as what has been spent, and an entry for each worker: what it has reserved, and
which of its requests wait. A request is given a turn when it first appears there. Its worker starts it only
if it fits beside all reservations and all earlier turns, so two workers never count on the same room.

An entry has a lease. When a dead worker's lease runs out, the next worker to write removes its entry.
"""

import asyncio
from collections.abc import Callable, Mapping
from decimal import Decimal
from os import urandom
from random import uniform
from time import monotonic, time
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from rxllm.protocol.store import LimitStore, store_failure

LEASE_SECONDS = 10.0

Counters = dict[str, Decimal]


class Waiter(NamedTuple):
    """A request that waits, and the amount that it will reserve."""

    turn: int
    amount: Decimal


class _Entry(Struct):
    reserved: Decimal = Decimal(0)
    waiting: dict[int, Waiter] = {}  # by the request's number
    batches: int = 0  # how many batches of this worker's changes the counters include
    expires: float = 0


class _Value(Struct):
    counters: Counters = {}
    workers: dict[str, _Entry] = {}
    turns: int = 0


class Others(NamedTuple):
    """What the other workers have reserved and wait for, and the turns of this worker's requests."""

    reserved: Decimal = Decimal(0)
    waiting: tuple[Waiter, ...] = ()
    turns: Mapping[int, int] = {}


def add_to(counters: Counters, changes: Counters) -> Counters:
    """Adds `changes` in place, and gives `counters` back."""
    for name, change in changes.items():
        counters[name] = counters.get(name, 0) + change
    return counters


class Tally:
    """One worker's view of the value. It takes one call at a time.

    Args:
        store: Where the value is.
        key: Its name there.
        tidy: Drops the counters that no longer matter.
    """

    def __init__(self, store: LimitStore, key: str, tidy: Callable[[Counters], None]) -> None:
        self.store, self.key, self._tidy = store, key, tidy
        self.clock_offset = time() - monotonic()  # added to `monotonic()`, it gives the store's time
        self.batch: Counters = {}  # changes to send. They stay here until the store is known to have them.
        self._stored: bytes | None = None
        self._worker, self._batches = "", 0

    async def exchange(self, reserved: Decimal, waiting: dict[int, Decimal]) -> tuple[Counters, Others]:
        """Writes this worker's entry and `batch`, and gives what everyone has written.

        With nothing reserved, nothing waiting and no batch, it removes the entry.
        """
        try:
            async with asyncio.timeout(LEASE_SECONDS / 3):
                value = await self._update(reserved, waiting)
        except TimeoutError:
            raise store_failure(f"The store gave no answer within {LEASE_SECONDS / 3:.1f} s.") from None
        except msgspec.DecodeError as error:
            self._stored = None
            raise store_failure(f"The stored state of the limit is unreadable: {error}") from None
        if mine := value.workers.pop(self._worker, None):
            self._batches = mine.batches
        else:
            self._worker = ""  # so that a forked copy of an idle limit gets a name of its own
        self.batch = {}
        return value.counters, Others(
            sum((entry.reserved for entry in value.workers.values()), Decimal(0)),
            tuple(waiter for entry in value.workers.values() for waiter in entry.waiting.values()),
            {number: waiter.turn for number, waiter in mine.waiting.items()} if mine else {},
        )

    async def _update(self, reserved: Decimal, waiting: dict[int, Decimal]) -> _Value:
        self._worker = self._worker or urandom(8).hex()
        # Read first, to learn the store's time. By this machine's clock, live leases could look expired.
        stored = await self._swap(b"", b"") if self._stored is None else self._stored
        conflicts = 0
        while True:
            value = msgspec.json.decode(stored, type=_Value) if stored else _Value()
            self._enter(value, reserved, waiting)
            new = msgspec.json.encode(value)
            stored = await self._swap(stored, new)
            if stored == new:
                return value
            if conflicts:  # a first conflict only means that our copy was old, so it needs no pause
                await asyncio.sleep(uniform(0, 0.001 * min(conflicts, 10)))
            conflicts += 1

    def _enter(self, value: _Value, reserved: Decimal, waiting: dict[int, Decimal]) -> None:
        now = monotonic() + self.clock_offset
        before = value.workers.get(self._worker) or _Entry(batches=self._batches)
        entry = replace(before, reserved=reserved, waiting={})
        was_stored = before.batches != self._batches  # by an earlier write, whose reply was lost
        if self.batch and not was_stored:
            add_to(value.counters, self.batch)
            entry.batches += 1
        for number, amount in waiting.items():
            if number not in before.waiting:
                value.turns += 1
            turn = before.waiting[number].turn if number in before.waiting else value.turns
            entry.waiting[number] = Waiter(turn, amount)
        if entry.expires < now + LEASE_SECONDS * 0.9:  # between renewals, a worker with no news only reads
            entry.expires = now + LEASE_SECONDS
        value.workers[self._worker] = entry
        if not (reserved or waiting or self.batch):
            del value.workers[self._worker]
        value.workers = {name: each for name, each in value.workers.items() if each.expires > now}
        self._tidy(value.counters)

    async def _swap(self, expected: bytes, new: bytes) -> bytes:
        self._stored, now = await self.store.swap(self.key, expected, new)
        self.clock_offset = now - monotonic()
        return self._stored
