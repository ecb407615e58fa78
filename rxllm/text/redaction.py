"""Takes matches out of whole things: strings, values, parts and messages."""

import re
from collections.abc import Iterable, Mapping
from functools import partial
from operator import is_
from typing import Any, assert_never

from msgspec import to_builtins
from msgspec.structs import replace

from rxllm.parsing.json_string import raw_offsets, unescape
from rxllm.parsing.machine import ignore
from rxllm.protocol.errors import ErrorInfo
from rxllm.protocol.messages import Message, WaitingCall
from rxllm.protocol.parts import (
    TEXT_PARTS,
    Citation,
    File,
    Image,
    Part,
    ProviderPart,
    Reasoning,
    Refusal,
    Text,
    ToolCall,
    ToolResult,
    ToolSpec,
)
from rxllm.text.json_redaction import JsonRedaction
from rxllm.text.passage import Passage
from rxllm.text.patterns import Pattern, Span, merged
from rxllm.text.rewording import Splice, reworded
from rxllm.text.scanner import Scanner, Stretch

# A chance match inside a provider's signature would make it refuse the next request.
_SIGNATURE_KEY = re.compile(r"signature|encrypted", re.IGNORECASE)
_BASE64 = re.compile(r"[\w+/=-]{64,}", re.ASCII)
_TEXT_TYPE = re.compile(r"^text/|json|xml(?:;|$)|yaml")
_BINARY_TYPE = re.compile(r"^(?:image|audio|video)/|pdf|zip")
_LONGEST_BY_CHANCE = 7  # characters. Ordinary text may spell this much of a match's beginning.

# The `provider_reason` of an answer that a stop sequence ended.
STOP_SEQUENCE = "stop_sequence"
Annotated = Text | Reasoning | Refusal | File | Image


class Redactor:
    """Each method returns its argument, or a copy without the matches. Make one for each subscription."""

    def __init__(self, patterns: list[Pattern], replacement: str) -> None:
        self.patterns, self.replacement = patterns, replacement
        self.tool_names: set[str] = set()  # the program chose these, and calls must still find their tools
        self.stops: Iterable[tuple[str, str]] = ()  # answers that `stop_at` cut, each with what came next
        self._cut_matches: dict[str, str] = {}  # text that ends in a cut match, and what to show for it

    def text(self, text: str, is_cut: bool = False) -> str:
        splices = self._splices(text, is_cut)
        return self._spliced(text, splices) if splices else text

    def optional(self, text: str | None) -> str | None:
        return text and self.text(text)

    def tool_name(self, name: str) -> str:
        return name if name in self.tool_names else self.text(name)

    def tool_output(self, text: str) -> str:
        """Also hides cut matches, since a result may quote a sub-agent's cut answer or cut arguments."""
        text = self.text(text)
        for quote in sorted(self._cut_matches, key=len, reverse=True):
            if len(quote) > _LONGEST_BY_CHANCE:
                text = text.replace(quote, self._cut_matches[quote])
            elif text == quote or text.endswith(f" {quote}"):  # a sub-agent's answer ends its result
                text = text.removesuffix(quote) + self._cut_matches[quote]
        return text

    def cut(self, scanner: Scanner, answer: str = "", following: str = "") -> list[Stretch]:
        """The last stretches of a text that was cut short. `following` is what came next, if known."""
        stretches = scanner.end_part()
        beginning = scanner.undecided(following)
        if len(beginning) > _LONGEST_BY_CHANCE:
            self._cut_matches[beginning] = self.replacement
        elif beginning and answer.endswith(beginning):  # it is recognised by the text that leads up to it
            lead = self.text(answer.removesuffix(beginning))
            self._cut_matches[lead + beginning] = lead + self.replacement
        return stretches + scanner.cut(following)

    def last_stretches(self, scanner: Scanner, message: Message | None) -> list[Stretch]:
        """Ends a text as its message ended. With no message, the stream itself broke off."""
        stretches = scanner.end_part()
        if message is None or message.status not in (None, "completed"):
            return stretches + self.cut(scanner, message.text if message else "")
        if message.provider_reason == STOP_SEQUENCE:  # a normal end, but not the model's choice
            answer, beginning = message.text, scanner.undecided()
            known = {following for stopped, following in self.stops if stopped == answer}
            if known and answer.endswith(beginning):
                following = max(known, key=lambda each: len(scanner.undecided(each)))
                return stretches + self.cut(scanner, answer, following)
            if len(beginning) > _LONGEST_BY_CHANCE:
                return stretches + self.cut(scanner)
        return stretches + scanner.feed("", last=True)

    def value(self, value: Any, has_signatures: bool = False) -> Any:
        """The value itself if nothing in it matches, and otherwise a copy in plain types."""
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, Mapping):
            if value.get("logprobs") and value.get("type") in ("text", "text.delta"):  # see `annotations`
                return self.value(
                    {key: item for key, item in value.items() if key != "logprobs"}, has_signatures
                )
            keys, items = list(value), list(value.values())
            new_keys = self.value(keys)
            new_items = [
                item if has_signatures and _is_signature(key, item) else self.value(item, has_signatures)
                for key, item in value.items()
            ]
            same = new_keys is keys and all(map(is_, new_items, items))
            return value if same else dict(zip(new_keys, new_items, strict=True))
        if isinstance(value, list | tuple | set | frozenset):
            new_items = [self.value(item, has_signatures) for item in value]
            return value if all(map(is_, new_items, value)) else new_items
        exposed = _exposed(value)
        clean = self.value(exposed)
        if clean is exposed:
            return value
        return clean.encode(errors="surrogateescape") if isinstance(value, bytes) else clean

    def message(self, message: Message) -> Message:
        content = message.content
        is_whole = message.status in (None, "completed") and message.provider_reason != STOP_SEQUENCE
        if is_whole and len({type(part) for part in content}) == len(content):
            return self.envelope(message, tuple(map(self.part, content)))
        parts = [part if part.type in TEXT_PARTS else self.part(part) for part in content]
        for kind in TEXT_PARTS.values():
            if texts := {at: part for at, part in enumerate(content) if isinstance(part, kind)}:
                passage = Passage(self)
                for at, part in texts.items():
                    segment = passage.add(ignore, partial(parts.__setitem__, at))
                    passage.feed(segment, part.text)
                    passage.end(segment, part)
                passage.finish(message)
        return self.envelope(message, tuple(parts))

    def envelope(self, message: Message, content: tuple[Part, ...]) -> Message:
        """Cleans all of a message but its content, which is given already clean."""
        return replace(
            message,
            content=content,
            provider_reason=self.optional(message.provider_reason),
            sections=self.value(message.sections),
            add_tools=message.add_tools and tuple(map(self._tool, message.add_tools)),
            remove_tools=message.remove_tools and tuple(map(self.tool_name, message.remove_tools)),
            name=self.optional(message.name),
            error=self.error(message.error),
            waiting=message.waiting and tuple(map(self._waiting, message.waiting)),
        )

    def error(self, error: ErrorInfo | None) -> ErrorInfo | None:
        return error and replace(
            error,
            message=self.text(error.message),
            code=self.optional(error.code),
            request_id=self.optional(error.request_id),
        )

    def part(self, part: Part) -> Part:
        match part:
            case Text() | Reasoning() | Refusal():
                if splices := self._splices(part.text):
                    part = reworded(part, self._spliced(part.text, splices), splices)
            case ToolCall():
                return self.call(part)
            case ToolResult():
                attachments: Any = tuple(map(self.part, part.attachments))
                content, name = self.tool_output(part.content), self.tool_name(part.name)
                return replace(part, content=content, name=name, attachments=attachments)
            case File() | Image():
                # A match in binary data is chance, and replacing it would break the file.
                data = self.value(part.data) if _holds_text(part) else part.data
                part = replace(part, data=data, url=self.optional(part.url))
                if isinstance(part, File):
                    part = replace(part, name=self.optional(part.name))
            case ProviderPart():
                data = self.value(part.data, has_signatures=True)
                return replace(part, data=data, tool_name=self.optional(part.tool_name))
            case _:
                assert_never(part)
        return self.annotations(part)

    def annotations(self, part: Annotated) -> Part:
        """Cleans what a provider attached to a part."""
        if isinstance(part, Text) and (part.citations or part.logprobs):
            # Tokens always go. Their alternatives can spell out a secret in pieces that no pattern matches.
            part = replace(part, citations=tuple(map(self._citation, part.citations)), logprobs=())
        data = self.value(part.provider_data, has_signatures=True)
        if data is part.provider_data:
            return part
        if isinstance(part, Reasoning):
            return Reasoning(part.text, timing=part.timing)
        return replace(part, provider_data=data)

    def call(self, call: ToolCall) -> ToolCall:
        redaction = JsonRedaction(self)
        return replace(
            call,
            name=self.tool_name(call.name),
            arguments=self.value(call.arguments),  # a hook may have made them differ from their text
            arguments_text=redaction.feed(call.arguments_text) + redaction.flush(),
            error=self.optional(call.error),
            provider_data=self.value(call.provider_data, has_signatures=True),
        )

    def _waiting(self, waiting: WaitingCall) -> WaitingCall:
        messages = tuple(map(self.message, waiting.messages))
        return replace(waiting, call=self.call(waiting.call), messages=messages)

    def _tool(self, tool: ToolSpec) -> ToolSpec:
        description, parameters = self.text(tool.description), self.value(tool.parameters)
        return replace(tool, name=self.tool_name(tool.name), description=description, parameters=parameters)

    def _citation(self, citation: Citation) -> Citation:
        fields = ("url", "title", "cited_text", "provider_data")
        return replace(citation, **{field: self.value(getattr(citation, field), True) for field in fields})

    def _splices(self, text: str, is_cut: bool = False) -> list[Splice]:
        spans = self._spans(text, is_cut)
        if "\\" in text:  # it may be JSON, as tool results often are
            hidden = merged(self._spans(unescape(text), is_cut))
            offsets = raw_offsets(text, [offset for span in hidden for offset in span])
            spans += zip(offsets, offsets, strict=True)
        return [Splice(start, end, len(self.replacement)) for start, end in merged(spans)] if spans else []

    def _spans(self, text: str, is_cut: bool) -> list[Span]:
        spans = [
            span for pattern in self.patterns if pattern.whole.search(text) for span in pattern.spans(text)
        ]
        if is_cut and (start := min(pattern.decided_until(text, 0) for pattern in self.patterns)) < len(text):
            spans.append((start, len(text)))
        return spans

    def _spliced(self, text: str, splices: list[Splice]) -> str:
        starts = [0, *(splice.end for splice in splices)]
        ends = [*(splice.start for splice in splices), len(text)]
        return self.replacement.join([text[start:end] for start, end in zip(starts, ends, strict=True)])


def _holds_text(file: File | Image) -> bool:
    media_type = file.media_type or ""
    if _TEXT_TYPE.search(media_type):
        return True
    if isinstance(file, Image) or _BINARY_TYPE.search(media_type) or file.data is None:
        return False
    return b"\0" not in file.data and not file.data.startswith(b"%PDF")


def _is_signature(key: object, item: object) -> bool:
    return isinstance(item, str) and bool(_SIGNATURE_KEY.search(str(key)) and _BASE64.fullmatch(item))


def _exposed(value: object) -> Any:
    """What a reader could see of any other value: its fields if it has them, or else its text."""
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, int | float):
        return str(value)
    try:
        return to_builtins(value, builtin_types=(bytes,), enc_hook=repr)
    except (TypeError, RecursionError):
        return repr(value)
