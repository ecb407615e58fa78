"""Collects messages, and joins the pieces of one assistant's turn.

The Responses API writes a turn as several items, and Anthropic's takes one that is split over several
messages. Reasoning must stay with the calls that it led to, and parallel calls must stay together.
"""

from msgspec.structs import replace

from rxllm.protocol.messages import Message
from rxllm.protocol.parts import Part, Reasoning


class Conversation:
    """The messages read so far, after the `earlier` ones."""

    def __init__(self, earlier: tuple[Message, ...] = ()) -> None:
        self._messages = list(earlier)
        self._joined: list[Part] = []  # parts that are yet to be added to the last message
        self._ends_in_piece = bool(earlier) and _ends_in_reasoning(earlier[-1])

    def add_whole(self, message: Message) -> None:
        """Adds a message that joins nothing before it."""
        if self._joined:
            self._join()
        self._messages.append(message)
        self._ends_in_piece = False

    def add(self, message: Message, is_piece: bool = False) -> None:
        """Adds a message. Two assistant's messages in a row become one if either is only a piece."""
        if (is_piece or self._ends_in_piece) and self._messages and _one_turn(self._messages[-1], message):
            self._joined += message.content
            if message.wire and not self._messages[-1].wire:
                self._messages[-1] = replace(self._messages[-1], wire=message.wire)
        else:
            self.add_whole(message)
        self._ends_in_piece = is_piece

    def messages(self) -> tuple[Message, ...]:
        """Returns all of the messages."""
        if self._joined:
            self._join()
        return tuple(self._messages)

    def _join(self) -> None:
        last = self._messages[-1]
        self._messages[-1] = replace(last, content=(*last.content, *self._joined))
        self._joined = []


def _ends_in_reasoning(message: Message) -> bool:
    return bool(message.wire and message.content) and isinstance(message.content[-1], Reasoning)


def _one_turn(first: Message, second: Message) -> bool:
    if first.role != "assistant" or second.role != "assistant" or first.name != second.name:
        return False
    is_whole_answer = first.status or first.model or second.model
    wires_differ = first.wire and second.wire and first.wire != second.wire
    return not is_whole_answer and not wires_differ
