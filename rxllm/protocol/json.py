"""JSON as servers really write it.

msgspec does the work. It refuses half a surrogate pair, which servers do send when they cut text between
the halves, so such input goes to the standard library's slower parser.
"""

import json
import re
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)
_STRING_OR_BRACE = re.compile(STRING.pattern + "|[{}]", re.DOTALL)
_AS_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # 1 and -1, as signed bytes
_NEITHER_BRACKET_NOR_QUOTE = bytes(set(range(256)) - set(b'[{]}"'))


class JsonError(ValueError):
    """The text is not JSON that we accept."""


def too_deep(limit: int) -> JsonError:
    return JsonError(f"JSON is nested deeper than the limit of {limit} (Limits.json_depth)")


def check_depth(text: str, limit: int) -> None:
    """Raises `JsonError` if the text nests deeper than `limit`."""
    arrays = text.count("[")
    # Two cheap upper bounds on the depth come first. A level of objects takes five characters, as in `{"":}`,
    # but the innermost takes only two.
    room_for_levels = arrays + (len(text) - 2 * arrays + 3) // 5
    if room_for_levels > limit and arrays + text.count("{") > limit and _depth(text) > limit:
        raise too_deep(limit)


def _depth(text: str) -> int:
    """Each pass is one call into C, because a long text is checked on the event loop."""
    unescaped = text.encode(errors="replace").replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = unescaped.translate(_AS_STEPS, _NEITHER_BRACKET_NOR_QUOTE).replace(b'""', b"")
    outside_strings = b"".join(marks.split(b'"')[::2])
    return max(accumulate(memoryview(outside_strings).cast("b")), default=0)


def loads(text: str, max_depth: int = 200) -> Any:
    """Parses JSON. Strings in the result may hold half a surrogate pair: see `well_formed`."""
    check_depth(text, max_depth)
    try:
        try:
            return msgspec.json.decode(text)
        except (msgspec.DecodeError, UnicodeError):
            return json.loads(text, parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as error:
        raise JsonError(str(error)) from None


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON value")


def split_objects(text: str) -> list[str]:
    """Cuts after each top-level `}`. Whatever is left over is the last item, unless it is blank."""
    objects, depth, start = [], 0, 0
    for mark in _STRING_OR_BRACE.finditer(text):
        if mark[0] == "{":
            depth += 1
        elif mark[0] == "}":
            depth -= 1
            if depth == 0:
                objects.append(text[start : mark.end()])
                start = mark.end()
    return [*objects, text[start:]] if text[start:].strip() else objects


def dumps(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return msgspec.json.encode(well_formed(value))


def well_formed(value: T) -> T:
    """A copy in which the halves of surrogate pairs are joined, and a half on its own is U+FFFD."""
    copy: Any = value
    if isinstance(value, str):
        copy = value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    elif isinstance(value, dict):
        copy = {well_formed(key): well_formed(item) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        copy = type(value)(map(well_formed, value))
    elif isinstance(value, msgspec.Struct):
        copy = msgspec.structs.replace(value, **well_formed(msgspec.structs.asdict(value)))
    result: T = copy
    return result


def dumps_in_pieces(body: dict[str, Any]) -> bytes:
    """As `dumps`, one part of a message at a time, so that a thread with a large body lets others run."""
    return b"".join(_pieces(body, depth=4))  # the body, its messages, a message, its parts


def _pieces(value: Any, depth: int) -> Iterator[bytes]:
    if depth and value and type(value) is list:
        for at, item in enumerate(value):
            yield b"," if at else b"["
            yield from _pieces(item, depth - 1)
        yield b"]"
    elif depth and value and type(value) is dict and set(map(type, value)) == {str}:
        for at, (name, item) in enumerate(value.items()):
            yield (b"," if at else b"{") + dumps(name) + b":"
            yield from _pieces(item, depth - 1)
        yield b"}"
    else:
        yield dumps(value)


def referenced(root: Any, reference: str) -> Any:
    """The part of a JSON Schema that a `$ref` such as "#/$defs/Port" points to, or `None`."""
    for key in reference.split("/")[1:]:
        root = root.get(key) if isinstance(root, dict) else None
    return root


JSON_TYPES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}
