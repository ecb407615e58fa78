"""Turns Vertex's `partialArgs`, which are values at JSON paths, into JSON text that only ever grows.

Values come in the order of the document, so each needs only the brackets between the last path and its
own. Text that has gone out cannot be taken back: if a path returns to something already closed, its
top-level member is written once more, whole, at the end, where a JSON parser lets it win.
"""

import re
from json.encoder import encode_basestring  # unlike `dumps`, it leaves half a surrogate pair to be mended
from typing import Any

from msgspec import UNSET

from rxllm.protocol.json import dumps
from rxllm.wires.gemini.chunk import PartialArg

Path = tuple[str | int, ...]

_STEP = re.compile(r"""\.([^.\[]+)|\[(\d{1,9})\]|\[(['"])((?:(?!\3)[^\\]|\\.)*+)\3\]""")
_ESCAPE = re.compile(r"""\\(['"\\/])""")


class ArgumentWriter:
    """Each method returns the text to add after the opening brace."""

    def __init__(self) -> None:
        self._path: Path = ()
        self._members: list[set[str | int]] = [set()]  # of each open object or array, outermost first
        self._in_string = False
        self._values: list[tuple[Path, Any]] = []
        self._rewritten: set[str | int] = set()
        self._unreadable = False
        self._last_parsed: tuple[str, Path] = "", ()

    def add_partial(self, partial: PartialArg) -> str:
        if partial.json_path != self._last_parsed[0]:
            self._last_parsed = partial.json_path, _parse_path(partial.json_path)
        for value in (partial.string_value, partial.number_value, partial.bool_value):
            if value is not None:
                return self.add(self._last_parsed[1], value)
        return "" if partial.null_value is UNSET else self.add(self._last_parsed[1], None)

    def add(self, path: Path, value: Any) -> str:
        if not path or not isinstance(path[0], str):
            self._unreadable = True
            return ""
        self._values.append((path, value))
        is_string = isinstance(value, str)
        if is_string and self._in_string and path == self._path:
            return encode_basestring(value)[1:-1]
        shared = _shared_length(self._path, path)
        if not self._comes_next(path, shared):
            self._rewritten.add(path[0])
            return ""
        text = self._close_to(shared) + self._open_from(shared, path)
        self._path, self._in_string = path, is_string
        return text + (encode_basestring(value)[:-1] if is_string else dumps(value).decode())

    def close(self) -> str:
        """Arguments that make no sense are left unclosed, so that the call is invalid."""
        if self._unreadable:
            return ""
        try:
            again = _assemble([(path, value) for path, value in self._values if path[0] in self._rewritten])
        except (LookupError, TypeError):
            return ""
        if not again:
            return self._close_to(0) + "}"
        comma = "," if self._path else ""
        return self._close_to(0) + comma + dumps(again).decode()[1:]

    def _comes_next(self, path: Path, shared: int) -> bool:
        if self._path and (shared in (len(path), len(self._path))):
            return False
        step, members = path[shared], self._members[shared]
        if self._path and type(step) is not type(self._path[shared]):
            return False
        is_new = step == len(members) if isinstance(step, int) else step not in members
        return is_new and all(isinstance(deeper, str) or deeper == 0 for deeper in path[shared + 1 :])

    def _close_to(self, depth: int) -> str:
        del self._members[depth + 1 :]
        brackets = ["]" if isinstance(step, int) else "}" for step in reversed(self._path[depth + 1 :])]
        return ('"' if self._in_string else "") + "".join(brackets)

    def _open_from(self, depth: int, path: Path) -> str:
        text = ["," if self._members[depth] else ""]
        for at, step in enumerate(path[depth:], depth):
            if at > depth:
                text.append("[" if isinstance(step, int) else "{")
                self._members.append(set())
            self._members[at].add(step)
            if isinstance(step, str):
                text.append(encode_basestring(step) + ":")
        return "".join(text)


def _parse_path(text: str) -> Path:
    """`$.a[0]['b c']` is `("a", 0, "b c")`. What is not a path to one value is `()`."""
    steps: list[str | int] = []
    at = 1
    while step := _STEP.match(text, at):
        name, index, _, quoted = step.groups()
        steps.append(name or (int(index) if index else _ESCAPE.sub(r"\1", quoted)))
        at = step.end()
    return tuple(steps) if text.startswith("$") and at == len(text) else ()


def _shared_length(one: Path, other: Path) -> int:
    differences = (at for at, (left, right) in enumerate(zip(one, other, strict=False)) if left != right)
    return next(differences, min(len(one), len(other)))


def _assemble(values: list[tuple[Path, Any]]) -> dict[str, Any]:
    pieces: dict[Path, list[Any]] = {}
    for path, value in values:
        pieces.setdefault(path, []).append(value)
    root: dict[str, Any] = {}
    for path, found in pieces.items():
        node: Any = root
        for step, following in zip(path, (*path[1:], None), strict=True):
            if following is None:
                child = "".join(found) if isinstance(found[-1], str) else found[-1]
            else:
                child = [] if isinstance(following, int) else {}
            if isinstance(node, list) and step == len(node):
                node.append(child)
            elif isinstance(node, dict) and isinstance(step, str):
                node.setdefault(step, child)
            node = node[step]
            if following is None and node is not child:
                raise LookupError("two values for one place")
    return root
