"""Writes messages as Converse's content blocks. Roles must alternate, and no text may be blank."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from rxllm.protocol.errors import MisuseError
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import File, Image, Part, ProviderPart, Reasoning, Text, ToolCall, ToolResult
from rxllm.wires.history import base64_of, media_type_of

Block = dict[str, Any]

_OFFICE = "application/vnd.openxmlformats-officedocument"
# The media types whose format is not simply their subtype.
_FORMATS = {
    "image/jpg": ("image", "jpeg"),
    "application/pdf": ("document", "pdf"),
    "application/json": ("document", "txt"),
    "application/msword": ("document", "doc"),
    "application/vnd.ms-excel": ("document", "xls"),
    f"{_OFFICE}.wordprocessingml.document": ("document", "docx"),
    f"{_OFFICE}.spreadsheetml.sheet": ("document", "xlsx"),
    "text/csv": ("document", "csv"),
    "text/html": ("document", "html"),
    "text/markdown": ("document", "md"),
    "video/quicktime": ("video", "mov"),
    "video/x-matroska": ("video", "mkv"),
    "video/x-flv": ("video", "flv"),
    "video/x-ms-wmv": ("video", "wmv"),
    "video/3gpp": ("video", "three_gp"),
    "audio/x-wav": ("audio", "wav"),
}


class ContentWriter:
    """For one request, in which no two documents may share a name."""

    def __init__(self, result_status: bool, reasoning_back: bool) -> None:
        self._result_status, self._reasoning_back = result_status, reasoning_back
        self._names: set[str] = set()

    def messages(self, history: list[Message]) -> list[dict[str, Any]]:
        messages: list[dict[str, Any]] = []
        for message in history:
            role = "assistant" if message.role == "assistant" else "user"
            blocks = list(self._blocks(message))
            if messages and messages[-1]["role"] == role:
                messages[-1]["content"] += blocks
            elif blocks:
                messages.append({"role": role, "content": blocks})
        for content in (message["content"] for message in messages):
            kinds = {kind for block in content for kind in block}
            if "document" in kinds and "text" not in kinds:  # Converse refuses a document on its own
                content.append({"text": "See the attached document."})
        return messages

    def _blocks(self, message: Message) -> Iterator[Block]:
        for is_text, parts in groupby(message.content, lambda part: isinstance(part, Text)):
            if not is_text:
                yield from filter(None, (self._block(part, message) for part in parts))
                continue
            texts = [part.text for part in parts if isinstance(part, Text)]
            # Citations cut an answer into stretches, some of them only a space.
            joined = ["".join(texts)] if message.role == "assistant" else texts
            yield from ({"text": text} for text in joined if text.strip())

    def _block(self, part: Part, message: Message) -> Block | None:
        match part:
            case Reasoning() if self._reasoning_back:
                return _reasoning(part, message)
            case ToolCall():
                return {"toolUse": {"toolUseId": part.id, "name": part.name, "input": part.arguments}}
            case ToolResult():
                return {"toolResult": self._result(part)}
            case Image() | File():
                return self._media(part)
            case ProviderPart(kind="toolUse" | "toolResult"):
                return part.data
        return None

    def _result(self, result: ToolResult) -> dict[str, Any]:
        text, status = result.content, {}
        if result.is_error and self._result_status:
            status = {"status": "error"}
        elif result.is_error:
            text = f"Error: {text}"
        content = [{"text": text}] if text.strip() else []
        return {
            "toolUseId": result.call_id,
            "content": [*content, *map(self._media, result.attachments)],
            **status,
        }

    def _media(self, part: Image | File) -> Block:
        kind, format = _format_of(part)
        in_s3 = part.data is None and (part.url or "").startswith("s3://")
        source = {"s3Location": {"uri": part.url}} if in_s3 else {"bytes": base64_of(part)}
        named = {"name": self._document_name(part)} if kind == "document" else {}
        return {kind: {"format": format, **named, "source": source}}

    def _document_name(self, part: Image | File) -> str:
        """Only letters, digits, hyphens, brackets and single spaces are allowed."""
        given = part.name if isinstance(part, File) else None
        name = re.sub(r"[^A-Za-z0-9()\[\]-]+", " ", given or "")[:180].strip() or "document"
        while name in self._names:
            name += f" ({len(self._names) + 1})"
        self._names.add(name)
        return name


def _reasoning(part: Reasoning, message: Message) -> Block | None:
    if part.encrypted_content:
        return {"reasoningContent": {"redactedContent": part.encrypted_content}}
    if part.signature:
        return {"reasoningContent": {"reasoningText": {"text": part.text, "signature": part.signature}}}
    # Claude refuses reasoning without its signature. Only a whole answer shows that a model does not sign.
    if message.wire == "bedrock" and message.status == "completed":
        return {"reasoningContent": {"reasoningText": {"text": part.text}}}
    return None


def _format_of(part: Image | File) -> tuple[str, str]:
    media_type = media_type_of(part).partition(";")[0].strip().lower()
    family, _, subtype = media_type.partition("/")
    if media_type in _FORMATS:
        return _FORMATS[media_type]
    if family in ("image", "video", "audio"):
        return family, subtype
    if family == "text":
        return "document", "txt"
    raise MisuseError(f"Bedrock takes no {media_type} file. It takes PDF, Word, Excel, text and media files.")
