"""JSON that is still arriving, for display. Each fragment is read once, and comes out as patches.

Nothing is shown that the rest of the text could contradict: no half of an escape or of a surrogate pair,
no key before its value begins, no number or literal before its end. Raw control characters and stray
backslashes are taken as they are. At any other fault reading stops, and what was shown stands.
"""

import re
from collections.abc import Callable
from typing import Any

from rxllm.parsing.json_patches import Patch, PatchedValue, Path
from rxllm.parsing.json_string import find_special, settled_end, unescape
from rxllm.protocol.json import JsonError, loads, too_deep
from rxllm.protocol.limits import DEFAULT_LIMITS

_NOT_SPACE = re.compile(r"[^ \t\n\r]")
_AFTER_SCALAR = re.compile(r"[^-+.0-9a-zA-Z]")


class PartialJson:
    """`feed` each fragment. `done` is set when the value is whole, and `error` when the text is not JSON."""

    def __init__(self, max_depth: int = DEFAULT_LIMITS.json_depth) -> None:
        self.patches: list[Patch] = []  # all so far
        self.history = PatchedValue(self.patches)
        self.done = False
        self.error: str | None = None
        # Called once a value's last patch is in `patches`.
        self.on_value_end: Callable[[], None] | None = None
        self._max_depth = max_depth
        self._path: Path = ()  # a number for each open array, a key for each open object
        self._pieces: list[str] = []  # of the key or scalar being read
        self._waiting = ""  # the start of an escape
        self._in_text = False
        # The state is two methods, unbound so that they make no reference cycle: one reads on from a
        # position and returns where it got to, and one takes the next mark outside a string or scalar.
        self._read: Callable[[PartialJson, str, int], int] = PartialJson._token
        self._expect: Callable[[PartialJson, str], None] = PartialJson._value

    @property
    def value(self) -> Any:
        """The value so far, or `None` before it begins. Later fragments never change it."""
        return self.history.after(len(self.patches))

    def feed(self, fragment: str) -> list[Patch]:
        if self._in_text and fragment and not self._waiting and not find_special(fragment):
            patch = Patch("append", self._path, fragment)
            self.patches.append(patch)
            return [patch]
        before, at = len(self.patches), 0
        text, self._waiting = self._waiting + fragment, ""
        try:
            while at < len(text) and not self.error:
                at = self._read(self, text, at)
        except JsonError as error:
            self.error = str(error)
        return self.patches[before:]

    # Reading

    def _token(self, text: str, at: int) -> int:
        mark = _NOT_SPACE.search(text, at)
        if not mark:
            return len(text)
        self._expect(self, mark[0])
        return mark.end()

    def _string(self, text: str, at: int) -> int:
        end = settled_end(text, at)
        if end > at:
            piece = unescape(text[at:end])
            if self._in_text:
                self.patches.append(Patch("append", self._path, piece))
            else:
                self._pieces.append(piece)
        if not text.startswith('"', end):
            self._waiting = text[end:]
            return len(text)
        self._read = PartialJson._token
        if self._in_text:
            self._in_text = False
            self._end_value()
        else:
            self._path = (*self._path[:-1], "".join(self._pieces))
            self._expect = PartialJson._colon
        return end + 1

    def _scalar(self, text: str, at: int) -> int:
        after = _AFTER_SCALAR.search(text, at)
        end = after.start() if after else len(text)
        self._pieces.append(text[at:end])
        if after:
            self._set(loads("".join(self._pieces)))
            self._read = PartialJson._token
            self._end_value()
        return end

    # What may come next

    def _value(self, mark: str) -> None:
        if mark == '"':
            self._set("")
            self._read, self._in_text = PartialJson._string, True
        elif mark == "{":
            self._open({}, "", PartialJson._first_key)
        elif mark == "[":
            self._open([], 0, PartialJson._first_item)
        elif mark in "-0123456789tfn":
            self._read, self._pieces = PartialJson._scalar, [mark]
        else:
            raise _unexpected(mark, "a value")

    def _first_item(self, mark: str) -> None:
        if mark == "]":
            self._close()
        else:
            self._value(mark)

    def _first_key(self, mark: str) -> None:
        if mark == "}":
            self._close()
        else:
            self._key(mark)

    def _key(self, mark: str) -> None:
        if mark != '"':
            raise _unexpected(mark, "a key")
        self._read, self._pieces = PartialJson._string, []

    def _colon(self, mark: str) -> None:
        if mark != ":":
            raise _unexpected(mark, "a colon")
        self._expect = PartialJson._value

    def _separator(self, mark: str) -> None:
        last = self._path[-1]
        if mark == ("]" if isinstance(last, int) else "}"):
            self._close()
        elif mark != ",":
            raise _unexpected(mark, "a comma or a closing bracket")
        elif isinstance(last, int):
            self._path, self._expect = (*self._path[:-1], last + 1), PartialJson._value
        else:
            self._expect = PartialJson._key

    def _nothing(self, mark: str) -> None:
        raise _unexpected(mark, "the end")

    # The value

    def _set(self, value: Any) -> None:
        self.patches.append(Patch("set", self._path, value))

    def _open(self, empty: object, step: str | int, expect: "Callable[[PartialJson, str], None]") -> None:
        if len(self._path) >= self._max_depth:
            raise too_deep(self._max_depth)
        self._set(empty)
        self._path, self._expect = (*self._path, step), expect

    def _close(self) -> None:
        self._path = self._path[:-1]
        self._end_value()

    def _end_value(self) -> None:
        if self.on_value_end:
            self.on_value_end()
        self.done = not self._path
        self._expect = PartialJson._nothing if self.done else PartialJson._separator


def _unexpected(mark: str, wanted: str) -> JsonError:
    return JsonError(f"found {mark!r} where {wanted} should be")
