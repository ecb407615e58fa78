"""Reads Responses API events. Progress events of server-run tools are passed over: the item has it all."""

from typing import Any

import msgspec
from msgspec import Struct

from rxllm.protocol.errors import ErrorInfo
from rxllm.protocol.fragments import End, Finish, Frame, Piece, UsageReport
from rxllm.wires.errors import classify, is_error
from rxllm.wires.logprobs import read_list
from rxllm.wires.openai_responses.items import (
    TEXT_KINDS,
    CallItem,
    Item,
    Json,
    TextItem,
    TextPart,
    part_type,
    text_of,
)
from rxllm.wires.openai_responses.output import Output
from rxllm.wires.openai_responses.usage import read_billing
from rxllm.wires.translator import Translator

# The type of part that a family of events is about.
_PART_TYPES = {
    "response.output_text": "output_text",
    "response.refusal": "refusal",
    "response.reasoning_summary_text": "summary_text",
    "response.reasoning_text": "reasoning_text",
    "response.reasoning": "reasoning_text",  # OpenRouter, and the Open Responses specification
}
_TEXT_DELTAS = {f"{family}.delta": type for family, type in _PART_TYPES.items()}
_TEXT_DONE = {f"{family}.done": type for family, type in _PART_TYPES.items()}
_PART_DONE = {f"response.{name}_part.done" for name in ("content", "reasoning_summary", "reasoning")}
_ARGUMENTS_DELTA = "response.function_call_arguments.delta"
ENDINGS = {f"response.{name}" for name in ("completed", "incomplete", "failed", "cancelled", "done")}


class _Event(Struct, gc=False):
    type: str | None = None
    delta: str | None = None
    output_index: int | None = None
    item_id: str | None = None
    content_index: int | None = None
    summary_index: int | None = None
    # Not `Any`, with which the empty list in each of OpenAI's deltas would be a new object.
    logprobs: tuple[Any, ...] | dict[str, Any] | float | None = None

    @property
    def part_index(self) -> int:
        return self.summary_index or self.content_index or 0


class ResponsesTranslator(Translator[_Event]):
    __slots__ = ("_labels", "_target")

    wire = "openai-responses"
    decoder = msgspec.json.Decoder(_Event)

    def __init__(self, *options: Any) -> None:
        super().__init__(*options)
        self._output = Output(self.put)
        self._model: str | None = None
        self._error: ErrorInfo | None = None
        # Nearly every event is a delta with the same labels as the last, and so goes to the same place.
        self._labels: _Event | None = None
        self._target: TextPart | CallItem | None = None

    def translate(self, payload: _Event, frame: Frame) -> None:
        delta, payload.delta = payload.delta, None  # what is left are the labels
        if payload != self._labels:
            self._labels = None
            self._target = self._read(payload, payload.type or frame.event, frame)
            if self._target is None:
                return
            if payload.logprobs and type(self._target) is TextPart:
                self._target.add(delta or "", self.put)
                return self.score(read_list(payload.logprobs))
            self._labels = payload if payload.type else None
        target = self._target
        if delta and type(target) is TextPart:
            target.pieces.append(delta)
            self.put(Piece(target.kind, delta, target.key))
        elif delta and type(target) is CallItem:
            target.add(delta)

    def translate_body(self, document: Any) -> None:
        if not isinstance(document["output"], list):
            raise ValueError("its output is not a list")
        if document.get("status") in ("queued", "in_progress"):
            raise ValueError(f"it is still {document['status']}")
        self._read_ending(document, "completed")

    def knows(self, document: Any) -> bool:
        kind = str(document.get("type")) if isinstance(document, dict) else ""
        whole = ("response.output_item.", "response.function_call_arguments.", *ENDINGS)
        return kind in _TEXT_DELTAS or kind.startswith(whole)

    def fail(self, error: Any) -> None:
        # OpenAI follows its error event with `response.failed`, which may have the usage.
        if isinstance(error, dict) and "sequence_number" in error and not self._error:
            self._error = classify(error)
        else:
            super().fail(error)

    def end(self, end: End | None = None) -> None:
        super().end(End(self._error) if self._error else end)

    def before_end(self) -> None:
        for item in self._output.items.values():
            if not item.done:
                item.abandon()

    def _read(self, event: _Event, kind: str | None, frame: Frame) -> TextPart | CallItem | None:
        """For a delta, gives where it goes."""
        if kind in _TEXT_DELTAS:
            return self._text_item(_TEXT_DELTAS[kind], event).part(_TEXT_DELTAS[kind], event.part_index)
        if kind == _ARGUMENTS_DELTA:
            return self._call(event)
        if kind in _TEXT_DONE:
            self._confirm(_TEXT_DONE[kind], event, self.parsed(frame))
        elif kind in _PART_DONE:
            part = self.parsed(frame).get("part") or {}
            self._confirm(part_type("message", part), event, part)
        elif kind in ENDINGS:
            self._read_ending(self.parsed(frame).get("response") or {}, kind.removeprefix("response."))
        else:
            self._read_other(event, kind, frame)
        return None

    def _read_other(self, event: _Event, kind: str | None, frame: Frame) -> None:
        match kind:
            case "response.created" | "response.queued" | "response.in_progress" if not self.identified:
                self._identify(self.parsed(frame).get("response") or {})
            case "response.output_item.added" if item := self.parsed(frame).get("item"):
                self._output.begin(event.output_index, item)
            case "response.output_item.done" if item := self.parsed(frame).get("item"):
                self._output.complete(event.output_index, item)
            case "response.function_call_arguments.done":
                self._call(event).confirm(self.parsed(frame).get("arguments") or "")
            case "response.output_text.annotation.added" if cited := self.parsed(frame).get("annotation"):
                part = self._text_item("output_text", event).part("output_text", event.part_index)
                part.annotations.append(dict(cited))
            case "error" | "response.error":
                self.fail(self.parsed(frame))
            case None if is_error(document := self.parsed(frame)):
                self.fail(document)

    def _identify(self, response: Json) -> None:
        self._model = response.get("model")
        self.identify(self._model, response.get("id"))

    def _call(self, event: _Event) -> CallItem:
        item = self._output.find("function_call", event.output_index, event.item_id)
        assert isinstance(item, CallItem)
        return item

    def _text_item(self, part_type: str, event: _Event, whole_text: str = "") -> TextItem:
        type = "reasoning" if TEXT_KINDS[part_type] == "reasoning" else "message"
        item = self._output.find(type, event.output_index, event.item_id, whole_text)
        assert isinstance(item, TextItem)
        return item

    def _confirm(self, part_type: str, event: _Event, part: Json) -> None:
        if part_type in TEXT_KINDS and (text := text_of(part)):
            item = self._text_item(part_type, event, text)
            item.confirm(part_type, event.part_index, text)
            item.note_logprobs(part_type, event.part_index, part)

    def _read_ending(self, response: Json, status: str) -> None:
        if not self._model:  # llama.cpp names it only now
            self._identify(response)
        if status in ("completed", "done"):
            stated = response.get("status")
            status = stated if stated in ("incomplete", "failed", "cancelled") else "completed"
        if self._error or response.get("error") or status in ("failed", "cancelled"):
            self._read_failure(response, status)
        else:
            self._output.complete_all(response.get("output") or [])
            self._read_success(response, status)
        if response.get("usage"):
            others = [item.fields for item in self._output.items.values() if type(item) is Item]
            self.put(UsageReport(read_billing(response, others)))
        self.end()

    def _read_success(self, response: Json, status: str) -> None:
        for item in self._output.items.values():
            if status == "completed":
                item.complete({})
            elif not item.done:
                item.abandon()
        if status == "completed":
            self.finish(status, "stop")
        else:
            why = (response.get("incomplete_details") or {}).get("reason")
            self.finish(why or status, "content-filter" if why == "content_filter" else "length")

    def _read_failure(self, response: Json, status: str) -> None:
        stated = response.get("error") and {"error": response["error"]}
        self._error = self._error or classify(stated or f"The provider ended the response as {status!r}.")
        # A finish signal would close a call that is still open.
        if all(item.done for item in self._output.items.values() if isinstance(item, CallItem)):
            self.put(Finish(None, status))
