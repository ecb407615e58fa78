from collections import defaultdict

from rxllm.protocol.events import Labelled, StepEnd
from rxllm.protocol.step_tracker import StepTracker
from rxllm.runtime.naming import in_specs
from rxllm.runtime.sink import Sink, outcome_of
from rxllm.runtime.stream import Operator, operator


@in_specs("sink")
def results() -> Operator[Labelled, dict[str, StepEnd]]:
    """Gives the last `step.end` of each stream of `sources.compare`, by label.

    Example:
        ```python
        from rxllm import sinks, sources

        one, two = (sources.chat(sources.fake(text), "Tide?") for text in ("Noon.", "Six."))
        ends = await sources.compare({"one": one, "two": two}).pipe(sinks.results())
        assert ends["two"].message.text == "Six."
        ```
    """
    return operator(_Results)


class _Results(Sink[Labelled, dict[str, StepEnd]]):
    def __init__(self) -> None:
        self._lanes: defaultdict[str, StepTracker] = defaultdict(StepTracker)

    def on_next(self, item: Labelled) -> None:
        self._lanes[item.label].feed(item.event)

    def value(self) -> dict[str, StepEnd]:
        return {label: outcome_of(tracker, self.flow) for label, tracker in self._lanes.items()}
