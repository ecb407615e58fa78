"""Reads ConverseStream events. Their type is in the frame's header, and text blocks have no start event."""

from base64 import b64decode, b64encode
from typing import Any, ClassVar

import msgspec
from msgspec import Struct

from rxllm.protocol.arguments import read_call
from rxllm.protocol.errors import ErrorInfo
from rxllm.protocol.fragments import (
    Annotation,
    CallFragment,
    Close,
    Frame,
    Piece,
    UsageReport,
    WholePart,
)
from rxllm.protocol.json import dumps
from rxllm.protocol.parts import Citation, Image, Part, ProviderPart
from rxllm.protocol.usage import Usage
from rxllm.wires.billing import service_tier
from rxllm.wires.translator import Translator

_FAILURES = {
    "malformed_model_output": "The model wrote output that Bedrock could not read.",
    "malformed_tool_use": "The model wrote a tool call that Bedrock could not read.",
}


class _ToolUse(Struct, gc=False):
    input: str | None = None


class _ToolStart(Struct, rename="camel"):
    name: str = ""
    tool_use_id: str | None = None
    type: str | None = None
    input: Any = None  # only in an answer that is not streamed


class _Reasoning(Struct, rename="camel", gc=False):
    text: str | None = None
    signature: str | None = None
    redacted_content: str | None = None


class _Delta(Struct, rename="camel", gc=False):
    text: str | None = None
    tool_use: _ToolUse | None = None
    reasoning_content: _Reasoning | None = None


class _Event(Struct, rename="camel", gc=False):
    content_block_index: int = 0
    delta: _Delta | None = None


class _CacheWrite(Struct, rename="camel"):
    ttl: str | None = None
    input_tokens: int = 0


class _Counts(Struct, rename="camel"):
    input_tokens: int | None = None  # leaves out what was read from the cache or written to it
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_write_input_tokens: int | None = None
    cache_details: list[_CacheWrite] | None = None


class ConverseTranslator(Translator[_Event]):
    __slots__ = ("_kept",)

    wire = "bedrock"
    decoder = msgspec.json.Decoder(_Event)
    reasons: ClassVar = {
        "end_turn": "stop",
        "stop_sequence": "stop",
        "tool_use": "tool-calls",
        "max_tokens": "length",
        "model_context_window_exceeded": "length",
        "guardrail_intervened": "content-filter",
        "content_filtered": "content-filter",
    }

    def __init__(self, *options: Any) -> None:
        super().__init__(*options)
        self._calls: set[int] = set()
        self._kept: dict[int, tuple[str, dict[str, Any], list[Any]]] = {}  # kind, start, deltas
        self._seals: dict[int, list[_Reasoning]] = {}  # the pieces of a signature or of redacted reasoning
        self._server_tools: dict[str, None] = {}  # their names, in order
        self._failure: ErrorInfo | None = None

    def translate(self, payload: _Event, frame: Frame) -> None:
        delta, index = payload.delta, payload.content_block_index
        if delta is None or (self._kept and index in self._kept):
            self._read(frame.event, index, self.parsed(frame))
        elif delta.text:
            self.put(Piece("text", delta.text, index))
        elif delta.tool_use:
            self.put(CallFragment(index, delta.tool_use.input or ""))
        elif delta.reasoning_content:
            self._read_reasoning(index, delta.reasoning_content)
        else:
            self._read(frame.event, index, self.parsed(frame))

    def translate_body(self, document: Any) -> None:
        """The answer of Converse, which does not stream."""
        self.identify(None)
        for index, block in enumerate(document["output"]["message"]["content"]):
            self._read_whole_block(index, block)
            self._stop_block(index)
        self._stop_message(document)
        self._read_metadata(document)

    def before_end(self) -> None:
        for index in [*self._kept, *self._seals]:
            self._stop_block(index)

    def _read(self, kind: str | None, index: int, event: dict[str, Any]) -> None:
        if not self.identified:
            self.identify(None)
        match kind:
            case "contentBlockStart":
                self._start_block(index, event.get("start") or {})
            case "contentBlockDelta":
                self._extend_block(index, event.get("delta") or {})
            case "contentBlockStop":
                self._stop_block(index)
            case "messageStop":
                self.before_end()
                self._stop_message(event)
            case "metadata":
                self._read_metadata(event)
            case str() if kind.endswith("Exception"):
                self.fail({"__type": kind, "error": event})

    def _read_reasoning(self, index: int, reasoning: _Reasoning) -> None:
        if reasoning.text:
            self.put(Piece("reasoning", reasoning.text, index))
        if reasoning.signature or reasoning.redacted_content:
            self._seals.setdefault(index, []).append(reasoning)
            self.put(Annotation("reasoning", index))

    def _start_block(self, index: int, start: dict[str, Any]) -> None:
        self._stop_block(index)
        for kind, block in start.items():
            tool = msgspec.convert(block, _ToolStart) if kind == "toolUse" else None
            if tool and tool.type != "server_tool_use":
                self._calls.add(index)
                arguments = dumps(tool.input).decode() if tool.input else ""
                self.put(CallFragment(index, arguments, tool.tool_use_id, tool.name, opens=True))
            elif block and isinstance(block, dict):
                self._kept[index] = kind, block, []
                if tool:
                    self._server_tools[tool.name] = None

    def _extend_block(self, index: int, delta: dict[str, Any]) -> None:
        if index in self._kept:
            kind, _, deltas = self._kept[index]
            if kind in delta:
                deltas.append(delta[kind])
        elif delta.get("citation"):
            self.put(Annotation("text", index, (_citation(delta["citation"]),)))

    def _stop_block(self, index: int) -> None:
        if seals := self._seals.pop(index, None):
            signature = "".join(seal.signature or "" for seal in seals)
            redacted = _joined([seal.redacted_content for seal in seals if seal.redacted_content])
            self.put(Annotation("reasoning", index, signature=signature, encrypted_content=redacted))
        self.put(Close(index))
        if index in self._calls:
            self._calls.remove(index)
            self.put(CallFragment(index, closes=True))
        elif index in self._kept:
            self.put(WholePart(_kept_part(*self._kept.pop(index))))

    def _read_whole_block(self, index: int, block: dict[str, Any]) -> None:
        if cited := block.get("citationsContent"):
            self.put(Annotation("text", index, tuple(map(_citation, cited.get("citations") or ()))))
            block = {"text": _text_of(cited.get("content"))}
        if reasoning := block.get("reasoningContent"):
            self._read_reasoning(
                index, msgspec.convert(reasoning.get("reasoningText", reasoning), _Reasoning)
            )
        elif block.get("text"):
            self.put(Piece("text", msgspec.convert(block["text"], str), index))
        else:
            self._start_block(index, block)

    def _stop_message(self, event: dict[str, Any]) -> None:
        reason = msgspec.convert(event.get("stopReason"), str | None)
        if reason in _FAILURES:
            # The step fails only after the usage that follows, because it is billed.
            self._failure = ErrorInfo("provider-error", _FAILURES[reason], retryable=True, code=reason)
            self.finish_failed(reason)
        else:
            self.finish(reason)

    def _read_metadata(self, event: dict[str, Any]) -> None:
        if event.get("usage"):
            counts = msgspec.convert(event["usage"], _Counts)
            self.put(UsageReport(_usage(counts, _tier(event), tuple(self._server_tools))))
        if self._failure:
            self.fail(self._failure)


def _kept_part(kind: str, block: dict[str, Any], deltas: list[Any]) -> Part:
    """A block that is not text, reasoning or a client's call, as it is sent back."""
    try:
        if kind == "image":
            sources = [each.get("source") or {} for each in (block, *deltas)]
            if data := b"".join(b64decode(source.get("bytes", "")) for source in sources):
                return Image(data, f"image/{block['format']}")
        elif kind == "toolUse":
            text = "".join(delta["input"] for delta in deltas)
            arguments = block.get("input") or read_call("", "", text).arguments
            return ProviderPart(kind, {kind: block | {"input": arguments or {}}}, block["name"])
        elif kind == "toolResult":
            content = [*block.get("content", ()), *(each for delta in deltas for each in delta)]
            return ProviderPart(kind, {kind: block | {"content": content}})
    except (ValueError, LookupError, TypeError, AttributeError):
        pass  # it is kept as it came, since this may run as a failed step ends
    return ProviderPart("unknown", {kind: block, "deltas": deltas})


def _joined(pieces: list[str]) -> str:
    """Each piece is base64 by itself, so padding may stand in the middle."""
    try:
        return "".join(pieces) if len(pieces) < 2 else b64encode(b"".join(map(b64decode, pieces))).decode()
    except ValueError:
        return "".join(pieces)


def _text_of(blocks: list[dict[str, str]] | None) -> str:
    return "".join(block.get("text", "") for block in blocks or ())


def _citation(cited: dict[str, Any]) -> Citation:
    web = (cited.get("location") or {}).get("web") or {}
    fields = {
        "url": web.get("url") or cited.get("source"),
        "title": cited.get("title") or web.get("domain"),
        "cited_text": _text_of(cited.get("sourceContent")) or None,
        "provider_data": cited,
    }
    return msgspec.convert(fields, Citation)


def _tier(metadata: dict[str, Any]) -> str | None:
    tier, speed = metadata.get("serviceTier"), metadata.get("performanceConfig")
    return service_tier(
        tier.get("type") if isinstance(tier, dict) else tier,
        speed.get("latency") if isinstance(speed, dict) else None,
    )


def _usage(counts: _Counts, tier: str | None, server_tools: tuple[str, ...]) -> Usage:
    read, written = counts.cache_read_input_tokens, counts.cache_write_input_tokens
    for_an_hour = [each.input_tokens for each in counts.cache_details or () if each.ttl == "1h"]
    return Usage(
        None if counts.input_tokens is None else counts.input_tokens + (read or 0) + (written or 0),
        counts.output_tokens,
        cache_read_tokens=read,
        cache_write_tokens=written,
        cache_write_1h_tokens=sum(for_an_hour) if for_an_hour else None,
        service_tier=tier,
        uncounted=server_tools,
    )
