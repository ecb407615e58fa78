"""Redraws a cell's outputs as events arrive."""

from collections import deque
from collections.abc import Mapping
from threading import Lock
from typing import Any

from rxllm.protocol.events import Event, StepEnd
from rxllm.protocol.messages import Message
from rxllm.render.notebook.layout import Layout
from rxllm.render.notebook.markup import AMBER, columns, div, notice
from rxllm.render.notebook.stream_view import StreamView
from rxllm.render.terminal import printable
from rxllm.runtime.stage import Stage

# One piece can be large, such as a long table. So each frame is followed by a pause in proportion to what it
# replaced and to the time it took, which keeps the total cost in proportion to the stream's length.
_TICK = 0.1
_CHARACTERS_A_SECOND = 200_000
_SHARE_OF_TIME = 0.1


class LiveView:
    """Gathers events, and draws them at most ten times a second."""

    def __init__(self, shell: Any, stage: Stage[Any, Any]) -> None:
        self._stage = stage
        self._waiting: deque[tuple[str | None, Event]] = deque()
        self._views: dict[str | None, StreamView] = {}
        self._lock = Lock()  # a stock operator may deliver events on a thread other than the timer's
        self._closed = False
        self._next_frame_at = 0.0
        self._layout = Layout(shell, StreamView().pieces()[0])
        self._cancel_tick = stage.later(_TICK, self._tick)

    def show(self, label: str | None, event: Event) -> None:
        """Takes an event, to be drawn in the next frame."""
        self._waiting.append((label, event))

    def close(self, value: Message | Mapping[str, StepEnd], interrupted: bool) -> None:
        """Draws the last frame."""
        with self._lock:
            self._closed = True
            self._cancel_tick()
            self._catch_up()
            for view in self._views.values():
                view.close()
            pieces = self._pieces()
            if interrupted:
                hint = notice(AMBER, "Interrupted.", "sinks.last_displayed() gives what had arrived.")
                pieces[-1] += div("margin:0 0 6px", hint)
            self._layout.draw(pieces, _plain(value))
        self._layout.stands_for(value)

    def _tick(self) -> None:
        with self._lock:
            if not self._closed:
                self._cancel_tick = self._stage.later(_TICK, self._tick)
                if self._waiting and self._stage.flow.clock() >= self._next_frame_at:
                    self._redraw()

    def _redraw(self) -> None:
        clock = self._stage.flow.clock
        began = clock()
        self._catch_up()
        replaced = self._layout.draw(self._pieces())
        self._next_frame_at = began + max(replaced / _CHARACTERS_A_SECOND, (clock() - began) / _SHARE_OF_TIME)

    def _catch_up(self) -> None:
        while self._waiting:
            label, event = self._waiting.popleft()
            if label not in self._views:
                self._views[label] = StreamView(label)
            self._views[label].feed(event)

    def _pieces(self) -> list[str]:
        if None in self._views:
            return self._views[None].pieces()
        # Outputs cannot stand side by side, so columns are one piece.
        return [columns({str(label): "".join(view.pieces()) for label, view in self._views.items()})]


def _plain(value: Message | Mapping[str, StepEnd]) -> str:
    """For whatever reads a notebook and shows no HTML, which may be a terminal."""
    if isinstance(value, Message):
        return printable(value.text)
    return "\n\n".join(printable(f"{label}: {end.message.text}") for label, end in value.items())
