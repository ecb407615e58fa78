"""A conversation: the only input that a wire accepts."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, overload

import msgspec
from msgspec import Struct

from rxllm.protocol.errors import MisuseError
from rxllm.protocol.json import dumps
from rxllm.protocol.loose_input import to_messages
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import ToolSpec
from rxllm.protocol.showable import Showable

# The labels of a saved transcript.
FORMAT = "rxllm.transcript"
VERSION = 1


class Transcript(Struct, Showable, frozen=True, gc=False):
    """An immutable sequence of messages.

    It can be indexed, sliced and iterated. `transcript + more` makes a longer one, from any input.

    Args:
        messages: The messages, or anything else that `normalize` takes.

    Example:
        ```python
        from rxllm import Transcript

        transcript = Transcript(["Tide?"]) + {"role": "assistant", "content": "Noon."}
        assert [message.role for message in transcript] == ["user", "assistant"]
        ```
    """

    messages: tuple[Message, ...] = ()

    if TYPE_CHECKING:  # `__post_init__` converts the argument

        def __init__(self, messages: "Input" = ()) -> None: ...

    def __post_init__(self) -> None:
        if type(self.messages) is not tuple or set(map(type, self.messages)) - {Message}:
            msgspec.structs.force_setattr(self, "messages", to_messages(_items(self.messages)))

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
        return Transcript(to_messages(_items(more), self.messages))

    @property
    def system(self) -> str:
        """The current system prompt: the text of every system message, then the sections that remain.

        Example:
            ```python
            from rxllm import Message, normalize

            assert normalize([Message.system("Be brief."), "Tide?"]).system == "Be brief."
            ```
        """
        changes = [message for message in self.messages if message.role == "system"]
        sections = {name: text for message in changes for name, text in (message.sections or {}).items()}
        return "\n\n".join(filter(None, [*(message.text for message in changes), *sections.values()]))

    def tools(self, initial: Iterable[ToolSpec] = ()) -> tuple[ToolSpec, ...]:
        """Returns the tools on offer once the system messages have added and removed theirs.

        Args:
            initial: The tools on offer before the first message.

        Example:
            ```python
            from rxllm import Message, ToolSpec, normalize

            tide = ToolSpec("tide", "Gives the next high tide.", {"type": "object"})
            assert normalize(Message.system(remove_tools=["tide"])).tools([tide]) == ()
            ```
        """
        tools = {tool.name: tool for tool in initial}
        for message in self.messages:
            if message.role == "system":
                for name in message.remove_tools:
                    tools.pop(name, None)
                tools.update({tool.name: tool for tool in message.add_tools})
        return tuple(tools.values())

    def to_json(self) -> str:
        """Returns the whole transcript as versioned JSON, with its signatures and usage. Bytes are base64.

        Example:
            ```python
            from rxllm import Transcript, normalize

            transcript = normalize("Tide?")
            assert Transcript.from_json(transcript.to_json()) == transcript
            ```
        """
        return dumps({"format": FORMAT, "version": VERSION, "messages": self.messages}).decode()

    @classmethod
    def from_json(cls, text: str | bytes) -> "Transcript":
        """Loads what `to_json` wrote.

        Args:
            text: The JSON, as a string or as bytes in UTF-8, UTF-16 or UTF-32.

        Raises:
            MisuseError: It is not a transcript, is damaged, or is of another version.

        Example:
            ```python
            from rxllm import Transcript, normalize

            transcript = normalize("Tide?")
            assert Transcript.from_json(transcript.to_json()) == transcript
            ```
        """
        import json  # unlike msgspec, it reads the encodings that editors save in, and names the line

        try:
            text = text.removeprefix("\ufeff") if isinstance(text, str) else text
            saved = json.loads(text, parse_constant=_refuse_constant)
            if not isinstance(saved, dict) or saved.get("format") != FORMAT:
                raise ValueError(f'it does not say "format": "{FORMAT}"')
            if saved.get("version") != VERSION:
                raise ValueError(f"its version is {saved.get('version')!r}, and this rxllm reads {VERSION}")
            if "messages" not in saved:
                raise ValueError('it has no "messages"')
            transcript = msgspec.convert(saved, cls)
            _check_keys(saved["messages"], transcript.messages, "$.messages")
            return transcript
        except json.JSONDecodeError as error:
            raise MisuseError(f"Cannot load this transcript: it is not JSON. {error}") from None
        except (ValueError, RecursionError) as error:
            raise MisuseError(f"Cannot load this transcript: {error}") from None


def _refuse_constant(name: str) -> None:
    raise ValueError(f"it holds {name}, which is not a JSON value")


def _check_keys(saved: list[dict[str, Any]], loaded: Sequence[Struct], path: str) -> None:
    """msgspec skips a key that it does not know, which would lose a misspelt `content` in silence."""
    for at, (fields, struct) in enumerate(zip(saved, loaded, strict=True)):
        for key in fields:
            if key != "type" and key not in struct.__struct_fields__:
                raise ValueError(f"unknown key {key!r} - at `{path}[{at}]`")
            if key in ("content", "attachments", "citations") and isinstance(fields[key], list):
                _check_keys(fields[key], getattr(struct, key), f"{path}[{at}].{key}")


class SdkObject(Protocol):
    """A message or item of a vendor's SDK, which is a pydantic model."""

    def model_dump(self) -> dict[str, Any]:
        """Returns its fields."""


# What every function that takes a conversation accepts.
Item = str | Message | Mapping[str, Any] | SdkObject
Input = Item | Transcript | Iterable[Item]


def normalize(input: Input) -> Transcript:
    """Makes a transcript from input as you have it. docs/input.md lists what is read.

    Args:
        input: A string, a `Message`, an OpenAI chat message, a Responses item or an Anthropic message, or
            an iterable that mixes them. The last three may be dicts or the SDKs' objects. A `Transcript`
            is returned as it is.

    Raises:
        MisuseError: Something cannot be read. The error gives its position and the cause.

    Example:
        ```python
        from rxllm import normalize

        call = {"type": "function_call", "call_id": "call_1", "name": "tide", "arguments": "{}"}
        result = {"role": "tool", "tool_call_id": "call_1", "content": "Noon."}
        transcript = normalize(["Tide?", call, result])
        assert [message.role for message in transcript] == ["user", "assistant", "tool"]
        ```
    """
    return input if isinstance(input, Transcript) else Transcript(to_messages(_items(input)))


def _items(input: Any) -> Sequence[object]:
    if isinstance(input, (list, tuple)):
        return input
    if hasattr(input, "columns"):  # a DataFrame would be read as its column names
        raise MisuseError("An input is text or messages, not a table. Make it text, as with df.to_csv().")
    # A pydantic model is iterable too, by its fields.
    is_one = isinstance(input, (str, Message, dict, bytes, Mapping)) or hasattr(input, "model_dump")
    return [input] if is_one or not isinstance(input, Iterable) else list(input)
