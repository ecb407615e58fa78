"""Turns input, as users write it, into messages.

Strings and our own messages are read here. Dicts and SDK objects are in the format of some API, which only
its wire knows. Imports point down, so `rxllm.wires` supplies the reader for those.
"""

from binascii import a2b_base64
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import get_args
from urllib.parse import unquote_to_bytes

from rxllm.protocol.messages import Message, Role
from rxllm.protocol.parts import Image, Part, Text

Reader = Callable[[Sequence[object], tuple[Message, ...]], tuple[Message, ...]]

_ROLES = get_args(Role)
_PART_TYPES = frozenset(get_args(Part))
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")

_reader: Reader


def read_with(reader: Reader) -> None:
    """Sets the function that `to_messages` calls when its input holds anything but strings and messages."""
    global _reader
    _reader = reader


def to_messages(items: Sequence[object], earlier: tuple[Message, ...] = ()) -> tuple[Message, ...]:
    """Returns `earlier` followed by the messages that `items` hold."""
    messages = []
    for item in items:
        if (message := own_message(item)) is None:
            return _reader(items, earlier)
        messages.append(message)
    return earlier + tuple(messages)


def own_message(item: object) -> Message | None:
    """Returns the message for a string or a well-formed `Message`, and `None` for anything else."""
    if isinstance(item, str):
        return Message("user", (Text(item),))
    if isinstance(item, Message) and item.role in _ROLES and _PART_TYPES.issuperset(map(type, item.content)):
        return item
    return None


def from_base64(data: str | bytes) -> bytes:
    """Decodes base64 in either alphabet, with or without padding and line breaks."""
    # Without strict mode, stray characters are skipped, and the result is a damaged file.
    with suppress(ValueError):
        return a2b_base64(data, strict_mode=True)
    try:
        raw = data.encode("ascii") if isinstance(data, str) else data
        digits = raw.translate(_FROM_URL_SAFE, b" \t\r\n").rstrip(b"=")
        return a2b_base64(digits + b"=" * (-len(digits) % 4), strict_mode=True)
    except ValueError as error:
        raise ValueError(f"the data is not base64 ({error})") from None


def from_url(url: str) -> tuple[bytes | None, str | None, str | None]:
    """Returns the `data`, `media_type` and `url` of an image or file. A `data:` URL is decoded."""
    if url[:5].lower() != "data:":
        return None, None, url
    header, comma, data = url[5:].partition(",")
    if not comma:
        raise ValueError("the data: URL has no comma before its data")
    if header.lower().endswith(";base64"):
        raw = from_base64(unquote_to_bytes(data) if "%" in data else data)
    else:
        raw = unquote_to_bytes(data)
    return raw, header.partition(";")[0] or None, None


def image_from_url(url: str) -> Image:
    """Returns the image at a web address or in a `data:` URL. Nothing is fetched."""
    return Image(*from_url(url))
