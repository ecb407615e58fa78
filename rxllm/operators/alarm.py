from collections.abc import Callable
from math import inf
from typing import Any

from rxllm.parsing.machine import ignore
from rxllm.runtime.flow import Cancel
from rxllm.runtime.stage import Stage


class Alarm:
    """A stage's one timer, which is cancelled when the stage closes. Make it in the stage's `start`."""

    def __init__(self, stage: Stage[Any, Any], action: Callable[[], object]) -> None:
        self._stage: Stage[Any, Any] | None = stage
        self._action, self._clock = action, stage.flow.clock
        self._cancel: Cancel = ignore
        self._due = inf
        stage.on_close(self._close)

    def ring_by(self, due: float) -> None:
        """Runs the action at `due`, on the flow's clock, unless the alarm is set for an earlier time."""
        if due < self._due and (stage := self._stage):
            self._cancel()
            self._due = due
            self._cancel = stage.later(max(due - self._clock(), 0), self._ring)

    def _ring(self) -> None:
        self._due = inf
        self._action()

    def _close(self) -> None:
        self._cancel()
        self._stage = None  # no reference cycle is left, so the stage is freed at once
        self._action = self._cancel = ignore
