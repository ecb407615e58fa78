from typing import Unpack

from rxllm.catalog.model import Model
from rxllm.catalog.options import ChatOptions
from rxllm.protocol.messages import Message
from rxllm.protocol.transcript import Input
from rxllm.runtime.stream import Stream
from rxllm.sinks.final_message import final_message
from rxllm.sources.chat import chat


def complete(model: str | Model, input: Input, **options: Unpack[ChatOptions]) -> Stream[Message]:
    """The whole answer, to `await` or `.run()`: `sources.chat` into `sinks.final_message`."""
    return chat(model, input, **options).pipe(final_message())
