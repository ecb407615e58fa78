"""Shows a stream in a notebook as it arrives. The drawing is in `render/notebook/`, imported on first use."""

from functools import partial
from typing import Any, Protocol

from rxllm.protocol.errors import TRUNCATED, MisuseError, missing_extra
from rxllm.protocol.events import Event, Labelled, StepEnd
from rxllm.protocol.messages import Message
from rxllm.protocol.showable import Showable
from rxllm.protocol.step_tracker import StepTracker
from rxllm.render.notebook import has_extra
from rxllm.render.notebook.printed import PrintedView
from rxllm.runtime.flow import INTERRUPTED, Stop
from rxllm.runtime.naming import in_specs
from rxllm.runtime.notebook import keeping_transcript, notebook_shell
from rxllm.runtime.sink import Sink, message_of
from rxllm.runtime.stream import Operator, operator


class Results(dict[str, StepEnd], Showable):
    """How each of several streams ended: a dict from its label to its `StepEnd`.

    Example:
        ```python
        from rxllm import sinks, sources

        models = {"a": sources.fake("Noon."), "b": sources.fake("One.")}
        results = await sources.compare(models, "High tide?").pipe(sinks.display())
        assert results["b"].message.text == "One."
        ```
    """


_last: Message | Results | None = None


@in_specs("sink")
def display() -> Operator[Event | Labelled, Any]:
    """Shows the stream live in the running cell, and then acts as `final_message`.

    Labelled streams, as from `sources.compare`, show as columns and give each label's `StepEnd`, failed or
    not. With no notebook, it prints as `terminal` does.

    Example:
        ```python
        from rxllm import sinks, sources

        message = await sources.chat(sources.fake("It is $x^2$."), "The area?").pipe(sinks.display())
        assert message.text == "It is $x^2$."
        ```
    """
    return operator(_Displaying)


def last_displayed() -> Message | Results:
    """What the latest `display` ended with. After an interrupt or an error, that is what had arrived.

    Example:
        ```python
        from rxllm import sinks, sources

        message = await sources.chat(sources.fake("At noon."), "High tide?").pipe(sinks.display())
        assert sinks.last_displayed() == message
        ```
    """
    if _last is None:
        raise MisuseError("No stream has ended in sinks.display() yet.")
    return _last


class _View(Protocol):
    def show(self, label: str | None, event: Event) -> None: ...
    def close(self, value: Message | Results, interrupted: bool) -> None: ...


class _Displaying(Sink[Event | Labelled, Message | Results]):
    def start(self) -> None:
        self._columns: dict[str | None, StepTracker] = {}
        self._view = self._open_view()
        self._concluded = False
        # Set before connecting, so that after a disposal it runs once the request has been closed.
        self.on_close(lambda: self._conclude(INTERRUPTED))
        super().start()

    def on_next(self, item: Event | Labelled) -> None:
        label, event = (item.label, item.event) if isinstance(item, Labelled) else (None, item)
        if label not in self._columns:
            mixes_kinds = self._columns and (label is None or None in self._columns)
            if mixes_kinds or not isinstance(event, Event):
                raise MisuseError(
                    f"sinks.display() shows events, all labelled or none, and got a {type(event).__name__}."
                )
            self._columns[label] = StepTracker(
                keeping_transcript(self.flow, partial(self._view.show, label), label)
            )
        self._columns[label].feed(event)

    def on_error(self, error: Exception) -> None:
        self.guarded(lambda: self._conclude(Stop()))
        self.fail(error)

    def value(self) -> Message | Results:
        ends = self._conclude(self.flow.stop or Stop(error=TRUNCATED))
        return message_of(ends[None]) if None in ends else Results(ends)  # type: ignore[arg-type]

    def _conclude(self, stop: Stop) -> dict[str | None, StepEnd]:
        """Ends any step that is still open as `stop` says."""
        global _last
        columns = self._columns = self._columns or {None: StepTracker(partial(self._view.show, None))}
        ends = {label: tracker.finish(stop.reason, stop.error) for label, tracker in columns.items()}
        if not self._concluded:
            self._concluded = True
            _last = ends[None].message if None in ends else Results(ends)  # type: ignore[arg-type]
            self._view.close(_last, stop is INTERRUPTED)
        return ends

    def _open_view(self) -> _View:
        if (shell := notebook_shell()) is None:
            return PrintedView()
        if not has_extra():
            raise missing_extra("sinks.display()", "notebook")
        from rxllm.render.notebook.live import LiveView

        return LiveView(shell, self)
