"""Changes to a JSON value, and the value that a run of them comes to."""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from threading import Lock
from typing import Any, Literal

from msgspec import Struct

Path = tuple[str | int, ...]


class Patch(Struct, frozen=True):
    """`set` puts `value` at `path`, which may be one past the end of a list. `append` extends a string.

    An object or array is always set empty, and filled by later patches.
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
