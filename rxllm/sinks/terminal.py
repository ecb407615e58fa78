import sys
from typing import TextIO

from rxllm.protocol.events import (
    Event,
)
from rxllm.protocol.messages import Message
from rxllm.render.terminal import Printing
from rxllm.runtime.naming import in_specs
from rxllm.runtime.stream import Operator, operator


@in_specs("sink")
def terminal(file: TextIO | None = None, *, notes: TextIO | None = None) -> Operator[Event, Message]:
    """Prints the answer to `file` (standard output) as it arrives, and then acts as `final_message`.

    Reasoning, tool calls and usage go to `notes`, which is `file` if that was given, or else standard error.
    """
    return operator(lambda: Printing(file or sys.stdout, notes or file or sys.stderr))
