"""Finds the item that an event is about.

Neither label can be trusted alone: Copilot changes an item's id on every event, llama.cpp sends no
`output_index`, and Ollama gives two items the same one.
"""

from collections import deque
from collections.abc import Iterable

import msgspec

from rxllm.wires.openai_responses.items import Item, Json, Put, TextItem, new_item, texts_in


class _Labels(msgspec.Struct):
    """The fields whose types are checked as an item arrives. Some are read only when the stream has ended."""

    type: str
    id: str | None = None
    call_id: str | None = None
    name: str | None = None
    environment: Json | None = None
    outputs: list[Json] | None = None


class Output:
    def __init__(self, put: Put) -> None:
        self._put = put
        self.items: dict[int, Item] = {}
        self._labelled: dict[tuple[str, int | None, str | None], Item] = {}
        self._next_key = 0

    def begin(self, index: int | None, fields: Json) -> None:
        msgspec.convert(fields, _Labels)
        known = self._labelled.get((fields["type"], index, _ids(fields)[0]))
        if known and not known.done and _ids(known.fields) == _ids(fields) != [None]:
            return  # announced twice
        early = self._labelled.get((fields["type"], index, fields.get("id")))
        if early and not early.done and early.fields.keys() == {"type", "id"}:  # its deltas came first
            early.fields |= fields
            self._label(early, index)
            early.begin()
        else:
            self._add(index, fields).begin()

    def find(self, type: str, index: int | None, id: str | None, whole_text: str = "") -> Item:
        """An item that was never announced begins here. `whole_text` is the text of a `done` event."""
        item = self._known(type, index, id) or self._relabelled(type, [whole_text])
        return item or self._add(index, {"type": type, "id": id})

    def complete(self, index: int | None, fields: Json) -> None:
        msgspec.convert(fields, _Labels)
        item = self._known(fields["type"], index, _ids(fields)[0])
        if item is None or (item.done and _ids(item.fields)[0] != _ids(fields)[0]):
            item = self._relabelled(fields["type"], texts_in(fields)) or self._add(index, fields)
        item.complete(fields)

    def complete_all(self, final: list[Json]) -> None:
        """The final response may leave items out or rename them. Those go by their order within a type."""
        by_id = {(item.type, _ids(item.fields)[0]): item for item in self.items.values()}
        labels = [(fields["type"], _ids(fields)[0]) for fields in final]
        named = [by_id.pop(label, None) if label[1] else None for label in labels]
        taken = set(named)
        others: dict[str, deque[Item]] = {}
        for each in self.items.values():
            if each not in taken:
                others.setdefault(each.type, deque()).append(each)
        for fields, item in zip(final, named, strict=True):
            waiting = others.get(fields["type"])
            (item or (waiting.popleft() if waiting else self._add(None, fields))).complete(fields)

    def _known(self, type: str, index: int | None, id: str | None) -> Item | None:
        """With no label that fits, it is the latest of its type, if that is still open."""
        labelled = self._labelled
        if id and (item := labelled.get((type, index, id))):
            return item
        if index is not None:
            return labelled.get((type, index, None)) or (labelled.get((type, None, id)) if id else None)
        latest = labelled.get((type, None, None))
        return latest if latest and not latest.done else None

    def _relabelled(self, type: str, whole_texts: Iterable[str]) -> Item | None:
        """The open item whose text a `done` event repeats, although both its id and its index are new."""
        latest = self._labelled.get((type, None, None))
        if isinstance(latest, TextItem) and not latest.done and any(map(latest.began, whole_texts)):
            return latest
        return None

    def _add(self, index: int | None, fields: Json) -> Item:
        msgspec.convert(fields, _Labels)
        key = self._next_key if index is None or index in self.items else index
        self._next_key = max(self._next_key, key + 1)
        item = self.items[key] = new_item(self._put, key, dict(fields))
        self._label(item, index)
        return item

    def _label(self, item: Item, index: int | None) -> None:
        for id in (*_ids(item.fields), None):
            self._labelled[item.type, index, id] = self._labelled[item.type, None, id] = item


def _ids(fields: Json) -> list[str | None]:
    """An item's ids. `call_id` comes first, since servers change it less often."""
    return [fields[name] for name in ("call_id", "id") if fields.get(name)] or [None]
