import asyncio
import threading
from functools import partial
from typing import Any

from reactivex import Observable

from rxllm.operators.alarm import Alarm
from rxllm.operators.stopping import Stopping
from rxllm.protocol.errors import MisuseError
from rxllm.protocol.events import Event
from rxllm.runtime.flow import Stop
from rxllm.runtime.loops import call_on, on_background_loop
from rxllm.runtime.naming import named
from rxllm.runtime.stream import Operator, operator

Signal = asyncio.Event | threading.Event | Observable[Any]

_POLL_SECONDS = 0.02


@named
def cancel_on(signal: Signal) -> Operator[Event, Event]:
    """Ends the step as `cancelled`, with its partial message, once the signal is set or emits.

    The request is closed. If the signal is set already, nothing is sent.

    Args:
        signal: An `asyncio.Event`, a `threading.Event` or an observable.

    Example:
        ```python
        import asyncio

        from rxllm import operators as ops, sinks, sources

        stop_button = asyncio.Event()
        asyncio.get_running_loop().call_later(0.01, stop_button.set)
        slow = sources.chat(sources.fake("Too late.", delay=60), "Hello.")
        end = await slow.pipe(ops.cancel_on(stop_button), sinks.result())
        assert end.status == "cancelled"
        ```
    """
    if not isinstance(signal, asyncio.Event | threading.Event | Observable):
        raise MisuseError(f"cancel_on takes an asyncio or threading event, or an observable, not {signal!r}.")
    return operator(lambda: Signalled(signal, Stop()))


class Signalled(Stopping):
    """Asks its source for `stop` once the signal is set or emits."""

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
        # Poll what cannot be awaited here: a threading event, or an asyncio event of the caller's loop.
        if isinstance(self._flag, asyncio.Event) and not on_background_loop():
            task = self.flow.spawn(self._wait(self._flag))
            self.on_close(partial(call_on, self.flow.loop, task.cancel))
        else:
            self._alarm = Alarm(self, self._poll)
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
            self._alarm.ring_by(self.flow.clock() + _POLL_SECONDS)
