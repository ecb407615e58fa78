from rxllm.protocol.events import Event, StepEnd
from rxllm.protocol.messages import Message
from rxllm.runtime.naming import in_specs
from rxllm.runtime.sink import ResultSink, message_of
from rxllm.runtime.stream import Operator, operator


@in_specs("sink")
def final_message() -> Operator[Event, Message]:
    """Gives the last step's message.

    Raises:
        StreamError: That step failed. `kind` says how, and `partial` is what had arrived.

    Example:
        ```python
        from rxllm import sinks, sources

        message = await sources.chat(sources.fake("At noon."), "Tide?").pipe(sinks.final_message())
        assert message.text == "At noon."
        ```
    """
    return operator(_FinalMessage)


class _FinalMessage(ResultSink[Message]):
    def conclude(self, end: StepEnd) -> Message:
        return message_of(end)
