"""What a message is made of.

`provider_data` holds whatever else the wire that wrote a part needs to get back. Other wires ignore it.
"""

from typing import Any, ClassVar, Literal

from msgspec import Struct


# Marks the end of a prefix that the provider should cache, for minutes or for an hour.
CacheMarker = Literal["short", "long"]


class _Part(Struct, frozen=True, tag_field="type", omit_defaults=True, repr_omit_defaults=True):
    pass


class Citation(Struct, frozen=True, kw_only=True, omit_defaults=True, repr_omit_defaults=True):
    """A source. `start` and `end` are character offsets into the text part that holds the citation."""

    url: str | None = None
    title: str | None = None
    cited_text: str | None = None
    start: int | None = None
    end: int | None = None
    provider_data: dict[str, Any] | None = None


class Text(_Part, frozen=True, tag="text"):
    type: ClassVar[Literal["text"]] = "text"
    text: str
    citations: tuple[Citation, ...] = ()
    provider_data: dict[str, Any] | None = None
    cache: CacheMarker | None = None


class Reasoning(_Part, frozen=True, tag="reasoning"):
    type: ClassVar[Literal["reasoning"]] = "reasoning"
    text: str
    signature: str | None = None
    encrypted_content: str | None = None
    provider_data: dict[str, Any] | None = None


class Refusal(_Part, frozen=True, tag="refusal"):
    type: ClassVar[Literal["refusal"]] = "refusal"
    text: str
    provider_data: dict[str, Any] | None = None


class ToolCall(_Part, frozen=True, tag="tool-call"):
    """A call that the client must run. With `arguments` of `None` it is invalid, and `error` says why."""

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
            for name in self.__struct_fields__
            if (value := getattr(self, name)) is not None
        )
        return f"{type(self).__name__}({', '.join(fields)})"


class Image(_Attachment, frozen=True, tag="image"):
    """An image, as bytes or by URL."""

    type: ClassVar[Literal["image"]] = "image"
    data: bytes | None = None
    media_type: str | None = None
    url: str | None = None
    provider_data: dict[str, Any] | None = None
    cache: CacheMarker | None = None


class File(_Attachment, frozen=True, tag="file"):
    """A document or other file, as bytes or by URL."""

    type: ClassVar[Literal["file"]] = "file"
    data: bytes | None = None
    media_type: str | None = None
    url: str | None = None
    name: str | None = None
    provider_data: dict[str, Any] | None = None
    cache: CacheMarker | None = None


class ToolResult(_Part, frozen=True, tag="tool-result"):
    type: ClassVar[Literal["tool-result"]] = "tool-result"
    call_id: str
    content: str
    name: str = ""
    is_error: bool = False
    attachments: tuple[Image | File, ...] = ()
    cache: CacheMarker | None = None


class ProviderPart(_Part, frozen=True, tag="provider"):
    """A block that only its own provider understands: a server-run tool, its result, an unknown block."""

    type: ClassVar[Literal["provider"]] = "provider"
    kind: str
    data: dict[str, Any]
    tool_name: str | None = None  # set on the call of a tool that the provider ran itself


class ToolSpec(Struct, frozen=True, omit_defaults=True):
    """A tool as the model sees it. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: dict[str, Any]
    strict: bool | None = None  # whether the provider must enforce the schema; None leaves it to the wire
    cache: CacheMarker | None = None


Part = Text | Reasoning | Refusal | ToolCall | ToolResult | Image | File | ProviderPart
ContentType = Literal["text", "reasoning", "refusal", "tool-call", "tool-result", "image", "file", "provider"]
TextKind = Literal["text", "reasoning", "refusal"]
TEXT_PARTS: dict[str, type[Text | Reasoning | Refusal]] = {
    "text": Text,
    "reasoning": Reasoning,
    "refusal": Refusal,
}

UNKNOWN_OUTCOME = "No result was recorded for this call. It may have run, so check before repeating it."
CUT_OFF = "The call was cut off before the provider finished it."
