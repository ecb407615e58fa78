"""Writes messages as Converse's content blocks. Roles must alternate, and no text may be blank."""

import re
from collections.abc import Collection, Sequence
from typing import Any, Literal

from rxllm.protocol.errors import MisuseError
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import File, Image, Part, ProviderPart, Reasoning, Text, ToolCall, ToolResult
from rxllm.wires.cache_markers import MARKER, Block, marked
from rxllm.wires.history import RECEIVED
from rxllm.wires.media import attachments_moved_out, base64_of, media_type_of
from rxllm.wires.request import present

Kind = Literal["text", "image", "document", "video", "audio"]

_OFFICE = "application/vnd.openxmlformats-officedocument"
# The media types whose format is not simply their subtype.
_FORMATS = {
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
    """Writes the messages of one request, in which no two documents may share a name.

    The arguments are the `Dialect` flags of the same names. A block may carry a cache marker, which
    `with_cache_points` turns into Converse's form.
    """

    def __init__(
        self,
        result_status: bool,
        reasoning_back: bool,
        in_results: Collection[str],
        beside_results: Collection[str],
    ) -> None:
        self._result_status, self._reasoning_back = result_status, reasoning_back
        self._in_results, self._beside_results = in_results, {*beside_results, "toolResult", MARKER}
        self._names: set[str] = set()

    def messages(self, history: list[Message]) -> list[dict[str, Any]]:
        """The history as Converse's `messages`."""
        messages: list[dict[str, Any]] = []
        for message in history:
            role = "assistant" if message.role == "assistant" else "user"
            blocks = self._blocks(message)
            if messages and messages[-1]["role"] == role:
                messages[-1]["content"] += blocks
            elif blocks:
                messages.append({"role": role, "content": blocks})
        messages = [each for message in messages for each in self._apart_from_results(message)]
        if self._names:  # there are documents, and Converse refuses one with no text beside it
            for content in (message["content"] for message in messages):
                kinds = {kind for block in content for kind in block}
                if "document" in kinds and "text" not in kinds:
                    content.append({"text": "See the attached document."})
        if messages and messages[-1]["role"] == "assistant":
            last = messages[-1]["content"][-1]
            if "text" in last:  # an answer to be continued may not end in white space
                last["text"] = last["text"].rstrip()
        return messages

    def _apart_from_results(self, message: dict[str, Any]) -> list[dict[str, Any]]:
        """Converse joins two user messages in a row, so it takes an assistant's turn to keep them apart."""
        content = message["content"]
        if message["role"] != "user" or "toolResult" not in content[0] or "toolResult" in content[-1]:
            return [message]
        if all(block.keys() <= self._beside_results for block in content):
            return [message]
        return [
            {"role": "user", "content": [block for block in content if "toolResult" in block]},
            {"role": "assistant", "content": [{"text": RECEIVED}]},
            {"role": "user", "content": [block for block in content if "toolResult" not in block]},
        ]

    def _blocks(self, message: Message) -> list[Block]:
        parts: Sequence[Part] = message.content
        if message.role == "tool":
            parts = attachments_moved_out(message.tool_results, self._may_stay_in_result)
        blocks: list[Block] = []
        for part in parts:
            if not isinstance(part, Text):
                if block := self._block(part, message):
                    blocks.append(block)
            elif message.role == "assistant" and blocks and "text" in blocks[-1]:
                # Citations cut an answer into stretches, some of them only a space.
                marked(blocks[-1], part.cache)["text"] += part.text
            elif part.text.strip():
                blocks.append(marked({"text": part.text}, part.cache))
        return blocks

    def _may_stay_in_result(self, result: ToolResult, part: Image | File) -> bool:
        """Claude takes only text in a result that has the status of an error."""
        return _format_of(part)[0] in self._in_results and not (result.is_error and self._result_status)

    def _block(self, part: Part, message: Message) -> Block | None:
        match part:
            case Reasoning() if self._reasoning_back:
                return _reasoning(part, message)
            case ToolCall():
                call = {"toolUseId": part.id, "name": part.name, "input": part.arguments}
                return marked({"toolUse": call}, part.cache)
            case ToolResult():
                block = marked({"toolResult": self._result(part)}, part.cache)
                for attachment in part.attachments:
                    marked(block, attachment.cache)
                return block
            case Image() | File():
                return marked(self._media(part), part.cache)
            case ProviderPart(kind="toolUse" | "toolResult"):
                return dict(part.data)  # a copy, which may get a cache marker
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


def with_cache_points(
    blocks: list[Block], takes_points: bool, long_cache: bool, after_pdf: bool
) -> list[Block]:
    """The blocks without their cache markers, and with a cache point for each if the model takes them.

    A point is refused after most documents and after reasoning. So it follows the next block that may have
    one, or else the last.
    """
    places = [at for at, block in enumerate(blocks) if _may_precede_cache_point(block, after_pdf)]
    points: dict[int, Block] = {}
    for at, block in enumerate(blocks):
        if (marker := block.pop(MARKER, None)) and takes_points and places:
            place = next((place for place in places if place >= at), places[-1])
            ttl = marker.get("ttl") if long_cache else None
            points.setdefault(place, {"cachePoint": present(type="default", ttl=ttl)})
    return [each for at, block in enumerate(blocks) for each in (block, points.get(at)) if each]


def _may_precede_cache_point(block: Block, after_pdf: bool) -> bool:
    if "document" in block:
        return after_pdf and block["document"]["format"] == "pdf"
    return "video" not in block and "reasoningContent" not in block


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
