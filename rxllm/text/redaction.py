"""Takes matches out of whole things: strings, values, parts and messages."""

import re
from collections.abc import Mapping
from operator import is_
from typing import Any

from msgspec import to_builtins
from msgspec.structs import replace

from rxllm.parsing.json_string import raw_offsets, unescape
from rxllm.protocol.arguments import read_call
from rxllm.protocol.errors import ErrorInfo
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import (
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
)
from rxllm.text.json_redaction import JsonRedaction
from rxllm.text.patterns import Pattern, merged
from rxllm.text.rewording import Splice, reworded

# A chance match inside a provider's signature would make it refuse the next request.
_SEALED_KEY = re.compile(r"signature|encrypted", re.IGNORECASE)
_BASE64 = re.compile(r"[\w+/=-]{64,}", re.ASCII)


class Redactor:
    def __init__(self, patterns: list[Pattern], replacement: str) -> None:
        self.patterns, self.replacement = patterns, replacement

    def text(self, text: str) -> str:
        splices = self._splices(text)
        return self._spliced(text, splices) if splices else text

    def optional(self, text: str | None) -> str | None:
        return text and self.text(text)

    def value(self, value: Any) -> Any:
        """The value itself if nothing in it matches, and otherwise a copy in plain types."""
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, Mapping):
            keys, items = list(value), list(value.values())
            new_keys = self.value(keys)
            new_items = [item if _sealed(key, item) else self.value(item) for key, item in value.items()]
            same = new_keys is keys and all(map(is_, new_items, items))
            return value if same else dict(zip(new_keys, new_items, strict=True))
        if isinstance(value, list | tuple | set | frozenset):
            new_items = [self.value(item) for item in value]
            return value if all(map(is_, new_items, value)) else new_items
        exposed = _exposed(value)
        clean = self.value(exposed)
        if clean is exposed:
            return value
        return clean.encode(errors="surrogateescape") if isinstance(value, bytes) else clean

    def message(self, message: Message) -> Message:
        return replace(
            message,
            content=tuple(map(self.part, message.content)),
            sections=self.value(message.sections),
            name=self.optional(message.name),
            error=self.error(message.error),
            waiting=tuple(
                replace(
                    each, call=self.whole_call(each.call), messages=tuple(map(self.message, each.messages))
                )
                for each in message.waiting
            ),
        )

    def error(self, error: ErrorInfo | None) -> ErrorInfo | None:
        return error and replace(error, message=self.text(error.message), code=self.optional(error.code))

    def whole_call(self, call: ToolCall) -> ToolCall:
        return replace(self.call(call), provider_data=self.value(call.provider_data))

    def part(self, part: Part) -> Part:
        match part:
            case Text() | Reasoning() | Refusal():
                splices = self._splices(part.text)
                part = reworded(part, self._spliced(part.text, splices), splices)
            case ToolCall():
                part = self.call(part)
            case ToolResult():
                attachments: Any = tuple(map(self.part, part.attachments))
                part = replace(part, content=self.text(part.content), attachments=attachments)
            case File():
                # A match in binary data is chance, and replacing it would break the file.
                textual = re.search(r"^text/|json|xml$|yaml", part.media_type or "")
                data = self.value(part.data) if textual else part.data
                part = replace(part, data=data, url=self.optional(part.url), name=self.optional(part.name))
            case Image():
                part = replace(part, url=self.optional(part.url))
        return self.annotations(part)

    def annotations(self, part: Part) -> Part:
        """Cleans what a provider attached to a part."""
        if isinstance(part, ProviderPart):
            return replace(part, data=self.value(part.data))
        if isinstance(part, ToolResult):
            return part
        if isinstance(part, Text) and part.citations:
            part = replace(part, citations=tuple(map(self._citation, part.citations)))
        data = self.value(part.provider_data)
        if data is part.provider_data:
            return part
        return Reasoning(part.text) if isinstance(part, Reasoning) else replace(part, provider_data=data)

    def json(self) -> JsonRedaction:
        return JsonRedaction(self.patterns, self.replacement, self.text)

    def call(self, call: ToolCall) -> ToolCall:
        redaction = self.json()
        text = redaction.feed(call.arguments_text) + redaction.flush()
        arguments = call.arguments
        if not text:  # a call that the program made up
            arguments = self.value(arguments)
        elif arguments is not None and text != call.arguments_text:
            again = read_call(call.id, call.name, text)
            return replace(call, arguments=again.arguments, arguments_text=text, error=again.error)
        return replace(call, arguments=arguments, arguments_text=text, error=self.optional(call.error))

    def _citation(self, citation: Citation) -> Citation:
        fields = ("url", "title", "cited_text", "provider_data")
        return replace(citation, **{field: self.value(getattr(citation, field)) for field in fields})

    def _splices(self, text: str) -> list[Splice]:
        spans = [span for pattern in self.patterns for span in pattern.spans(text)]
        if "\\" in text:  # it may be JSON, as tool results often are
            meant = unescape(text)
            hidden = merged(span for pattern in self.patterns for span in pattern.spans(meant))
            offsets = raw_offsets(text, [offset for span in hidden for offset in span])
            spans += zip(offsets, offsets, strict=True)
        return [Splice(start, end, len(self.replacement)) for start, end in merged(spans)]

    def _spliced(self, text: str, splices: list[Splice]) -> str:
        starts = [0, *(splice.end for splice in splices)]
        ends = [*(splice.start for splice in splices), len(text)]
        return self.replacement.join([text[start:end] for start, end in zip(starts, ends, strict=True)])


def _sealed(key: object, item: object) -> bool:
    return isinstance(item, str) and bool(_SEALED_KEY.search(str(key)) and _BASE64.fullmatch(item))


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
