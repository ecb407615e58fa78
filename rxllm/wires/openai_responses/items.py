"""The output items of a response.

An item is sent up to four times: in deltas, in the `done` event of each part, in its own `done` event, and
in the final response. Servers leave out any of them, so each copy adds only what the earlier ones lacked.
"""

from base64 import b64decode
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from time import time
from typing import Any

from rxllm.protocol.arguments import read_call
from rxllm.protocol.fragments import Annotation, CallFragment, Close, Fragment, Piece, WholePart
from rxllm.protocol.json import dumps, well_formed
from rxllm.protocol.loose_input import image_from_url
from rxllm.protocol.part_facts import Citation, PartTiming
from rxllm.protocol.parts import Image, ProviderPart, Reasoning, TextKind
from rxllm.wires.logprobs import read_list
from rxllm.wires.openai_responses.tools import generated_image_type, server_tool_name

Json = dict[str, Any]
Put = Callable[[Fragment], None]

# By the type that the API gives a part of a message or of a reasoning item.
TEXT_KINDS: dict[str, TextKind] = {
    "output_text": "text",
    "refusal": "refusal",
    "summary_text": "reasoning",
    "reasoning_text": "reasoning",
}


class Item:
    """An item that only the provider understands, and the base of the others."""

    def __init__(self, put: Put, key: int, fields: Json) -> None:
        self.put, self.key, self.fields = put, key, fields
        self.type: str = fields["type"]
        self.done = False
        self.announced_at = time()  # hidden reasoning and a server's tool take their time before any output

    def begin(self) -> None:
        """`fields` are those of `output_item.added`."""

    def complete(self, fields: Json) -> None:
        if not self.done:
            self.done = True
            self.fields = self.fields | fields
            self._close()

    def abandon(self) -> None:
        """The stream ended in mid-item."""
        self.complete({})

    def _close(self) -> None:
        fields, images = self.fields, []
        if self.type == "image_generation_call" and fields.get("result"):
            media_type = generated_image_type(fields.get("output_format"))
            images = [Image(b64decode(fields["result"]), media_type, provider_data=_picked(fields, "id"))]
            fields = fields | {"result": None}
        elif self.type == "code_interpreter_call":
            outputs = fields.get("outputs") or ()
            images = [image_from_url(each["url"]) for each in outputs if each.get("type") == "image"]
        timing = PartTiming(self.announced_at, time())
        self.put(WholePart(ProviderPart(self.type, fields, server_tool_name(fields), timing=timing)))
        for image in images:
            self.put(WholePart(image))


class CallItem(Item):
    def __init__(self, put: Put, key: int, fields: Json) -> None:
        super().__init__(put, key, fields)
        self._pieces: list[str] = []
        self._announced = False
        self._done_empty = False  # then its arguments may still come, and it must not run without them

    def begin(self) -> None:
        self.add(_arguments(self.fields))
        if self.fields.get("call_id") and self.fields.get("name"):
            self._announce()

    def add(self, arguments: str) -> None:
        if arguments and (not self.done or self._done_empty):
            self._pieces.append(arguments)
            if self._announced:
                self.put(CallFragment(self.key, arguments))

    def confirm(self, whole: str) -> None:
        """LM Studio sends no deltas. Two versions that disagree both go on, which makes the call invalid."""
        streamed = well_formed("".join(self._pieces))
        if whole.startswith(streamed):
            self.add(whole[len(streamed) :])
        elif not streamed.endswith(whole) and _value(streamed) != _value(whole):
            self.add(whole)

    def complete(self, fields: Json) -> None:
        self.confirm(_arguments(fields))
        super().complete(fields)

    def abandon(self) -> None:
        self._announce()

    def _announce(self) -> None:
        if not self._announced:
            self._announced = True
            id, name = self.fields.get("call_id") or self.fields.get("id"), self.fields.get("name")
            self.put(CallFragment(self.key, "".join(self._pieces), id, name, opens=True))

    def _close(self) -> None:
        self._announce()
        self._done_empty = not self._pieces
        labels = _picked(self.fields, "id", "namespace", "caller", "async")
        self.put(
            CallFragment(self.key, closes=self.fields.get("status") != "incomplete", provider_data=labels)
        )


@dataclass(slots=True)
class TextPart:
    type: str
    kind: TextKind
    key: Hashable
    pieces: list[str] = field(default_factory=list)
    annotations: list[Json] = field(default_factory=list)
    logprobs: Any = ()  # as the latest copy of the whole part gave them
    began: float = 0

    def add(self, text: str, put: Put) -> None:
        if text:
            self.pieces.append(text)
            put(Piece(self.kind, text, self.key))


class TextItem(Item):
    """A message or a reasoning item. Its parts stay open until it is done, when its id is final."""

    def __init__(self, put: Put, key: int, fields: Json) -> None:
        super().__init__(put, key, fields)
        self._parts: dict[tuple[str, int], TextPart] = {}

    def part(self, type: str, index: int) -> TextPart:
        if (type, index) not in self._parts:
            self._parts[type, index] = TextPart(type, TEXT_KINDS[type], (self.key, type, index), began=time())
        return self._parts[type, index]

    def began(self, whole: str) -> bool:
        """Whether one of the parts so far is the start of `whole`."""
        return any(part.pieces and whole.startswith("".join(part.pieces)) for part in self._parts.values())

    def confirm(self, type: str, index: int, whole: str) -> None:
        """One part is whole."""
        if self.done or ((type, index) not in self._parts and self._repeats(type, whole)):
            return
        part = self.part(type, index)
        if whole.startswith(streamed := "".join(part.pieces)):
            part.add(whole[len(streamed) :], self.put)

    def note_logprobs(self, type: str, index: int, whole: Json) -> None:
        """Keeps the tokens of a whole part, if its text is the one that was shown."""
        part = self._parts.get((type, index))
        if part and whole.get("logprobs") and text_of(whole) == "".join(part.pieces):
            part.logprobs = whole["logprobs"]

    def complete(self, fields: Json) -> None:
        if not self.done:
            self.fields.pop("encrypted_content", None)  # that of `output_item.added` is only a beginning
            for type, parts in _parts_by_type(self.type, fields).items():
                self._confirm_all(type, parts)
        elif (encrypted := fields.get("encrypted_content")) and not self.fields.get("encrypted_content"):
            # Azure can hold it back until the final response. The encoder joins the parts by their id.
            self.fields["encrypted_content"] = encrypted
            self.put(WholePart(Reasoning("", None, encrypted, _picked(self.fields, "id"))))
        super().complete(fields)

    def abandon(self) -> None:
        self.fields.pop("id", None)  # the server would not know half an item by it
        super().abandon()

    def _confirm_all(self, type: str, parts: dict[int, Json]) -> None:
        """Compares joined texts, as deltas do not always number the parts the way the item does."""
        if type not in TEXT_KINDS:
            for part in parts.values():
                self.put(WholePart(ProviderPart("content_part", part)))
            return
        texts = {index: text_of(part) for index, part in parts.items()}
        whole, streamed = "".join(texts.values()), self._text(type)
        if whole.startswith(streamed) and (streamed or not self._repeats(type, whole)):
            known = len(streamed)
            for index, text in texts.items():
                if len(text) > known:
                    self.part(type, index).add(text[known:], self.put)
                known = max(known - len(text), 0)
        for index, part in parts.items():
            self.note_logprobs(type, index, part)
            if part.get("annotations"):
                self.part(type, index).annotations = part["annotations"]

    def _repeats(self, type: str, text: str) -> bool:
        """Gateways stream reasoning as one type of part and then give it whole as the other."""
        return any(self._text(each) == text for each, kind in TEXT_KINDS.items() if kind == TEXT_KINDS[type])

    def _text(self, type: str) -> str:
        return "".join(["".join(part.pieces) for part in self._parts.values() if part.type == type])

    def _close(self) -> None:
        parts = [part for part in self._parts.values() if part.pieces or part.annotations]
        labels = _picked(self.fields, "id", "phase", "format", "signature") or {}
        encrypted = self.fields.get("encrypted_content")
        if self.type == "reasoning" and not parts and (labels or encrypted):
            parts = [self.part("summary_text", 0)]
        # The parts share out the item's time, so that their durations add up to it.
        times = [self.announced_at, *(part.began for part in parts[1:]), time()]
        for at, part in enumerate(parts):
            self.put(
                Annotation(
                    part.kind,
                    part.key,
                    citations=tuple(map(_citation, part.annotations)),
                    encrypted_content=encrypted if part is parts[-1] else None,
                    provider_data=labels | ({"type": part.type} if part.type == "reasoning_text" else {}),
                    timing=PartTiming(times[at], times[at + 1]),
                    logprobs=read_list(part.logprobs) if part.logprobs else (),
                )
            )
            self.put(Close(part.key))


def new_item(put: Put, key: int, fields: Json) -> Item:
    classes = {"function_call": CallItem, "message": TextItem, "reasoning": TextItem}
    return classes.get(fields["type"], Item)(put, key, fields)


def text_of(part: Json) -> str:
    return part.get("text") or part.get("refusal") or ""


def texts_in(item: Json) -> Iterator[str]:
    """The text of each part of a whole item."""
    for parts in _parts_by_type(item["type"], item).values():
        yield from map(text_of, parts.values())


def part_type(item_type: str, part: Json) -> str:
    if part.get("type") in ("text", "output_text", None):
        return "reasoning_text" if item_type == "reasoning" else "output_text"
    return str(part["type"])


def _parts_by_type(item_type: str, fields: Json) -> dict[str, dict[int, Json]]:
    found: dict[str, dict[int, Json]] = {}
    for parts in (fields.get("summary"), fields.get("content")):
        for index, part in enumerate(
            [{"type": "text", "text": parts}] if isinstance(parts, str) else parts or ()
        ):
            found.setdefault(part_type(item_type, part), {})[index] = part
    return found


def _picked(fields: Json, *names: str) -> Json | None:
    return {name: fields[name] for name in names if fields.get(name)} or None


def _arguments(fields: Json) -> str:
    arguments = fields.get("arguments") or ""
    return arguments if isinstance(arguments, str) else dumps(arguments).decode()


def _value(arguments: str) -> Json | None:
    return read_call("", "", arguments).arguments


def _citation(annotation: Json) -> Citation:
    return Citation(
        url=annotation.get("url"),
        title=annotation.get("title") or annotation.get("filename"),
        start=annotation.get("start_index", annotation.get("index")),
        end=annotation.get("end_index", annotation.get("index")),
        provider_data=annotation,
    )
