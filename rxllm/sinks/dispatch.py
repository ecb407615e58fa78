"""The sink that drains a stream into an event target."""

from reactivex import Observable

from rxllm.operators.event_target import TextEventTarget
from rxllm.operators.listeners import with_event_target
from rxllm.protocol.events import Event
from rxllm.protocol.messages import Message
from rxllm.runtime.naming import in_specs
from rxllm.runtime.stream import Operator, Stream
from rxllm.sinks.final_message import final_message


@in_specs("sink", "target")
def dispatch(target: TextEventTarget) -> Operator[Event, Message]:
    """Drains the stream into the target's listeners, and then acts as `final_message`.

    Args:
        target: Holds the listeners. A spec gives the name that it has from `pipelines.register_listener`.

    Example:
        ```python
        from rxllm import TextEventTarget, sinks, sources

        target = TextEventTarget()
        target.on("text.delta", lambda event: print(event.delta, end=""))
        message = await sources.chat(sources.fake("Hi there."), "Hi").pipe(sinks.dispatch(target))
        ```
    """

    def apply(source: Observable[Event]) -> Stream[Message]:
        return final_message()(with_event_target(target)(source))

    return apply
