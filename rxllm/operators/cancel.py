import asyncio
import threading
from functools import partial
from typing import Any

from reactivex import Observable

from rxllm.operators.stopping import Stopping
from rxllm.parsing.machine import ignore
from rxllm.protocol.errors import MisuseError
from rxllm.protocol.events import Event
from rxllm.runtime.flow import Cancel, Stop
from rxllm.runtime.loops import call_on, on_background_loop
from rxllm.runtime.naming import named
from rxllm.runtime.stream import Operator, operator

Signal = asyncio.Event | threading.Event | Observable[Any]

_POLL_SECONDS = 0.02


@named
def cancel_on(signal: Signal) -> Operator[Event, Event]:
    """Ends the step as `cancelled`, with its partial message, once the signal is set or emits."""
    if not isinstance(signal, asyncio.Event | threading.Event | Observable):
        raise MisuseError(f"cancel_on takes an asyncio or threading event, or an observable, not {signal!r}.")
    return operator(lambda: Signalled(signal, Stop()))


class Signalled(Stopping):
    def __init__(self, signal: Signal | None, stop: Stop) -> None:
        self._signal, self._stop = signal, stop
        self._flag = signal if isinstance(signal, asyncio.Event | threading.Event) else None
        self.watches_events = self._flag is not None
        self.passes_deltas = not self.watches_events

    def begin(self) -> None:
        if self._flag and self._flag.is_set():
            self.stop(self._stop)  # before the source starts, so that nothing is sent
        super().begin()
        if isinstance(self._signal, Observable):
            listening = self._signal.subscribe(
                lambda _: self.stop(self._stop), self.fail, scheduler=self.flow
            )
            self.on_close(listening.dispose)
        elif self._flag and not self.closed:
            call_on(self.flow.loop, partial(self.guarded, self._watch))

    def saw(self, event: Event) -> None:
        if self._flag and self._flag.is_set():
            self.stop(self._stop)

    def _watch(self) -> None:
        # An asyncio event can be awaited only on its owner's loop, and a threading one on none.
        if isinstance(self._flag, asyncio.Event) and not on_background_loop():
            task = self.flow.spawn(self._wait(self._flag))
            self.on_close(partial(call_on, self.flow.loop, task.cancel))
        else:
            self._cancel_poll: Cancel = ignore
            self.on_close(lambda: self._cancel_poll())
            self._poll()

    async def _wait(self, flag: asyncio.Event) -> None:
        try:
            await flag.wait()
        except RuntimeError as error:  # it belongs to another loop
            self.fail(error)
        self.stop(self._stop)

    def _poll(self) -> None:
        if self._flag and self._flag.is_set():
            self.stop(self._stop)
        else:
            self._cancel_poll = self.later(_POLL_SECONDS, self._poll)
