"""Users' `async def` handlers, which run beside a stream."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from inspect import iscoroutine
from typing import Any

from rxllm.parsing.machine import ignore
from rxllm.runtime.loops import call_on
from rxllm.runtime.stage import Stage

_SECONDS_TO_FINISH = 1


class SideTasks:
    """An exception in one fails the stage. If the stage closes first, they get a moment and are cancelled."""

    def __init__(self, stage: Stage[Any, Any]) -> None:
        self._flow = stage.flow
        self._fail: Callable[[Exception], None] = stage.fail
        self._tasks: set[asyncio.Task[object]] = set()
        self._running = 0
        self._afterwards: Callable[[], None] | None = None
        stage.on_close(self._wind_down)

    def add(self, returned: object) -> None:
        """Takes what a handler returned, which from a sync one is nothing to run."""
        if iscoroutine(returned):
            self._running += 1
            call_on(self._flow.loop, partial(self._spawn, returned))

    def then(self, action: Callable[[], None]) -> None:
        self._afterwards = action
        if not self._running:
            action()

    def _spawn(self, work: Coroutine[Any, Any, object]) -> None:
        task = self._flow.spawn(work)
        self._tasks.add(task)
        task.add_done_callback(self._returned)

    def _returned(self, task: asyncio.Task[object]) -> None:
        self._tasks.discard(task)
        self._running -= 1
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            self._fail(error)
        elif self._afterwards and not self._running:
            self._afterwards()

    def _wind_down(self) -> None:
        self._fail, self._afterwards = ignore, None  # they refer to the stage, which can now be freed
        for task in tuple(self._tasks):
            cancel_timer = self._flow.later(_SECONDS_TO_FINISH, task.cancel)
            task.add_done_callback(partial(_call, cancel_timer))


def _call(action: Callable[[], None], _: object) -> None:
    action()
