from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from reactivex import Observable

from rxllm.operators.misuse import require_streams
from rxllm.operators.stopping import Stopping
from rxllm.protocol.events import Event, Labelled, StepStart
from rxllm.protocol.parts import ToolCall
from rxllm.runtime.naming import in_specs
from rxllm.runtime.stage import Stage
from rxllm.runtime.stream import Stream


@in_specs("source", "sources")
def compare(*sources: Observable[Event] | Mapping[str, Observable[Event]]) -> Stream[Labelled]:
    """Runs several streams at once, and merges their events as `Labelled(label, event)`.

    Args:
        *sources: Streams, which are labelled by their models, or dicts from label to stream.

    Example:
        ```python
        from rxllm import sinks, sources

        models = {"short": sources.fake("Noon."), "long": sources.fake("At noon.")}
        both = sources.compare({label: sources.chat(model, "Tide?") for label, model in models.items()})
        ends = await both.pipe(sinks.results())
        assert ends["short"].message.text == "Noon."
        ```
    """
    lanes: list[tuple[str | None, Observable[Event]]] = []
    for given in sources:
        lanes += given.items() if isinstance(given, Mapping) else [(None, given)]
    require_streams("compare", [source for _, source in lanes] or [None])
    return Stream(partial(_Comparing, lanes))


class _Comparing(Stage[Any, Labelled]):
    def __init__(self, lanes: list[tuple[str | None, Observable[Event]]]) -> None:
        self._lanes = lanes
        self._labels = {label for label, _ in lanes if label is not None}
        self._running = len(lanes)

    def start(self) -> None:
        for label, source in self._lanes:
            lane = _Labelling(self, label)
            hooks = tuple(partial(lane.around_tool, hook) for hook in self.flow.downstream.around_tool)
            branch = self.branch(self.flow.downstream._replace(around_tool=hooks))
            self.on_close(Stream(Stopping, source).attach(lane, branch).dispose)

    def label_for(self, first: Event) -> str:
        name = label = (first.model if isinstance(first, StepStart) else None) or "stream"
        copies = 1
        while label in self._labels:
            copies += 1
            label = f"{name} ({copies})"
        self._labels.add(label)
        return label

    def on_completed(self) -> None:
        self._running -= 1
        if not self._running:
            self.complete()


class _Labelling:
    def __init__(self, merged: _Comparing, label: str | None) -> None:
        self._merged, self._label = merged, label
        self.on_error, self.on_completed = merged.on_error, merged.on_completed

    def on_next(self, event: Event) -> None:
        if self._label is None:
            self._label = self._merged.label_for(event)
        self._merged.emit(Labelled(self._label, event))

    def around_tool(self, hook: Callable[..., Any], lanes: tuple[str, ...], call: ToolCall) -> Any:
        """Adds the label to the lanes that a hook is given, as it is added to the events."""
        outer = self._merged.flow.downstream.lanes
        return hook((*outer, self._label or "stream", *lanes[len(outer) :]), call)
