"""Redraws a cell's output as events arrive."""

from collections import deque
from collections.abc import Mapping
from threading import Lock
from typing import Any

from rxllm.protocol.events import Event, StepEnd
from rxllm.protocol.messages import Message
from rxllm.render.notebook.cell import CellOutput
from rxllm.render.notebook.markup import AMBER, columns, notice, page
from rxllm.render.notebook.stream_view import StreamView
from rxllm.render.terminal import printable
from rxllm.runtime.stage import Stage

# A frame is the whole output, so frames get dearer as it grows. Each is followed by a pause in proportion
# to its size and to the time it took, which keeps their total cost in proportion to the stream's length.
_TICK = 0.1
_CHARACTERS_A_SECOND = 200_000
_SHARE_OF_TIME = 0.1


class LiveView:
    def __init__(self, shell: Any, stage: Stage[Any, Any]) -> None:
        self._stage = stage
        self._waiting: deque[tuple[str | None, Event]] = deque()
        self._views: dict[str | None, StreamView] = {}
        self._lock = Lock()  # a stock operator may deliver events on a thread other than the timer's
        self._closed = False
        self._next_frame_at = 0.0
        self._output = CellOutput(shell, page(StreamView().html()))
        self._cancel_tick = stage.later(_TICK, self._tick)

    def show(self, label: str | None, event: Event) -> None:
        self._waiting.append((label, event))

    def close(self, value: Message | Mapping[str, StepEnd], interrupted: bool) -> None:
        with self._lock:
            self._closed = True
            self._cancel_tick()
            self._catch_up()
            for view in self._views.values():
                view.close()
            hint = notice(AMBER, "Interrupted.", "sinks.last_displayed() gives what had arrived.")
            self._output.redraw(page(self._html() + hint * interrupted), _plain(value))
        self._output.stands_for(value)

    def _tick(self) -> None:
        """Goes on in silence too: ipykernel notices an interrupt of `await` only when its loop wakes."""
        with self._lock:
            if not self._closed:
                self._cancel_tick = self._stage.later(_TICK, self._tick)
                if self._waiting and self._stage.flow.clock() >= self._next_frame_at:
                    self._redraw()

    def _redraw(self) -> None:
        clock = self._stage.flow.clock
        began = clock()
        self._catch_up()
        html = page(self._html())
        self._output.redraw(html)
        self._next_frame_at = began + max(
            len(html) / _CHARACTERS_A_SECOND, (clock() - began) / _SHARE_OF_TIME
        )

    def _catch_up(self) -> None:
        while self._waiting:
            label, event = self._waiting.popleft()
            if label not in self._views:
                self._views[label] = StreamView(label)
            self._views[label].feed(event)

    def _html(self) -> str:
        if None in self._views:
            return self._views[None].html()
        return columns({str(label): view.html() for label, view in self._views.items()})


def _plain(value: Message | Mapping[str, StepEnd]) -> str:
    """For whatever reads a notebook and shows no HTML, which may be a terminal."""
    if isinstance(value, Message):
        return printable(value.text)
    return "\n\n".join(printable(f"{label}: {end.message.text}") for label, end in value.items())
