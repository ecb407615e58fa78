from rxllm.protocol.events import Event, StepEnd
from rxllm.runtime.naming import in_specs
from rxllm.runtime.sink import ResultSink
from rxllm.runtime.stream import Operator, operator


@in_specs("sink")
def result() -> Operator[Event, StepEnd]:
    """The last `step.end`, failed or not. A stream that was cut short gives a `truncated-stream` failure."""
    return operator(_Result)


class _Result(ResultSink[StepEnd]):
    def conclude(self, end: StepEnd) -> StepEnd:
        return end
