"""One request, and its whole answer."""

from functools import partial
from typing import Any, Unpack

from rxllm.catalog.options import ChatOptions
from rxllm.protocol.events import StepEnd
from rxllm.protocol.messages import Message
from rxllm.protocol.transcript import Input
from rxllm.requesting.model_function import ModelLike
from rxllm.runtime.sink import ResultSink, message_of
from rxllm.runtime.stream import Stream
from rxllm.sources.chat import chat
from rxllm.tools.output import read_output


def complete(model: ModelLike, input: Input, **options: Unpack[ChatOptions]) -> Stream[Message]:
    """Asks once, and gives the whole answer. `await` it or `.run()` it.

    Args:
        model: "provider/id", a `Model`, or a function, as for `sources.chat`.
        input: A string, or messages.
        **options: The rest are the options of `sources.chat`, such as `system`, `output` and `max_tokens`.

    Raises:
        StreamError: The request failed. `partial` is what had arrived.
        OutputError: The answer does not fit `output=`. `partial` is the message, with its usage.

    Example:
        ```python
        from rxllm import pipelines, sources

        message = await pipelines.complete(sources.fake("Paris."), "What is the capital of France?")
        assert message.text == "Paris."
        ```
    """
    return Stream(partial(_CheckedMessage, options.get("output")), chat(model, input, **options))


class _CheckedMessage(ResultSink[Message]):
    def __init__(self, output: Any) -> None:
        self._output = output

    def conclude(self, end: StepEnd) -> Message:
        message = message_of(end)
        # A model that calls a tool has not answered yet, and a stopped caller wants what had arrived.
        if self._output is not None and not message.tool_calls and end.status != "cancelled":
            read_output(message, self._output)
        return message
