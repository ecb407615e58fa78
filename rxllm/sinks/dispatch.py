from reactivex import Observable

from rxllm.operators.event_target import TextEventTarget
from rxllm.operators.listeners import with_event_target
from rxllm.protocol.events import Event
from rxllm.protocol.messages import Message
from rxllm.runtime.naming import named
from rxllm.runtime.stream import Operator, Stream
from rxllm.sinks.final_message import final_message


@named
def dispatch(target: TextEventTarget) -> Operator[Event, Message]:
    """Drains the stream into the target's listeners, and then acts as `final_message`."""

    def apply(source: Observable[Event]) -> Stream[Message]:
        return final_message()(with_event_target(target)(source))

    return apply
