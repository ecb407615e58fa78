"""Shows a stream in a notebook as it arrives. The drawing is in `notebook/`, imported on first use."""

from importlib.util import find_spec
from typing import Any, Protocol

from rxllm.protocol.draft import Draft
from rxllm.protocol.errors import TRUNCATED, ErrorInfo, MisuseError, missing_extra
from rxllm.protocol.events import Event, Labelled, StepEnd
from rxllm.protocol.messages import Message
from rxllm.protocol.showable import Showable, render_with
from rxllm.render.notebook.kernel import notebook_shell
from rxllm.render.notebook.printed import PrintedView
from rxllm.runtime.flow import CTRL_C
from rxllm.runtime.sink import ResultSink, message_of
from rxllm.runtime.stage import Stage
from rxllm.runtime.stream import Operator, operator


class Results(dict[str, StepEnd], Showable):
    """How each of several streams ended, by label."""


_last: Message | Results | None = None


def display() -> Operator[Event | Labelled, Any]:
    """Shows the stream live in the running cell, and then acts as `final_message`.

    Labelled streams, as from `sources.compare`, show as columns and give each label's `StepEnd`, failed or
    not. With no notebook, it prints as `terminal` does.
    """
    return operator(_Displaying)


def last_displayed() -> Message | Results:
    """What the latest `display` ended with. After an interrupt or an error, that is what had arrived."""
    if _last is None:
        raise MisuseError("No stream has ended in sinks.display() yet.")
    return _last


class _View(Protocol):
    def show(self, label: str | None, event: Event) -> None: ...
    def close(self, value: Message | Results, interrupted: bool) -> None: ...


class _Column(ResultSink[StepEnd]):
    """Follows the events of one label, to say how they ended."""

    def missing_events(self, error: ErrorInfo | None) -> list[Event]:
        """What would end the open step, if there is one."""
        if self._closed_end():
            return []
        part_ends, end = Draft(self._open_step).ending("cancelled", error)
        return [*part_ends, end]


class _Displaying(Stage[Event | Labelled, Message | Results]):
    def start(self) -> None:
        self._lanes: dict[str | None, _Column] = {}
        self._results = Results()
        self._view = self._open_view()
        self._concluded = False
        # An interrupt disposes. Set before connecting, so that it runs after the request has been closed.
        self.on_close(lambda: self._conclude(interrupted=True))
        self.connect()

    def on_next(self, item: Event | Labelled) -> None:
        label, event = (item.label, item.event) if isinstance(item, Labelled) else (None, item)
        if label not in self._lanes:
            if not isinstance(event, Event) or (self._lanes and (label is None or None in self._lanes)):
                raise MisuseError(
                    f"sinks.display() shows events, all labelled or none, and got a {type(event).__name__}."
                )
            self._lanes[label] = _Column()
        self._lanes[label].on_next(event)
        self._view.show(label, event)

    def on_completed(self) -> None:
        self.guarded(self._deliver)
        self.complete()

    def on_error(self, error: Exception) -> None:
        self.guarded(self._conclude)
        self.fail(error)

    def _deliver(self) -> None:
        self._conclude(TRUNCATED)
        self.emit(message_of(self._lanes[None].last_end()) if None in self._lanes else self._results)

    def _conclude(self, error: ErrorInfo | None = None, interrupted: bool = False) -> None:
        global _last
        if self._concluded:
            return
        self._concluded = True
        self._lanes = self._lanes or {None: _Column()}
        for label, lane in self._lanes.items():
            for event in lane.missing_events(error):
                lane.on_next(event)
                self._view.show(label, event)
            if label is not None:
                self._results[label] = lane.last_end()
        _last = self._lanes[None].last_end().message if None in self._lanes else self._results
        self._view.close(_last, interrupted or self.flow.stop is CTRL_C)

    def _open_view(self) -> _View:
        if (shell := notebook_shell()) is None:
            return PrintedView()
        if not _has_extra():
            raise missing_extra("sinks.display()", "notebook")
        from rxllm.render.notebook.live import LiveView

        return LiveView(shell, self)


def _has_extra() -> bool:
    return all(map(find_spec, ("markdown_it", "pygments")))


def _rich_repr(value: Any) -> str | None:
    if not _has_extra():
        return None
    from rxllm.render.notebook.reprs import html_of

    return html_of(value)


render_with(_rich_repr)
