from threading import Lock

from rxllm.protocol.draft import Draft
from rxllm.protocol.events import Event, StepEnd, StepStart
from rxllm.protocol.messages import Message
from rxllm.runtime.naming import in_specs
from rxllm.runtime.stage import Stage
from rxllm.runtime.stream import Operator, operator


@in_specs("operator")
def snapshots() -> Operator[Event, "Snapshot"]:
    """Gives each event with the message so far. The message is built only if it is read."""
    return operator(_Snapshotting)


class _Step:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self._draft = Draft(self.events)
        self._lock = Lock()  # snapshots are read on any thread

    def message(self, count: int) -> Message:
        with self._lock:
            if count < self._draft.read:
                self._draft = Draft(self.events)
            return self._draft.message(count)


class Snapshot:
    """An event, and the step's message as it stood just after. It never changes."""

    __slots__ = ("_count", "_message", "event")
    __match_args__ = ("event", "message")

    def __init__(self, event: Event, message: Message | _Step, count: int) -> None:
        self.event, self._message, self._count = event, message, count

    @property
    def message(self) -> Message:
        message = self._message
        if isinstance(message, _Step):
            message = self._message = message.message(self._count)
        return message

    def __repr__(self) -> str:
        return f"Snapshot({self.event!r}, {self.message!r})"


class _Snapshotting(Stage[Event, Snapshot]):
    def __init__(self) -> None:
        self._step: _Step | Message = _Step()

    def on_next(self, event: Event) -> None:
        if type(event) is StepStart:
            self._step = _Step()
        elif type(event) is StepEnd:
            self._step = Message("assistant") if event.retrying else event.message
        step = self._step
        if type(step) is _Step:
            step.events.append(event)
            self.emit(Snapshot(event, step, len(step.events)))
        else:
            self.emit(Snapshot(event, step, 0))
