"""The pieces that several APIs write alike: roles, content lists, cache markers, results and tools."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from rxllm.protocol.arguments import read_call
from rxllm.protocol.errors import unknown_name
from rxllm.protocol.loose_input import from_base64, from_url
from rxllm.protocol.messages import Message, Role
from rxllm.protocol.parts import CacheMarker, File, Image, Part, Refusal, Text, ToolCall, ToolResult, ToolSpec
from rxllm.wires.reading.fields import (
    Fields,
    at,
    check_keys,
    each,
    fields_of,
    json_copy,
    json_text,
    known,
    nested,
    optional,
    quoted,
    string,
)

PartReader = Callable[[Fields], Part]

CACHE_KEYS = ("cache_control", "prompt_cache_breakpoint")  # Anthropic's name, and OpenAI's
_CACHE_TIMES: dict[str | None, CacheMarker] = {
    None: "short",
    "5m": "short",
    "30m": "short",
    "1h": "long",
    "12h": "long",
}
_MARKER_KEYS = known("type", "mode", "ttl", "scope")
_REFUSAL_KEYS = known("type", "refusal")
_Markable = Text | Image | File | ToolCall | ToolResult


def role_of(fields: Fields, roles: Mapping[str, Role]) -> Role:
    """Returns our name for the message's role, which is one of `roles`."""
    name = string(fields, "role")
    if name not in roles:
        raise ValueError(unknown_name("role", name[:60], roles))
    return roles[name]


def parts_of(fields: Fields, key: str, read: PartReader) -> list[Part]:
    """Reads content: null, a string, one block, or a list of strings, blocks and our own parts."""
    content = fields.get(key)
    if isinstance(content, str):
        return [Text(content)]
    if content is None:
        return []
    part = partial(_part, read)
    return each(fields, key, part) if isinstance(content, (list, tuple)) else [at(key, part, content)]


def _part(read: PartReader, item: Any) -> Part:
    if type(item) is dict:
        return read(item)
    if isinstance(item, str):
        return Text(item)
    return item if isinstance(item, Part) else read(fields_of(item))


def unknown_part(type: str) -> ValueError:
    """Returns the error for a block that no part can hold."""
    return ValueError(f"cannot read the content part of type {quoted(type)}.")


def stored_file() -> ValueError:
    """Returns the error for a file that was uploaded to a provider."""
    return ValueError("cannot read a 'file_id', which only one provider can open. Give the data or a URL.")


def checked(message: Message) -> Message:
    """Refuses parts that no API takes from this role, and that would be left out of the request."""
    if message.role != "assistant":
        for part in message.content:
            if message.role == "system" and not isinstance(part, Text):
                raise ValueError(f"a system message holds only text, not a part of type {part.type!r}.")
            if part.type in ("reasoning", "refusal", "tool-call"):
                raise ValueError(f"only an assistant's message holds a part of type {part.type!r}.")
    return message


def cache_of(fields: Fields) -> CacheMarker | None:
    """Returns the cache marker of a block, message or tool."""
    for key in CACHE_KEYS:
        if fields.get(key) is not None:
            return nested(fields, key, _marker)
    return None


def _marker(fields: Fields) -> CacheMarker:
    check_keys(fields, _MARKER_KEYS)
    if (ttl := optional(fields, "ttl", str)) not in _CACHE_TIMES:
        raise ValueError(unknown_name("ttl", str(ttl)[:60], filter(None, _CACHE_TIMES)))
    return _CACHE_TIMES[ttl]


def mark_last(parts: list[Part], marker: CacheMarker | None) -> None:
    """Moves a marker that was on a whole message to the last of its parts that can hold one."""
    if marker is None:
        return
    for position in reversed(range(len(parts))):
        if isinstance(part := parts[position], _Markable):
            parts[position] = replace(part, cache=marker)
            return
    raise ValueError("it has a cache marker, but no text, file, call or result to put it on.")


def refusal(block: Fields) -> Refusal:
    """Reads the refusal block of either OpenAI API."""
    check_keys(block, _REFUSAL_KEYS)
    return Refusal(string(block, "refusal"))


def detail_of(fields: Fields) -> Fields | None:
    """Returns the `provider_data` that keeps the resolution which OpenAI is asked to read an image at."""
    detail = optional(fields, "detail", str)
    return None if detail in (None, "auto") else {"detail": detail}


def file_at(data: str) -> tuple[bytes | None, str | None, str | None]:
    """Like `from_url`, but also takes bare base64, which holds no colon."""
    return from_url(data) if ":" in data else (from_base64(data), None, None)


def call_of(id: str, name: str, arguments: object) -> ToolCall:
    """Returns a call whose arguments are JSON text or a value. Malformed ones make it an invalid call."""
    if not isinstance(arguments, str):
        arguments = "" if arguments is None else json_text(arguments)
    return read_call(id, name, arguments)


def result_of(call_id: str, parts: Sequence[Part], fields: Fields) -> ToolResult:
    """Returns a tool's result. Its texts are joined by line breaks, and its media are attachments."""
    texts, media, cache = [], [], None
    for part in parts:
        if isinstance(part, Text):
            texts.append(part.text)
            cache = part.cache or cache
        elif isinstance(part, Image | File):
            media.append(replace(part, cache=None))
            cache = part.cache or cache
        else:
            raise ValueError(
                f"a tool's result holds text, images and files, not a part of type {part.type!r}."
            )
    name, failed = optional(fields, "name", str), optional(fields, "is_error", bool)
    return ToolResult(
        call_id, "\n".join(texts), name or "", bool(failed), tuple(media), cache_of(fields) or cache
    )


def tool_of(fields: Fields, schema_key: str, *other_keys: str) -> ToolSpec:
    """Reads the definition of a function. `other_keys` are passed over."""
    check_keys(fields, known("type", "name", "description", "strict", schema_key, *CACHE_KEYS, *other_keys))
    schema = nested(fields, schema_key, json_copy) if fields.get(schema_key) is not None else None
    return ToolSpec(
        string(fields, "name"),
        optional(fields, "description", str) or "",
        schema or {"type": "object", "properties": {}},
        optional(fields, "strict", bool),
        cache_of(fields),
    )


def check_tool_type(fields: Fields, function_type: str) -> None:
    """Refuses a tool that is not a plain function, such as one that the provider runs."""
    if (type := optional(fields, "type", str)) not in (None, function_type):
        raise ValueError(f"cannot read a tool of type {quoted(type)}. Only functions can be read.")
