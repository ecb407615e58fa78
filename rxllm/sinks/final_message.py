from rxllm.protocol.events import Event, StepEnd
from rxllm.protocol.messages import Message
from rxllm.runtime.naming import in_specs
from rxllm.runtime.sink import ResultSink, message_of
from rxllm.runtime.stream import Operator, operator


@in_specs("sink")
def final_message() -> Operator[Event, Message]:
    """The last step's message. Raises `StreamError`, with `.kind` and `.partial`, if that step failed."""
    return operator(_FinalMessage)


class _FinalMessage(ResultSink[Message]):
    def conclude(self, end: StepEnd) -> Message:
        return message_of(end)
