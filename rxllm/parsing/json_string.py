"""The inside of one JSON string, read in fragments."""

import re
from collections.abc import Iterator

from rxllm.protocol.json import well_formed

_HIGH = r"(?:\\u[dD][89abAB][0-9a-fA-F]{2}|[\ud800-\udbff])"
_LOW = r"(?:\\u[dD][c-fC-F][0-9a-fA-F]{2}|[\udc00-\udfff])"
_CUT_ESCAPE = r"\\(?:u[0-9a-fA-F]{0,3})?\Z"
_ESCAPE = re.compile(rf'{_HIGH}{_LOW}|\\u[0-9a-fA-F]{{4}}|\\["\\/bfnrt]|[\ud800-\udfff]')
# Up to the closing quote, or to an escape or a surrogate pair that the next fragment may finish.
_SETTLED = re.compile(
    rf'(?:[^"\\\ud800-\udbff]++|(?!{_CUT_ESCAPE}|{_HIGH}(?:{_CUT_ESCAPE}|\Z))(?:{_HIGH}{_LOW}|\\["\\]|[^"]))*+'
)
_SHORT = {f"\\{letter}": meant for letter, meant in zip('"\\/bfnrt', '"\\/\b\f\n\r\t', strict=True)}

find_special = re.compile(r'["\\\ud800-\udfff]').search


def settled_end(text: str, start: int) -> int:
    """How far the string at `start` can be read. A quote follows, or a few characters that must wait."""
    match = _SETTLED.match(text, start)
    return match.end() if match else start


def unescape(raw: str) -> str:
    """A backslash that starts no escape stays as it is. Half a surrogate pair on its own is U+FFFD."""
    return _ESCAPE.sub(_character, raw)


def raw_offsets(raw: str, offsets: list[int]) -> Iterator[int]:
    """Where each of the rising `offsets` into `unescape(raw)` lies in `raw`."""
    escapes = _ESCAPE.finditer(raw)
    escape, shift = next(escapes, None), 0
    for offset in offsets:
        while escape and escape.start() < offset + shift:
            shift += len(escape[0]) - 1
            escape = next(escapes, None)
        yield offset + shift


def _character(escape: re.Match[str]) -> str:
    if short := _SHORT.get(escape[0]):
        return short
    return well_formed(escape[0].encode("ascii", "backslashreplace").decode("unicode_escape"))
