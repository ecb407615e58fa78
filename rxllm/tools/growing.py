"""An answer in JSON while it streams. Each value is built once, when it ends."""

from collections.abc import Callable
from typing import Any

from rxllm.parsing.json_patches import Path
from rxllm.parsing.live_json import LiveAnswer
from rxllm.parsing.machine import ignore
from rxllm.protocol.limits import DEFAULT_LIMITS
from rxllm.tools.unfinished import container, plain_type, scalar, type_within


class OpenValue:
    """A value that has begun. `content` is a dict or list of finished children, or else a scalar."""

    __slots__ = ("content", "kind", "length", "path", "pieces")

    def __init__(self, path: Path, kind: Any, content: Any) -> None:
        self.path, self.kind = path, kind
        self.content = content.copy() if isinstance(content, dict | list) else content
        self.pieces: list[str] = []  # of a string
        self.length = 0

    @property
    def text(self) -> str:
        self.pieces[:] = ["".join(self.pieces)]
        return self.pieces[0]


class GrowingValue:
    """Values are instances of `kind` and of its fields' types. With `Any` they are plain JSON."""

    def __init__(self, kind: Any = Any) -> None:
        self._kind = plain_type(kind)
        self._live = LiveAnswer(DEFAULT_LIMITS.json_depth)
        self._live.json.on_value_end = self._end_value
        self._read = 0
        self._whole: Any = None
        self.open: list[OpenValue] = []  # from the outside in
        self.on_begin: Callable[[OpenValue], None] = ignore
        self.on_end: Callable[[Path, Any], None] = ignore

    def feed(self, text: str) -> bool:
        """Reads more of the answer, and returns whether the value has changed."""
        changed = bool(self._live.feed(text))
        self._catch_up()
        return changed

    @property
    def copying_cost(self) -> int:
        """About how many items `so_far` has to copy."""
        lengths = (len(each.content) for each in self.open if isinstance(each.content, dict | list))
        return sum(lengths) + sum(each.length for each in self.open) // 16

    def so_far(self) -> Any:
        """The value as it stands. Later text never changes it, and later values share its finished parts."""
        value, key = self._whole, None
        for node in reversed(self.open):
            if isinstance(node.content, dict | list):
                children = node.content.copy()
                if key is not None:
                    _put(children, key, value)
                value = _built(node.kind, children)
            else:  # half of a date or of an enum's member is no value
                value = node.text if node.kind in (str, Any) else None
            key = node.path[-1] if node.path else None
        return value

    def _catch_up(self) -> None:
        patches = self._live.json.patches
        for patch in patches[self._read :]:
            if patch.op == "append":
                self.open[-1].pieces.append(patch.value)
                self.open[-1].length += len(patch.value)
            else:
                kind = type_within(self.open[-1].kind, patch.path[-1]) if self.open else self._kind
                self.open.append(OpenValue(patch.path, kind, patch.value))
                self.on_begin(self.open[-1])
        self._read = len(patches)

    def _end_value(self) -> None:
        self._catch_up()
        node = self.open.pop()
        if isinstance(node.content, dict | list):
            value = _built(node.kind, node.content)
        else:
            value = scalar(node.kind, node.text if isinstance(node.content, str) else node.content)
        if self.open:
            _put(self.open[-1].content, node.path[-1], value)
        else:
            self._whole = value
        self.on_end(node.path, value)


def _put(children: Any, key: str | int, value: Any) -> None:
    if isinstance(children, list):
        children.append(value)
    else:
        children[key] = value


def _built(kind: Any, children: Any) -> Any:
    try:
        return container(kind, children)
    except Exception:  # the type's own checks refuse a value that lacks fields
        return None
