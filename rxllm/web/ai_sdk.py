"""The UI message stream of Vercel's AI SDK, which `useChat` reads."""

from typing import Any, ClassVar

from rxllm.protocol.events import (
    ContentEnd,
    ContentStart,
    Event,
    ReasoningDelta,
    RefusalDelta,
    StepEnd,
    StepStart,
    TextDelta,
    ToolCallDelta,
    ToolProgress,
    ToolStart,
)
from rxllm.protocol.json import dumps
from rxllm.protocol.parts import Citation, File, Image, Reasoning, Refusal, Text, ToolCall, ToolResult
from rxllm.web.encoder import AnswerEncoder, json_value, media_type_of, url_of, web_url
from rxllm.web.privacy import TOOL_FAILED

_REASONS = {reason: reason for reason in ("stop", "length", "tool-calls", "content-filter")}
_REASONS["refusal"] = "content-filter"


class AiSdkEncoder(AnswerEncoder):
    headers: ClassVar = {"x-vercel-ai-ui-message-stream": "v1"}
    status_if_unknown = 204  # what `resumeStream` takes for "nothing to resume"

    def __init__(self, stream_id: str | None = None) -> None:
        super().__init__(stream_id)
        self._steps = 0
        self._step_is_open = False  # on the client, where a step includes its tool results
        self._step_has_parts = False
        self._running: dict[str, None] = {}
        self._invalid: set[str] = set()
        self._sources: set[str] = set()

    def start(self) -> None:
        self._put("start", messageId=self.stream_id)

    def translate(self, event: Event) -> None:
        if type(event) is TextDelta or type(event) is RefusalDelta:
            chunk = b'{"type":"text-delta","id":"%d-%d","delta":%b}'
            self.emit(chunk % (self._steps, event.index, dumps(event.delta)))
        elif type(event) is ReasoningDelta:
            chunk = b'{"type":"reasoning-delta","id":"%d-%d","delta":%b}'
            self.emit(chunk % (self._steps, event.index, dumps(event.delta)))
        elif type(event) is ToolCallDelta:
            chunk = b'{"type":"tool-input-delta","toolCallId":%b,"inputTextDelta":%b}'
            self.emit(chunk % (dumps(event.call_id), dumps(event.delta)))
        elif type(event) is ContentStart:
            self._start_part(event)
        elif type(event) is ContentEnd:
            self._end_part(event)
        elif type(event) is ToolStart:
            self._running[event.call_id] = None
        elif type(event) is ToolProgress:
            self._put_output(event.call_id, json_value(event.value), preliminary=True)
        elif type(event) is StepStart:
            self._next_step()
        elif type(event) is StepEnd and event.retrying and self._step_has_parts:
            # Clients before version 7 reject this chunk and show an error, which beats doubled text.
            self._put("reset-step")
            self._step_has_parts = False
            self._running.clear()

    def finish(self, outcome: StepEnd) -> None:
        self._next_step()
        self._finish_step()
        if outcome.error:
            self._put("error", errorText=f"{outcome.error.kind}: {outcome.error.message}")
        elif outcome.status == "cancelled":
            self._put("abort")
        self._put(
            "finish", finishReason="error" if outcome.error else _REASONS.get(outcome.reason or "", "other")
        )

    def _next_step(self) -> None:
        for call_id in self._running:  # or the client would show them as running for ever
            self._put("tool-output-error", toolCallId=call_id, errorText=TOOL_FAILED)
        if self._step_has_parts:
            self._finish_step()
        self._steps += 1
        for of_last_step in (self._running, self._invalid, self._sources):
            of_last_step.clear()

    def _finish_step(self) -> None:
        if self._step_is_open:
            self._put("finish-step")
        self._step_is_open = self._step_has_parts = False

    def _start_part(self, start: ContentStart) -> None:
        if start.content_type == "provider":
            return
        if not self._step_is_open:
            self._put("start-step")
        self._step_is_open = self._step_has_parts = True
        id = f"{self._steps}-{start.index}"
        match start.content_type:
            case "text" | "reasoning":
                self._put(f"{start.content_type}-start", id=id)
            case "refusal":
                self._put("text-start", id=id, providerMetadata={"rxllm": {"refusal": True}})
            case "tool-call":
                self._put("tool-input-start", toolCallId=start.call_id, toolName=start.name or "")

    def _end_part(self, end: ContentEnd) -> None:
        id = f"{self._steps}-{end.index}"
        match part := end.content:
            case Text():
                self._put("text-end", id=id)
                for citation in part.citations:
                    self._put_source(citation)
            case Refusal():
                self._put("text-end", id=id)
            case Reasoning():
                self._put("reasoning-end", id=id)
            case ToolCall():
                self._put_call(part)
            case ToolResult():
                self._put_result(part)
            case Image() | File():
                self._put_file(part)

    def _put_call(self, call: ToolCall) -> None:
        names = {"toolCallId": call.id, "toolName": call.name}
        if call.arguments is None:
            self._invalid.add(call.id)
            self._put("tool-input-error", **names, input=call.arguments_text, errorText=call.error or "")
        else:
            self._put("tool-input-available", **names, input=call.arguments)

    def _put_result(self, result: ToolResult) -> None:
        self._running.pop(result.call_id, None)
        if not result.is_error:
            self._put_output(result.call_id, result.content)
        elif result.call_id not in self._invalid:  # which already shows as failed, with the better reason
            self._put("tool-output-error", toolCallId=result.call_id, errorText=result.content)
        for attachment in result.attachments:
            self._put_file(attachment)

    def _put_output(self, call_id: str, output: Any, **more: bool) -> None:
        self.emit(dumps({"type": "tool-output-available", "toolCallId": call_id, "output": output, **more}))

    def _put_source(self, citation: Citation) -> None:
        url = web_url(citation.url)
        name = url or citation.title or citation.cited_text
        if not name or name in self._sources:
            return
        id = f"source-{self._steps}-{len(self._sources)}"
        self._sources.add(name)
        if url:
            self._put("source-url", sourceId=id, url=url, title=citation.title)
        else:
            self._put("source-document", sourceId=id, mediaType="text/plain", title=name)

    def _put_file(self, part: Image | File) -> None:
        if url := url_of(part):
            self._put("file", url=url, mediaType=media_type_of(part))

    def _put(self, type: str, **fields: Any) -> None:
        """The client's schema takes a missing field, and refuses a null one."""
        self.emit(
            dumps({"type": type} | {name: value for name, value in fields.items() if value is not None})
        )
