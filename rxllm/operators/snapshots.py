from threading import Lock

from rxllm.protocol.draft import Draft
from rxllm.protocol.events import Event, StepEnd, StepStart
from rxllm.protocol.messages import Message
from rxllm.runtime.naming import in_specs
from rxllm.runtime.stage import Stage
from rxllm.runtime.stream import Operator, operator


@in_specs("operator")
def snapshots() -> Operator[Event, "Snapshot"]:
    """Emits a `Snapshot` for each event: the event, and the message so far.

    The message is built only if it is read, so a UI can skip snapshots at no cost.

    Example:
        ```python
        from rxllm import operators as ops, sources

        async for snapshot in sources.chat(sources.fake("At noon."), "When?").pipe(ops.snapshots()):
            print(snapshot.event.type, snapshot.message.text)
        ```
    """
    return operator(_Snapshotting)


class _Step:
    """The events of one step, from which the message after any number of them can be built."""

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
    """An event, and the step's message as it stood just after. It never changes.

    `ops.snapshots` makes these.

    Attributes:
        event: The event.
        message: The step's message, up to and including this event.

    Example:
        ```python
        from rxllm import operators as ops, sources

        last = await sources.chat(sources.fake("At noon."), "When?").pipe(ops.snapshots())
        assert (last.event.type, last.message.text) == ("step.end", "At noon.")
        ```
    """

    __slots__ = ("_count", "_message", "event")
    __match_args__ = ("event", "message")

    def __init__(self, event: Event, message: Message | _Step, _count: int = 0) -> None:
        self.event, self._message, self._count = event, message, _count

    @property
    def message(self) -> Message:
        """The message so far, which is built on first use."""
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
            self.emit(Snapshot(event, step))
