"""A conversation: the only input that a wire accepts."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, overload

import msgspec
from msgspec import Struct

from rxllm.protocol.errors import MisuseError
from rxllm.protocol.json import dumps
from rxllm.protocol.loose_input import to_message
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import ToolSpec
from rxllm.protocol.showable import Showable

FORMAT = "rxllm.transcript"
VERSION = 1


class Transcript(Struct, Showable, frozen=True):
    """An immutable sequence of messages. `transcript + more` takes anything that `normalize` does."""

    messages: tuple[Message, ...] = ()

    def __post_init__(self) -> None:
        if type(self.messages) is not tuple or set(map(type, self.messages)) - {Message}:
            msgspec.structs.force_setattr(self, "messages", normalize(self.messages).messages)

    def __iter__(self) -> Iterator[Message]:
        return iter(self.messages)

    def __len__(self) -> int:
        return len(self.messages)

    @overload
    def __getitem__(self, at: int) -> Message: ...
    @overload
    def __getitem__(self, at: slice) -> "Transcript": ...
    def __getitem__(self, at: int | slice) -> "Message | Transcript":
        return Transcript(self.messages[at]) if isinstance(at, slice) else self.messages[at]

    def __add__(self, more: "Input") -> "Transcript":
        return Transcript(self.messages + normalize(more).messages)

    @property
    def system(self) -> str:
        """The current system prompt: the text of every system message, then the sections that remain."""
        changes = [message for message in self.messages if message.role == "system"]
        sections = {name: text for message in changes for name, text in (message.sections or {}).items()}
        return "\n\n".join(filter(None, [*(message.text for message in changes), *sections.values()]))

    def tools(self, initial: Iterable[ToolSpec] = ()) -> tuple[ToolSpec, ...]:
        """The tools on offer once the system messages have added and removed theirs."""
        tools = {tool.name: tool for tool in initial}
        for message in self.messages:
            if message.role == "system":
                for name in message.remove_tools:
                    tools.pop(name, None)
                tools.update({tool.name: tool for tool in message.add_tools})
        return tuple(tools.values())

    def to_json(self) -> str:
        return dumps({"format": FORMAT, "version": VERSION, "messages": self.messages}).decode()

    @classmethod
    def from_json(cls, text: str | bytes) -> "Transcript":
        """Loads what `to_json` wrote."""
        import json  # unlike msgspec, it reads the encodings that editors save in, and names the line

        try:
            saved = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
            if not isinstance(saved, dict) or saved.get("format") != FORMAT:
                raise ValueError(f'it does not say "format": "{FORMAT}"')
            if saved.get("version") != VERSION:
                raise ValueError(f"its version is {saved.get('version')!r}, and this rxllm reads {VERSION}")
            return msgspec.convert(saved, cls)
        except (ValueError, RecursionError) as error:
            raise MisuseError(f"Cannot load this transcript: {error}") from None


Input = str | Message | Mapping[str, Any] | Transcript | Iterable[str | Message | Mapping[str, Any]]


def normalize(input: Input) -> Transcript:
    """A transcript from a string, our messages, OpenAI-style dicts, or a list that mixes them."""
    if isinstance(input, Transcript):
        return input
    one = isinstance(input, str | Message | Mapping) or not isinstance(input, Iterable)
    items: Any = [input] if one else input
    return Transcript(tuple(to_message(item, position) for position, item in enumerate(items)))
