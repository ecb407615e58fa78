"""Prints a stream as it arrives."""

import sys
from typing import TextIO

from rxllm.protocol.errors import MisuseError
from rxllm.protocol.events import Event
from rxllm.protocol.messages import Message
from rxllm.render.terminal import Printing
from rxllm.runtime.naming import in_specs
from rxllm.runtime.stream import Operator, operator


@in_specs("sink")
def terminal(file: TextIO | None = None, *, notes: TextIO | None = None) -> Operator[Event, Message]:
    """Prints the answer to `file` (standard output) as it arrives, and then acts as `final_message`.

    Args:
        file: Where the answer goes.
        notes: Where reasoning, tool calls, sub-agents and usage go. By default that is `file` if it was
            given, or else standard error.

    Example:
        ```python
        from rxllm import sinks, sources

        message = await sources.chat(sources.fake("At noon."), "High tide?").pipe(sinks.terminal())
        assert message.text == "At noon."
        ```
    """
    for given in (file, notes):
        if given is not None and not hasattr(given, "write"):
            raise MisuseError(f'terminal writes to an open file, as from open(path, "w"), not to {given!r}.')
    return operator(lambda: Printing(file or sys.stdout, notes or file or sys.stderr))
