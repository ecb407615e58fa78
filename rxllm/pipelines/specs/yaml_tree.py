"""Builds a tree from the YAML parser's events. No tag is constructed, and no alias is copied.

An alias is one more reference to its anchor's node, so the tree is small however large its expansion is.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from rxllm.pipelines.specs.location import SpecLocation

# Every value's location repeats the keys above it, so a long key that is repeated would cost far too much.
_MAX_ALIASED_KEY = 1024
_COMMENT = re.compile(r"[ \t]+#[^\r\n]{0,40}")


@dataclass(frozen=True)
class Node:
    """A YAML value. A mapping holds, for each key, the key's line and its value."""

    value: "str | list[Node] | dict[str, tuple[int, Node]]"
    line: int
    is_quoted: bool = False
    has_anchor: bool = False
    comment: str = ""  # the start of one that ends unquoted text, with the spaces before its #


def on_line(location: SpecLocation, line: int) -> SpecLocation:
    """Returns the same place in the spec, on this line."""
    return replace(location, lines={location.keys: line})


class TreeBuilder:
    """Reads a text's documents. `count` is called for each value, and raises once there are too many."""

    def __init__(self, yaml: Any, text: str, count: Callable[[SpecLocation], None]) -> None:
        self._yaml, self._events, self._count = yaml, yaml.parse(text, yaml.SafeLoader), count
        self._text = text
        self._anchors: dict[str, Node | None] = {}  # None while the anchor's own value is being read

    def documents(self, location: SpecLocation) -> Iterator[Node]:
        """Yields the root of each document."""
        for event in self._events:
            if isinstance(event, self._yaml.NodeEvent):
                yield self._node(event, location)

    def _node(self, event: Any, location: SpecLocation, line: int | None = None) -> Node:
        """`line` is that of the value's key, if it has one."""
        location = on_line(location, line or event.start_mark.line + 1)
        self._count(location)
        if isinstance(event, self._yaml.AliasEvent):
            return self._aliased(event.anchor, on_line(location, event.start_mark.line + 1))
        if event.tag:
            raise location.error("A spec has no YAML tags. Put text that starts with ! in quotes.")
        if not event.anchor:
            return self._unanchored(event, location)
        self._anchors[event.anchor] = None
        node = self._unanchored(event, location)
        if node.value == "" and not node.is_quoted:
            raise location.error(
                f"The anchor &{event.anchor} has no value. Put text that starts with & in quotes."
            )
        self._anchors[event.anchor] = node
        return replace(node, has_anchor=True)

    def _aliased(self, name: str, location: SpecLocation) -> Node:
        if name not in self._anchors:
            raise location.error(
                f"No anchor &{name} comes before this alias. Put text that starts with * in quotes."
            )
        if (node := self._anchors[name]) is None:
            raise location.error(f"The alias *{name} is inside its own anchor, so the value would never end.")
        return node

    def _unanchored(self, event: Any, location: SpecLocation) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, self._yaml.ScalarEvent):
            comment = None if event.style else _COMMENT.match(self._text, event.end_mark.index)
            return Node(event.value, line, is_quoted=bool(event.style), comment=comment[0] if comment else "")
        if isinstance(event, self._yaml.SequenceStartEvent):
            return Node([self._node(item, location / at) for at, item in enumerate(self._children())], line)
        return Node(self._mapping(location), line)

    def _mapping(self, location: SpecLocation) -> dict[str, tuple[int, Node]]:
        written: dict[str, tuple[int, Node]] = {}
        merged: dict[str, tuple[int, Node]] = {}
        for event in self._children():
            line = event.start_mark.line + 1
            name, is_quoted = self._key(event, on_line(location, line))
            at = on_line(location / name, line)
            if name in written:
                raise at.error(f"This is also given on line {written[name][0]}. Keep one.")
            value = self._node(next(self._events), at, line)
            if name == "<<" and not is_quoted:
                self._merge(value, merged, at)
            else:
                written[name] = line, value
        return merged | written

    def _key(self, event: Any, location: SpecLocation) -> tuple[str, bool]:
        key = None
        if isinstance(event, self._yaml.AliasEvent):
            key = self._aliased(event.anchor, location)
        elif isinstance(event, self._yaml.ScalarEvent) and not event.tag:
            key = self._unanchored(event, location)
            if event.anchor:
                self._anchors[event.anchor] = key
        if key is None or not isinstance(key.value, str):
            raise location.error("A key is a plain name. Put text with braces in quotes.")
        if isinstance(event, self._yaml.AliasEvent) and len(key.value) > _MAX_ALIASED_KEY:
            raise location.error(
                f"An alias that is used as a key is at most {_MAX_ALIASED_KEY:,} characters."
            )
        return key.value, key.is_quoted

    def _merge(self, value: Node, merged: dict[str, tuple[int, Node]], location: SpecLocation) -> None:
        """Of several merged mappings, the first that has a key gives its value."""
        for source in value.value if isinstance(value.value, list) else [value]:
            self._count(location)
            if not isinstance(source.value, dict):
                raise location.error("<< takes a mapping or a list of mappings, as in <<: *defaults.")
            for name, entry in source.value.items():
                self._count(location)
                merged.setdefault(name, entry)

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), self._yaml.CollectionEndEvent):
            yield event
