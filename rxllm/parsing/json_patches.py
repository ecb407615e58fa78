"""Changes to a JSON value, and the value that a run of them comes to."""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from threading import Lock
from typing import Any, Literal

from msgspec import Struct

Path = tuple[str | int, ...]


class Patch(Struct, frozen=True):
    """One change to a JSON value that is still arriving. `JsonUpdate.patches` holds these.

    Attributes:
        op: `"set"` puts `value` at `path`. `"append"` adds it to the end of the string there.
        path: The keys and indexes from the root. The last index may be one past the end of its list.
        value: A JSON value. An object or array is always set empty, and filled by later patches.

    Example:
        ```python
        from rxllm import operators as ops, sources

        answer = sources.chat(sources.fake('{"height": 4.2}'), "How high?")
        patches = [patch async for update in answer.pipe(ops.partial_json()) for patch in update.patches]
        assert patches == [ops.Patch("set", (), {}), ops.Patch("set", ("height",), 4.2)]
        ```
    """

    op: Literal["set", "append"]
    path: Path
    value: Any


class PatchedValue:
    """Reads `patches`, a list that its owner goes on appending to, and only when asked.

    A value that was handed out never changes: a container is copied before the first write after that.
    Whatever a patch does not reach is shared between values.
    """

    def __init__(self, patches: Sequence[Patch]) -> None:
        self._patches = patches
        self._applied = 0
        self._holder: list[Any] = [None]
        self._lock = Lock()  # values are read on any thread

    def after(self, count: int) -> Any:
        """The value after the first `count` patches. Going backwards starts again from the first."""
        with self._lock:
            if count < self._applied:
                self._applied, self._holder = 0, [None]
            copies: dict[int, Any] = {}
            for (op, path), run in groupby(self._patches[self._applied : count], attrgetter("op", "path")):
                parent, key = self._writable(path, copies)
                values = [patch.value for patch in run]
                if op == "append":
                    parent[key] = "".join([parent[key], *values])
                    continue
                # A reader who applies the patches in place will have filled their containers.
                value = type(values[-1])() if isinstance(values[-1], dict | list) else values[-1]
                if isinstance(parent, list) and key == len(parent):
                    parent.append(value)
                else:
                    parent[key] = value
            self._applied = count
            return self._holder[0]

    def _writable(self, path: Path, copies: dict[int, Any]) -> tuple[Any, str | int]:
        parent: Any = self._holder
        key: str | int = 0
        for step in path:
            child = parent[key]
            if id(child) not in copies:
                child = parent[key] = child.copy()
                copies[id(child)] = child
            parent, key = child, step
        return parent, key
