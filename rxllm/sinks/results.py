"""Sinks that give how a stream ended."""

from collections import defaultdict

from rxllm.protocol.events import Labelled, StepEnd
from rxllm.runtime.stage import Stage
from rxllm.runtime.stream import Operator, operator
from rxllm.sinks.result import _Result


def results() -> Operator[Labelled, dict[str, StepEnd]]:
    """For `sources.compare`: each stream's `result`, by label."""
    return operator(_Results)


class _Results(Stage[Labelled, dict[str, StepEnd]]):
    def __init__(self) -> None:
        self._lanes: defaultdict[str, _Result] = defaultdict(_Result)

    def on_next(self, item: Labelled) -> None:
        self._lanes[item.label].on_next(item.event)

    def on_completed(self) -> None:
        self.guarded(lambda: self.emit({label: lane.last_end() for label, lane in self._lanes.items()}))
        self.complete()
