"""Reads Messages API events. A block that is not text, thinking or a client's tool call is kept whole."""

from time import time
from typing import Any, ClassVar

import msgspec
from msgspec import Struct

from rxllm.protocol.arguments import read_call
from rxllm.protocol.errors import ErrorInfo, ErrorKind
from rxllm.protocol.fragments import Annotation, CallFragment, Close, Frame, Piece, UsageReport, WholePart
from rxllm.protocol.json import dumps
from rxllm.protocol.part_facts import PartTiming
from rxllm.protocol.parts import Citation, ProviderPart
from rxllm.wires.anthropic.usage import read_usage
from rxllm.wires.errors import is_error
from rxllm.wires.translator import Translator

# Stop reasons that are failures. Anthropic says to discard such an answer, and another try may do better.
_FAILURES: dict[str, tuple[ErrorKind, str]] = {
    "schema_enforcement_failed": ("provider-error", "The output did not match the schema that it had to."),
    "server_timeout": ("timeout", "The provider timed out while it wrote the answer."),
}


class _Delta(Struct, gc=False):
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None


class _Event(Struct, gc=False):
    type: str | None = None
    index: int = 0
    delta: _Delta | None = None


class MessagesTranslator(Translator[_Event]):
    __slots__ = ("_kept",)

    wire = "anthropic"
    decoder = msgspec.json.Decoder(_Event)
    reasons: ClassVar = {
        "end_turn": "stop",
        "stop_sequence": "stop",
        "max_tokens": "length",
        "model_context_window_exceeded": "length",
        "tool_use": "tool-calls",
    }

    def __init__(self, *options: Any) -> None:
        super().__init__(*options)
        # The open blocks that are kept whole: their fields, the pieces of their input, and when they began.
        self._kept: dict[int, tuple[dict[str, Any], list[str], float]] = {}
        self._id: str | None = None
        self._has_blocks = self._ran_code = False
        self._calls: dict[int, str | None] = {}  # the ids of those that are open
        self._signatures: dict[int, str] = {}
        self._usage: dict[str, Any] = {}

    def translate(self, payload: _Event, frame: Frame) -> None:
        delta = payload.delta
        if (
            delta is None
            or payload.type != "content_block_delta"
            or (self._kept and payload.index in self._kept)
        ):
            self._read(self.parsed(frame), payload.type or frame.event)
        elif delta.text:
            self.put(Piece("text", delta.text, payload.index))
        elif delta.partial_json:
            self.put(CallFragment(payload.index, delta.partial_json))
        elif delta.thinking:
            self.put(Piece("reasoning", delta.thinking, payload.index))
        else:
            self._read(self.parsed(frame), payload.type)

    def translate_body(self, document: Any) -> None:
        if not isinstance(document["content"], list):
            raise ValueError("its content is not a list")
        self._start_message(document)
        self.finished = True

    def knows(self, document: Any) -> bool:
        return isinstance(document, dict) and str(document.get("type")).startswith(
            ("message_", "content_block_")
        )

    def before_end(self) -> None:
        for index in list(self._kept):
            self._stop_block(index)

    def _read(self, event: dict[str, Any], kind: str | None) -> None:
        match kind:
            case "message_start":
                self._start_message(event["message"])
            case "content_block_start":
                self._start_block(event.get("index", 0), event["content_block"])
            case "content_block_delta":
                self._extend_block(event.get("index", 0), event["delta"])
            case "content_block_stop":
                self._stop_block(event.get("index", 0))
            case "message_delta":
                self._read_ending(delta := event.get("delta") or {}, event.get("usage") or delta.get("usage"))
            case "message_stop":
                self.finished = True
                self.end()
            case "error" | None if is_error(event):
                self.fail(event)

    def _start_message(self, message: dict[str, Any]) -> None:
        if self._has_blocks and message.get("id") != self._id:
            self.fail(
                ErrorInfo("invalid-response", "A second answer began inside the first.", retryable=True)
            )
            return
        self._id = message.get("id")
        self.identify(message.get("model"), self._id)
        # With programmatic tool calling, the whole answer is in message_start.
        for index, block in enumerate(message.get("content") or ()):
            self._start_block(index, block)
            self._stop_block(index)
        self._read_ending(message, message.get("usage"))

    def _start_block(self, index: int, block: dict[str, Any]) -> None:
        self._has_blocks = True
        match block.get("type"):
            case "tool_use" if self._calls.get(index, False) == block.get("id"):
                pass  # announced twice
            case "text":
                self.put(Annotation("text", index, tuple(map(_citation, block.get("citations") or ()))))
                if block.get("text"):
                    self.put(Piece("text", block["text"], index))
            case "thinking":
                self.put(Annotation("reasoning", index, signature=block.get("signature")))
                if block.get("thinking"):
                    self.put(Piece("reasoning", block["thinking"], index))
            case "redacted_thinking":
                self.put(Annotation("reasoning", index, encrypted_content=block.get("data")))
            case "tool_use":
                self._calls[index] = block.get("id")
                arguments = dumps(block["input"]).decode() if block.get("input") else ""
                extra = {
                    name: value
                    for name, value in block.items()
                    if name not in ("type", "id", "name", "input")
                }
                self.put(
                    CallFragment(
                        index, arguments, block.get("id"), block.get("name"), True, False, extra or None
                    )
                )
            case _:
                self._kept[index] = block, [], time()

    def _extend_block(self, index: int, delta: dict[str, Any]) -> None:
        if index in self._kept:
            block, input, _ = self._kept[index]
            for name, value in delta.items():
                if name == "partial_json":
                    input.append(value)
                elif name != "type":
                    block[name] = (block.get(name) or "") + value if isinstance(value, str) else value
        elif delta.get("signature"):
            self._signatures[index] = self._signatures.get(index, "") + delta["signature"]
            self.put(Annotation("reasoning", index, signature=self._signatures[index]))
        elif delta.get("citation"):
            self.put(Annotation("text", index, (_citation(delta["citation"]),)))

    def _stop_block(self, index: int) -> None:
        if index in self._calls:
            del self._calls[index]
            self.put(CallFragment(index, closes=True))
        elif index in self._kept:
            block, input, began = self._kept.pop(index)
            if text := "".join(input):
                arguments = read_call("", "", text).arguments
                block["input"] = text if arguments is None else arguments
            kind = str(block.get("type"))
            tool = block.get("name") if kind.endswith("tool_use") else None
            self.put(WholePart(ProviderPart(kind, block, tool, timing=PartTiming(began, time()))))
        else:
            self._signatures.pop(index, None)
            self.put(Close(index))

    def _read_ending(self, message: dict[str, Any], usage: dict[str, Any] | None) -> None:
        if reason := message.get("stop_reason"):
            if message.get("container"):  # the next request must name it, to go on with code that is running
                self.put(WholePart(ProviderPart("container", message["container"])))
                self._ran_code = True
            if isinstance(details := message.get("stop_details"), dict) and reason == "refusal":
                self._read_refusal(details)
            if reason in _FAILURES:
                self.finish_failed(reason)
            else:
                self.finish(reason)
        if usage:
            # A later report repeats or leaves out a count. Gateways write 0 for one that they leave out.
            self._usage |= {
                name: value for name, value in usage.items() if value or self._usage.get(name) is None
            }
            is_all_cached = usage.get("cache_read_input_tokens") and usage.get("input_tokens") == 0
            if is_all_cached:  # this 0 is real
                self._usage["input_tokens"] = 0
            self.put(UsageReport(read_usage(self._usage, self._ran_code)))
        if reason in _FAILURES:
            self.fail(ErrorInfo(*_FAILURES[reason], retryable=True, code=reason))

    def _read_refusal(self, details: dict[str, Any]) -> None:
        self.put(Annotation("refusal", provider_data={"stop_details": details}))
        if details.get("explanation"):
            self.put(Piece("refusal", str(details["explanation"])))


def _citation(cited: dict[str, Any]) -> Citation:
    title = cited.get("title") or cited.get("document_title")
    return Citation(
        url=cited.get("url"), title=title, cited_text=cited.get("cited_text"), provider_data=cited
    )
