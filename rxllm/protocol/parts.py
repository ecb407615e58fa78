"""What a message is made of.

`provider_data` holds whatever else the wire that wrote a part needs to get back. Other wires ignore it.
`timing` says when a streamed part arrived. Like any clock reading it differs from run to run, so it is left
out of equality, hashes and reprs.
"""

from typing import Any, ClassVar, Literal

from msgspec import Struct
from msgspec.structs import astuple, replace

from rxllm.protocol.part_facts import Citation as Citation
from rxllm.protocol.part_facts import Logprob, PartTiming

# Marks the end of a prefix that the provider should cache, for minutes or for an hour.
CacheMarker = Literal["short", "long"]


class _Part(
    Struct, frozen=True, gc=False, kw_only=True, tag_field="type", omit_defaults=True, repr_omit_defaults=True
):
    timing: PartTiming | None = None  # keyword-only, which makes it the last field of every part

    def __eq__(self, other: Any) -> bool:
        return astuple(self)[:-1] == astuple(other)[:-1] if type(other) is type(self) else NotImplemented

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(astuple(self)[:-1])

    def __repr__(self) -> str:
        return super(_Part, replace(self, timing=None)).__repr__()


class Text(_Part, frozen=True, tag="text"):
    """Text that a user, a model or the system prompt says.

    Args:
        text: The text.
        citations: The sources that the model gave for it.
        provider_data: What the wire that wrote this part needs to get back. Other wires ignore it.
        cache: `"short"` or `"long"` asks the provider to cache the prompt up to and including this part.
        logprobs: Its tokens and their log probabilities, if `logprobs=` asked for them. They are never sent.
        timing: When it arrived, if it was streamed.

    Example:
        ```python
        from rxllm import Message, Text

        message = Message.user(Text("A long manual. ", cache="long"), "What does it say?")
        assert message.text == "A long manual. What does it say?"
        ```
    """

    type: ClassVar[Literal["text"]] = "text"
    text: str
    citations: tuple[Citation, ...] = ()
    provider_data: dict[str, Any] | None = None
    cache: CacheMarker | None = None
    logprobs: tuple[Logprob, ...] = ()


class Reasoning(_Part, frozen=True, tag="reasoning"):
    """What a model thought before it answered, or a summary of that.

    Args:
        text: The readable reasoning. It is empty if the provider hides it.
        signature: The provider's proof that the text is unchanged. It goes back only to the same model.
        encrypted_content: Reasoning that only the provider can read. It goes back only to the same model.
        provider_data: What the wire that wrote this part needs to get back. Other wires ignore it.
        timing: When it arrived, if it was streamed.

    Example:
        ```python
        from rxllm import Reasoning, sinks, sources

        model = sources.fake([Reasoning("The moon pulls."), "Twice a day."])
        message = await sources.chat(model, "How often?").pipe(sinks.final_message())
        assert message.reasoning == "The moon pulls."
        ```
    """

    type: ClassVar[Literal["reasoning"]] = "reasoning"
    text: str
    signature: str | None = None
    encrypted_content: str | None = None
    provider_data: dict[str, Any] | None = None


class Refusal(_Part, frozen=True, tag="refusal"):
    """A model's statement that it will not answer, from an API that tells this apart from text.

    Args:
        text: What the model said.
        provider_data: What the wire that wrote this part needs to get back. Other wires ignore it.
        timing: When it arrived, if it was streamed.

    Example:
        ```python
        from rxllm import Message, Refusal

        message = Message.assistant(Refusal("I cannot help with that."))
        assert message.refusal and not message.text
        ```
    """

    type: ClassVar[Literal["refusal"]] = "refusal"
    text: str
    provider_data: dict[str, Any] | None = None


class ToolCall(_Part, frozen=True, tag="tool-call"):
    """A model's request that the client run a tool.

    Args:
        id: Pairs the call with its `ToolResult`.
        name: The tool's name.
        arguments: The parsed arguments. `None` means that the call is invalid and must not run.
        arguments_text: The arguments as the model wrote them.
        error: Why the call is invalid.
        provider_data: What the wire that wrote this part needs to get back. Other wires ignore it.
        cache: `"short"` or `"long"` asks the provider to cache the prompt up to and including this part.
        timing: When it arrived, if it was streamed.

    Example:
        ```python
        from rxllm import Message, ToolCall

        message = Message.assistant(ToolCall("call_1", "tide", {"port": "Orla"}))
        assert message.tool_calls[0].arguments == {"port": "Orla"}
        ```
    """

    type: ClassVar[Literal["tool-call"]] = "tool-call"
    id: str
    name: str
    arguments: dict[str, Any] | None
    arguments_text: str = ""
    error: str | None = None
    provider_data: dict[str, Any] | None = None
    cache: CacheMarker | None = None


class _Attachment(_Part, frozen=True):
    def __repr__(self) -> str:
        """The size of the bytes stands for them, since they can be megabytes."""
        fields = (
            f"{name}=<{len(value):,} bytes>" if isinstance(value, bytes) else f"{name}={value!r:.200}"
            for name in self.__struct_fields__[:-1]
            if (value := getattr(self, name)) is not None
        )
        return f"{type(self).__name__}({', '.join(fields)})"


class Image(_Attachment, frozen=True, tag="image"):
    """An image, as bytes or by URL.

    Args:
        data: The bytes of the image's file.
        media_type: Its type, such as `"image/png"`. Bytes need one.
        url: Where the provider can fetch it, in place of `data`. rxllm never fetches it.
        provider_data: What the wire that wrote this part needs to get back. Other wires ignore it.
        cache: `"short"` or `"long"` asks the provider to cache the prompt up to and including this part.
        timing: When it arrived, if it was streamed.

    Example:
        ```python
        from rxllm import Image, Message

        message = Message.user("What is this?", Image(url="https://example.com/harbour.png"))
        ```
    """

    type: ClassVar[Literal["image"]] = "image"
    data: bytes | None = None
    media_type: str | None = None
    url: str | None = None
    provider_data: dict[str, Any] | None = None
    cache: CacheMarker | None = None


class File(_Attachment, frozen=True, tag="file"):
    """A document, recording, video or other file, as bytes or by URL.

    Args:
        data: The file's bytes.
        media_type: Its type, such as `"application/pdf"`. Bytes need one, or a `name` that implies one.
        url: Where the provider can fetch it, in place of `data`. rxllm never fetches it.
        name: The file's name, which the model may be shown.
        provider_data: Settings that one wire takes, such as `{"citations": {"enabled": True}}` for Claude.
        cache: `"short"` or `"long"` asks the provider to cache the prompt up to and including this part.
        timing: When it arrived, if it was streamed.

    Example:
        ```python
        from rxllm import File, Message

        message = Message.user("When can I sail?", File(b"06:10,11.2", name="tides.csv"))
        ```
    """

    type: ClassVar[Literal["file"]] = "file"
    data: bytes | None = None
    media_type: str | None = None
    url: str | None = None
    name: str | None = None
    provider_data: dict[str, Any] | None = None
    cache: CacheMarker | None = None


class ToolResult(_Part, frozen=True, tag="tool-result"):
    """The answer to a `ToolCall`.

    Args:
        call_id: The `id` of the call.
        content: The text that the model is sent.
        name: The tool's name.
        is_error: Whether the tool failed, in which case `content` says why.
        attachments: Images and files that the tool returned.
        cache: `"short"` or `"long"` asks the provider to cache the prompt up to and including this part.
        denied: Whether a person or a hook refused the call. That is a decision, and no error.
        timing: When it arrived, if it was streamed.

    Example:
        ```python
        from rxllm import Message, ToolCall, ToolResult, normalize

        call = ToolCall("call_1", "tide", {})
        transcript = normalize(["Tide?", Message.assistant(call), Message.tool(ToolResult(call.id, "Noon."))])
        ```
    """

    type: ClassVar[Literal["tool-result"]] = "tool-result"
    call_id: str
    content: str
    name: str = ""
    is_error: bool = False
    attachments: tuple[Image | File, ...] = ()
    cache: CacheMarker | None = None
    denied: bool = False


class ProviderPart(_Part, frozen=True, tag="provider"):
    """A block that only one provider understands, such as a search that it ran.

    It is sent back on the wire that its message names, and is left out on any other.

    Args:
        kind: The provider's name for the type of block.
        data: The block as the provider wrote it.
        tool_name: The tool's name, if the block is the call of a tool that the provider ran itself.
        timing: When it arrived, if it was streamed.

    Example:
        ```python
        from rxllm import ProviderPart, normalize

        (message,) = normalize({"type": "web_search_call", "id": "ws_1", "status": "completed"})
        assert isinstance(message.content[0], ProviderPart) and message.content[0].tool_name == "web_search"
        ```
    """

    type: ClassVar[Literal["provider"]] = "provider"
    kind: str
    data: dict[str, Any]
    tool_name: str | None = None


class ToolSpec(Struct, frozen=True, omit_defaults=True):
    """A tool as the model sees it, with no function behind it.

    Args:
        name: The name that the model calls it by.
        description: What it does, and when to use it.
        parameters: The JSON Schema of its arguments.
        strict: Whether the provider must enforce the schema. `None` leaves that to the wire.
        cache: `"short"` or `"long"` asks the provider to cache the tools up to and including this one.

    Example:
        ```python
        from rxllm import ToolSpec, sinks, sources

        tide = ToolSpec("tide", "Gives the next high tide.", {"type": "object", "properties": {}})
        await sources.chat(sources.fake("Noon."), "Tide?", tools=[tide]).pipe(sinks.result())
        ```
    """

    name: str
    description: str
    parameters: dict[str, Any]
    strict: bool | None = None
    cache: CacheMarker | None = None


# Anything that a message can hold, and the `type` of each.
Part = Text | Reasoning | Refusal | ToolCall | ToolResult | Image | File | ProviderPart
ContentType = Literal["text", "reasoning", "refusal", "tool-call", "tool-result", "image", "file", "provider"]
# The parts whose text streams, and the class of each.
TextKind = Literal["text", "reasoning", "refusal"]
TEXT_PARTS: dict[str, type[Text | Reasoning | Refusal]] = {
    "text": Text,
    "reasoning": Reasoning,
    "refusal": Refusal,
}

# What a model is told of a call that has no result, and of one that it did not finish writing.
UNKNOWN_OUTCOME = "No result was recorded for this call. It may have run, so check before repeating it."
CUT_OFF = "The call was cut off before the provider finished it."
