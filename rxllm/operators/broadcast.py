from itertools import takewhile
from threading import Lock

from reactivex import Observable

from rxllm.operators.stopping import stoppable
from rxllm.protocol.draft import Draft
from rxllm.protocol.errors import TRUNCATED, MisuseError
from rxllm.protocol.events import Event, StepEnd, StepStart
from rxllm.runtime.flow import Flow, Stop
from rxllm.runtime.replay import Log, Reader
from rxllm.runtime.stream import Operator, Stream


def broadcast() -> Operator[Event, Event]:
    """Shares one request among any number of consumers. It starts with the first, and is never repeated.

    Each consumer gets every event from the beginning, at its own pace. The source waits only while all of
    them are behind, and is cancelled if all of them leave.
    """

    def apply(source: Observable[Event]) -> Stream[Event]:
        hub = _Hub(source)
        return Stream(lambda: _Consumer(hub))

    return apply


class _Hub:
    def __init__(self, source: Observable[Event]) -> None:
        self._source = source
        self.log: Log[Event] = Log(self._readers_changed)
        self._flow: Flow | None = None
        self._lock = Lock()

    def connect(self, first: Flow) -> None:
        with self._lock:
            if self._flow:
                return
            self._flow = first.independent()
        self._flow.shared_out, self._flow.runs_tools = True, first.runs_tools
        stoppable(self._source).attach(self, self._flow)
        self.log.loop = self._flow.bound_loop
        self._readers_changed()

    def on_next(self, event: Event) -> None:
        self.log.append(event)
        readers = self.log.readers
        if readers and readers[0].behind:
            self._readers_changed()

    def on_error(self, error: Exception) -> None:
        self.log.end(error)

    def on_completed(self) -> None:
        step = list(takewhile(lambda event: type(event) is not StepEnd, reversed(self.log.items)))[::-1]
        if any(type(event) is StepStart for event in step):  # the loop that it ran on has shut down
            part_ends, end = Draft(step).ending(error=TRUNCATED)
            for part_end in part_ends:
                self.log.append(part_end)
            self.log.append(end)
        self.log.end()

    def _readers_changed(self) -> None:
        if (flow := self._flow) is None:
            return
        flow.hold(self)  # first, so that a reader that catches up on another thread cannot be missed
        readers = self.log.readers
        if not readers or not all(reader.behind for reader in readers):
            flow.release(self)
        if not readers and not self.log.ended:
            flow.request_stop(Stop())


class _Consumer(Reader[Event]):
    def __init__(self, hub: _Hub) -> None:
        super().__init__(hub.log)
        self._hub = hub

    def start(self) -> None:
        if not self._hub.log.ended and self.flow.blocks(self._hub.log.loop):
            raise MisuseError("This broadcast runs on the loop that `.run()` or `for` would block. Await it.")
        super().start()
        self._hub.connect(self.flow)
