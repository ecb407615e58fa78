"""OpenAI's chat completion chunks. The whole stream is one completion.

In this format a tool call is an order to the client. Only the end of the stream shows which calls nobody on
our side has taken, so those are sent then, and the others never.
"""

from os import urandom
from time import time
from typing import Any

from rxllm.protocol.errors import ErrorInfo
from rxllm.protocol.events import (
    ContentEnd,
    Event,
    ReasoningDelta,
    RefusalDelta,
    StepEnd,
    StepStart,
    TextDelta,
    ToolStart,
)
from rxllm.protocol.json import dumps
from rxllm.protocol.parts import Image, Part, Text, ToolCall, ToolResult
from rxllm.protocol.usage import Usage
from rxllm.web.encoder import AnswerEncoder, url_of, web_url

_REASONS = {"length": "length", "content-filter": "content_filter"}


class OpenAiEncoder(AnswerEncoder):
    def __init__(self, stream_id: str | None = None) -> None:
        super().__init__(stream_id)
        self._head = b""  # what every chunk begins with
        self._step_shown = False
        self._length = 0  # of the content so far
        self._offsets: dict[int, int] = {}  # where this step's text parts begin in the content
        self._annotations: list[dict[str, Any]] = []
        self._images = 0
        self._taken: set[str] = set()  # this step's calls that ran on our side
        self._usages: list[Usage] = []

    def translate(self, event: Event) -> None:
        if type(event) is TextDelta:
            if event.index not in self._offsets:
                self._begin_text(event.index)
            self._length += len(event.delta)
            self._show(b"content", event.delta)
        elif type(event) is ReasoningDelta:
            self._show(b"reasoning_content", event.delta)
        elif type(event) is RefusalDelta:
            self._show(b"refusal", event.delta)
        elif type(event) is ContentEnd:
            self._end_part(event.index, event.content)
        elif type(event) is ToolStart:
            self._taken.add(event.call_id)
        elif type(event) is StepStart:
            self._open(event.model)
            self._step_shown = False
            self._offsets.clear()
            self._taken.clear()
        elif type(event) is StepEnd:
            if event.usage:
                self._usages.append(event.usage)
            # No chunk takes text back, so a second attempt would follow the first in the client's message.
            self.gave_up = event.retrying and self._step_shown

    def finish(self, outcome: StepEnd) -> None:
        self._open(None)
        if outcome.error or self.gave_up:
            error = outcome.error or ErrorInfo("truncated-stream", "The answer was abandoned.")
            self.emit(dumps({"error": {"message": error.message, "type": error.kind, "code": error.kind}}))
            return
        if self._annotations:  # in one chunk: the SDK's accumulator cannot add to this list
            self._show(b"annotations", self._annotations)
        calls = self._calls_for_client(outcome)
        for index, call in enumerate(calls):
            arguments = call.arguments_text if call.arguments is None else dumps(call.arguments).decode()
            function = {"name": call.name, "arguments": arguments}
            self._show(
                b"tool_calls", [{"index": index, "id": call.id, "type": "function", "function": function}]
            )
        reason = _REASONS.get(outcome.reason or "", "tool_calls" if calls else "stop")
        if outcome.status != "completed" and outcome.reason not in _REASONS:
            reason = "length"  # the format's only word for an answer that is not whole
        self.emit(b'%b{},"finish_reason":"%b"}]%b}' % (self._head, reason.encode(), self._usage()))

    def _open(self, model: str | None) -> None:
        if not self._head:
            id = f"chatcmpl-{self.stream_id or urandom(12).hex()}"
            head = {"id": id, "object": "chat.completion.chunk", "created": int(time()), "model": model or ""}
            self._head = dumps(head)[:-1] + b',"choices":[{"index":0,"delta":'
            self._show(b"role", "assistant")

    def _show(self, field: bytes, value: object) -> None:
        self._step_shown = True
        self.emit(b'%b{"%b":%b},"finish_reason":null}]}' % (self._head, field, dumps(value)))

    def _begin_text(self, index: int) -> None:
        if self._length and not self._offsets:  # or one step's last word would run into the next's first
            self._show(b"content", "\n\n")
            self._length += 2
        self._offsets[index] = self._length

    def _end_part(self, index: int, part: Part) -> None:
        if type(part) is ToolResult:
            self._taken.add(part.call_id)
        elif type(part) is Image and (url := url_of(part)):  # as OpenRouter sends them
            self._show(b"images", [{"index": self._images, "type": "image_url", "image_url": {"url": url}}])
            self._images += 1
        elif type(part) is Text:
            offset = self._offsets.get(index, self._length)
            for citation in part.citations:
                if url := web_url(citation.url):
                    end = len(part.text) if citation.end is None else citation.end
                    span = {"start_index": offset + (citation.start or 0), "end_index": offset + end}
                    cited = {"url": url, "title": citation.title or "", **span}
                    self._annotations.append({"type": "url_citation", "url_citation": cited})

    def _calls_for_client(self, outcome: StepEnd) -> list[ToolCall]:
        """Malformed arguments go as they came, as OpenAI's do. A call that was cut off does not go."""
        if outcome.status == "cancelled":
            return []
        whole = outcome.status == "completed"
        calls = outcome.message.tool_calls
        return [call for call in calls if call.id not in self._taken and (whole or not call.error)]

    def _usage(self) -> bytes:
        usages = self._usages
        if not usages or any(None in (usage.input_tokens, usage.output_tokens) for usage in usages):
            return b""
        total = sum(usages[1:], usages[0])
        counts: dict[str, Any] = {
            "prompt_tokens": total.input_tokens,
            "completion_tokens": total.output_tokens,
            "total_tokens": total.total_tokens,
        }
        if total.cache_read_tokens:
            counts["prompt_tokens_details"] = {"cached_tokens": total.cache_read_tokens}
        if total.reasoning_tokens:
            counts["completion_tokens_details"] = {"reasoning_tokens": total.reasoning_tokens}
        return b',"usage":' + dumps(counts)
