"""Reads Cohere's chat events. A tool plan is neither answer nor thinking, so it is a provider part."""

from typing import Any, ClassVar

import msgspec
from msgspec import Struct

from rxllm.protocol.errors import ErrorInfo
from rxllm.protocol.fragments import (
    Annotation,
    CallFragment,
    Close,
    Finish,
    Frame,
    Piece,
    UsageReport,
    WholePart,
)
from rxllm.protocol.parts import Citation, ProviderPart
from rxllm.protocol.usage import Usage
from rxllm.wires.errors import is_error
from rxllm.wires.logprobs import read_cohere
from rxllm.wires.translator import Translator


class _Content(Struct, gc=False):
    text: str | None = None
    thinking: str | None = None


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: str | None = None


class _Call(Struct, gc=False):
    id: str | None = None
    function: _Function | None = None


class _Message(Struct, gc=False):
    # Lists in message-start and in a plain answer, and single objects in every other event.
    content: _Content | list[_Content] | None = None
    tool_calls: _Call | list[_Call] | None = None
    citations: dict[str, Any] | list[dict[str, Any]] | None = None
    tool_plan: str | None = None


class _Delta(Struct, gc=False):
    message: _Message | None = None


class _Event(Struct, gc=False):
    type: str | None = None
    index: int = 0
    delta: _Delta | None = None
    logprobs: Any = None


class CohereTranslator(Translator[_Event]):
    wire = "cohere"
    decoder = msgspec.json.Decoder(_Event)
    reasons: ClassVar = {
        "COMPLETE": "stop",
        "STOP_SEQUENCE": "stop",
        "TOOL_CALL": "tool-calls",
        "MAX_TOKENS": "length",
        "ERROR_LIMIT": "length",
        "ERROR_TOXIC": "content-filter",
    }

    def __init__(self, *options: Any) -> None:
        super().__init__(*options)
        self._plan: list[str] = []
        self._texts: dict[int, None] = {}  # in order. They stay open, as citations may come after content-end
        self._open_calls: set[int] = set()

    def translate(self, payload: _Event, frame: Frame) -> None:
        kind, index = payload.type or frame.event, payload.index
        message = payload.delta and payload.delta.message
        if kind == "content-delta" and message and type(message.content) is _Content:
            self._read_content(message.content, index)
            return self.score(read_cohere(payload.logprobs)) if payload.logprobs else None
        if kind == "tool-call-delta" and message and type(message.tool_calls) is _Call:
            return self._read_call(message.tool_calls, index)
        match kind:
            case "message-start":
                self.identify(None, self.parsed(frame).get("id"))
            case "content-end" if index not in self._texts:
                self.put(Close(index))
            case "tool-call-end" if index in self._open_calls:
                self._open_calls.remove(index)
                self.put(CallFragment(index, closes=True))
            case "message-end":
                self._read_ending(self.parsed(frame).get("delta") or {})
            case _ if message:
                self._read_message(message, index)
            case "error" | None if is_error(event := self.parsed(frame)):
                self.fail(event)

    def translate_body(self, document: Any) -> None:
        self.identify(None, document.get("id"))
        self._read_message(msgspec.convert(document["message"], _Message), 0)
        self.score(read_cohere(document.get("logprobs")))
        self._read_ending(document)

    def knows(self, document: Any) -> bool:
        kinds = ("message-", "content-", "tool-", "citation-")
        return isinstance(document, dict) and str(document.get("type")).startswith(kinds)

    def before_end(self) -> None:
        self._put_plan()

    def _read_message(self, message: _Message, first: int) -> None:
        if message.tool_plan:
            self._plan.append(message.tool_plan)
        for index, content in enumerate(_each(message.content), first):
            self._read_content(content, index)
        for index, call in enumerate(_each(message.tool_calls), first):
            self._read_call(call, index)
        for citation in _each(message.citations):
            self._read_citation(citation)

    def _read_content(self, content: _Content, index: int) -> None:
        if content.thinking:
            self.put(Piece("reasoning", content.thinking, index))
        if content.text:
            self._texts[index] = None
            self.put(Piece("text", content.text, index))

    def _read_call(self, call: _Call, index: int) -> None:
        function = call.function or _Function()
        if opens := index not in self._open_calls and bool(function.name):
            self._put_plan()
            self._open_calls.add(index)
        self.put(CallFragment(index, function.arguments or "", call.id, function.name, opens))

    def _put_plan(self) -> None:
        if self._plan:
            self.put(WholePart(ProviderPart("tool_plan", {"tool_plan": "".join(self._plan)})))
            self._plan.clear()

    def _read_citation(self, cited: dict[str, Any]) -> None:
        if not self._texts or cited.get("type") in ("THINKING_CONTENT", "PLAN"):
            return self.put(WholePart(ProviderPart("citation", cited)))
        index = cited.get("content_index")
        citations = tuple(_citation(cited, source) for source in cited.get("sources") or [{}])
        self.put(
            Annotation("text", index if index in self._texts else next(reversed(self._texts)), citations)
        )

    def _read_ending(self, ending: dict[str, Any]) -> None:
        reason, error = ending.get("finish_reason"), ending.get("error")
        if reason == "TIMEOUT":
            error = ErrorInfo("timeout", error or "The provider timed out while it wrote the answer.")
        elif reason == "ERROR":
            error = error or "The provider ended the answer with 'ERROR'."
        if not error:
            self.finish(reason)
        elif not self._open_calls:  # a finish signal would close them
            self.put(Finish(None, reason))
        if usage := ending.get("usage"):
            self.put(UsageReport(_usage(usage)))
        if error:
            self.fail(error)
        self.end()


def _each(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _citation(cited: dict[str, Any], source: dict[str, Any]) -> Citation:
    """Cohere's own `text` is the stretch of the answer, which `start` and `end` give."""
    document = source.get("document") or source.get("tool_output") or {}
    texts = {name: value for name, value in document.items() if isinstance(value, str)}
    return Citation(
        url=texts.get("url"),
        title=texts.get("title"),
        cited_text=texts.get("snippet") or texts.get("text") or texts.get("content"),
        start=cited.get("start"),
        end=cited.get("end"),
        provider_data=source or None,
    )


def _usage(usage: dict[str, Any]) -> Usage:
    """`billed_units` leaves out Cohere's own prompt, which takes room in the window all the same."""
    tokens = (usage.get("tokens") or usage.get("billed_units") or {}) | {"cached": usage.get("cached_tokens")}
    counts = {name: int(count) for name, count in tokens.items() if isinstance(count, int | float)}
    return Usage(
        counts.get("input_tokens"),
        counts.get("output_tokens"),
        cache_read_tokens=counts.get("cached"),
        reasoning_tokens=counts.get("reasoning_tokens"),
    )
