from rxllm.protocol.events import Event, StepEnd
from rxllm.runtime.naming import in_specs
from rxllm.runtime.sink import ResultSink
from rxllm.runtime.stream import Operator, operator


@in_specs("sink")
def result() -> Operator[Event, StepEnd]:
    """Gives the last `step.end`, failed or not. A stream that was cut short fails as `truncated-stream`.

    Example:
        ```python
        from rxllm import ErrorInfo, sinks, sources

        model = sources.fake(["At", ErrorInfo("overloaded", "Try later.")])
        end = await sources.chat(model, "Tide?").pipe(sinks.result())
        assert (end.status, end.message.text) == ("failed", "At")
        ```
    """
    return operator(_Result)


class _Result(ResultSink[StepEnd]):
    def conclude(self, end: StepEnd) -> StepEnd:
        return end
