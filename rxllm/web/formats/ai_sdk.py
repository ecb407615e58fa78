"""The UI message stream of Vercel's AI SDK, which `useChat` reads. A whole run is one message."""

from typing import Any, ClassVar

from rxllm.protocol.errors import ErrorInfo
from rxllm.protocol.events import ContentStart, Delta, ReasoningDelta, StepEnd, ToolCallDelta
from rxllm.protocol.json import dumps
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import Citation, File, Image, Part, Reasoning, Refusal, Text, ToolCall, ToolResult
from rxllm.protocol.usage import Usage
from rxllm.web.encoder import given, media_type_of, url_of, web_url
from rxllm.web.notes import Data, Pending, Sealed
from rxllm.web.walk import Agent, Walk, stop_of

_REASONS = {reason: reason for reason in ("stop", "length", "tool-calls", "content-filter")}
_REASONS |= {"refusal": "content-filter", "waiting": "tool-calls"}


class AiSdk(Walk):
    """Version 7. Version 6 reads all of it but `reset-step` and `steering-message`."""

    headers: ClassVar = {"x-vercel-ai-ui-message-stream": "v1"}
    terminal = b"data: [DONE]\n"
    status_if_unknown = 204  # what `resumeStream` takes for "nothing to resume"

    @classmethod
    def error_body(cls, error: ErrorInfo) -> tuple[str, bytes]:
        """`useChat` makes the body the message of its error."""
        return "text/plain; charset=utf-8", error.message.encode(errors="replace")

    def on_begin(self) -> None:
        self._step_is_open = False  # on the client, where a step includes its tool results
        self._step_has_parts = self._has_parts = False
        self._sources: set[str] = set()
        self._inner_parts: dict[str, dict[str, dict[str, Any]]] = {}  # of each sub-agent, by its path
        # The recap shares a payload with `start`, so that event ids are the same with it and without.
        chunks = [{"type": "start", "messageId": self.id}, *self.opening.recap]
        self.emit(b"\n\ndata: ".join(dumps(given(**chunk)) for chunk in chunks))

    def on_step_start(self, agent: Agent) -> None:
        if agent is self.root:
            if self._step_has_parts:
                self._finish_step()
            self._sources.clear()

    def on_part_start(self, agent: Agent, start: ContentStart) -> None:
        if agent is not self.root:
            return
        if not self._step_is_open:
            self._put("start-step")
        self._step_is_open = self._step_has_parts = self._has_parts = True
        id = f"{agent.steps}-{start.index}"
        match start.content_type:
            case "text" | "reasoning":
                self._put(f"{start.content_type}-start", id=id)
            case "refusal":
                self._put("text-start", id=id, providerMetadata={"rxllm": {"refusal": True}})
            case "tool-call":
                self._put("tool-input-start", toolCallId=start.call_id, toolName=start.name or "")

    def on_delta(self, agent: Agent, delta: Delta) -> None:
        if agent is not self.root:
            return
        if type(delta) is ToolCallDelta:
            chunk = b'{"type":"tool-input-delta","toolCallId":%b,"inputTextDelta":%b}'
            self.emit(chunk % (dumps(delta.call_id), dumps(delta.delta)))
        else:
            kind = b"reasoning" if type(delta) is ReasoningDelta else b"text"
            chunk = b'{"type":"%b-delta","id":"%d-%d","delta":%b}'
            self.emit(chunk % (kind, agent.steps, delta.index, dumps(delta.delta)))

    def on_part_end(self, agent: Agent, index: int, part: Part) -> None:
        id = f"{agent.steps}-{index}"
        if agent is not self.root:
            return self._add_inner_part(agent, id, part)
        match part:
            case Text() | Refusal():
                self._put("text-end", id=id)
                for citation in part.citations if isinstance(part, Text) else ():
                    self._put_source(citation)
            case Reasoning():
                self._put("reasoning-end", id=id)
            case ToolCall():
                self._put_call(part)
            case Image() | File():
                self._put_file(part)

    def on_step_end(self, agent: Agent, end: StepEnd) -> None:
        if not end.retrying:
            return
        if agent is not self.root:
            parts = self._inner_parts.get(agent.path, {})
            for key in [key for key in parts if key.startswith(f"{agent.steps}-") or key in agent.calls]:
                del parts[key]
        elif self._step_has_parts:
            self._withdraw_step()

    def _withdraw_step(self) -> None:
        self._put("reset-step")
        self._step_has_parts = False
        self.root.running.clear()
        self.root.calls.clear()

    def on_progress(self, agent: Agent, call_id: str, value: object) -> None:
        if agent is self.root:
            self._put_output(call_id, value, preliminary=True)

    def on_result(self, agent: Agent, result: ToolResult) -> None:
        id, is_resumed = agent.id_of(result.call_id), not agent.is_answering
        if agent is not self.root:
            self._add_inner_result(agent, result)
            if not is_resumed:  # a sub-agent's call is a part of the message only if it had to wait
                return
        if result.denied:
            if not is_resumed:  # a hook's denial. Pages expect a denied part to have an `approval`.
                self._put("tool-approval-request", toolCallId=id, approvalId=id, isAutomatic=True)
            self._put("tool-output-denied", toolCallId=id)
        elif not result.is_error:
            # Any metadata replaces the mark that `on_suspended` may have left.
            self._put_output(id, result.content, providerMetadata={} if is_resumed else None)
        elif agent.calls[result.call_id].arguments is not None:  # an invalid call shows as failed already
            self._put("tool-output-error", toolCallId=id, errorText=result.content)
        for attachment in result.attachments if agent is self.root else ():
            self._put_file(attachment, providerMetadata={"rxllm": {"callId": id}})

    def on_suspended(self, agent: Agent, call_id: str) -> None:
        # Not preliminary, because `sendAutomaticallyWhen` sends an approval only once every call has ended.
        if agent is self.root:
            waiting = {"rxllm": {"waiting": True}}
            self._put_output(call_id, self._inner_message(call_id), providerMetadata=waiting)

    def on_steering(self, message: Message) -> None:
        parts = [{"type": "text", "text": p.text} if type(p) is Text else _file(p) for p in message.content]
        self._put_steering(f"{self.id}-{self.root.steps}", [part for part in parts if part])

    def _put_steering(self, id: str, parts: list[dict[str, Any]]) -> None:
        self._put("steering-message", id=id, parts=parts)

    def on_data(self, data: Data) -> None:
        chunk = given(type=f"data-{data.name}", id=data.id, transient=data.transient or None)
        self.emit(dumps(chunk | {"data": data.value}))

    def on_sealed(self, sealed: Sealed) -> None:
        if sealed.of == "input" or self._step_has_parts:
            self._put(f"data-rxllm-{sealed.of}", data=sealed.token)

    def on_finish(self, outcome: StepEnd) -> None:
        for pending in self.pending.values():
            self._put_pending(pending)
        self._finish_step()
        stop = None if outcome.reason == "waiting" else stop_of(outcome)
        # It goes first, because the client stops reading at an error.
        if metadata := given(usage=_usage(self.usage), stopReason=stop and stop.code):
            self._put("message-metadata", messageMetadata=metadata)
        if outcome.error:
            self._put("error", errorText=f"{outcome.error.kind}: {outcome.error.message}")
        elif stop and not self._has_parts and stop.code != "cancelled":
            self._put("error", errorText=stop.message)  # or the page would show an empty success
        elif outcome.status == "cancelled":
            self._put("abort", reason=outcome.reason)
        reason = "error" if outcome.error else _REASONS.get(outcome.reason or "", "other")
        self._put("finish", finishReason=reason)

    def _finish_step(self) -> None:
        if self._step_is_open:
            self._put("finish-step")
        self._step_is_open = self._step_has_parts = False

    def _put_pending(self, pending: Pending) -> None:
        call, is_approval = pending.call, pending.reason == "approval"
        if call.id in (self.opening.open_calls or ()):  # the client has shown it since an earlier run
            pass
        elif call.id not in self.root.calls:
            ours = given(parent=call.id.rpartition("/")[0], ticket=None if is_approval else pending.ticket)
            self._put_call(call, providerMetadata={"rxllm": ours})
        elif is_approval and call.arguments != self.root.calls[call.id].arguments:
            self._put_call(call)  # a hook changed them, and the user must see what will really run
        if is_approval:
            self._put("tool-approval-request", toolCallId=call.id, approvalId=pending.ticket or call.id)

    def _put_call(self, call: ToolCall, **more: Any) -> None:
        names = {"toolCallId": call.id, "toolName": call.name}
        if call.arguments is None:
            self._put("tool-input-error", **names, input=call.arguments_text, errorText=call.error or "")
        else:
            self._put("tool-input-available", **names, input=call.arguments, **more)

    def _put_output(self, call_id: str, output: Any, **more: Any) -> None:
        chunk = {"type": "tool-output-available", "toolCallId": call_id, "output": output}
        self.emit(dumps(chunk | given(**more)))

    # A sub-agent is a message of its own, which is its call's preliminary output, as in the SDK's guide.

    def _add_inner_part(self, agent: Agent, id: str, part: Part) -> None:
        parts = self._inner_parts.setdefault(agent.path, {})
        if isinstance(part, Text | Refusal | Reasoning):
            parts[id] = {"type": "reasoning" if type(part) is Reasoning else "text", "text": part.text}
        elif isinstance(part, ToolCall):
            call = {"type": f"tool-{part.name}", "toolCallId": part.id, "input": part.arguments}
            parts[part.id] = call | {"state": "input-available"}
        self._show_inner(agent)

    def _add_inner_result(self, agent: Agent, result: ToolResult) -> None:
        if part := self._inner_parts.get(agent.path, {}).get(result.call_id):
            part["state"] = "output-error" if result.is_error else "output-available"
            part["errorText" if result.is_error else "output"] = result.content
            self._show_inner(agent)

    def _show_inner(self, agent: Agent) -> None:
        assert agent.parent
        message = self._inner_message(agent.path)
        if agent.parent is self.root:
            return self._put_output(agent.path, message, preliminary=True)
        call_id = agent.path.removeprefix(f"{agent.parent.path}/")
        if part := self._inner_parts.get(agent.parent.path, {}).get(call_id):
            part |= {"state": "output-available", "output": message}
            self._show_inner(agent.parent)

    def _inner_message(self, path: str) -> dict[str, Any]:
        return {"id": path, "role": "assistant", "parts": list(self._inner_parts.get(path, {}).values())}

    def _put_source(self, citation: Citation) -> None:
        url = web_url(citation.url)
        name = url or citation.title or citation.cited_text
        if not name or name in self._sources:
            return
        id = f"source-{self.root.steps}-{len(self._sources)}"
        self._sources.add(name)
        if url:
            self._put("source-url", sourceId=id, url=url, title=citation.title)
        else:
            self._put("source-document", sourceId=id, mediaType="text/plain", title=name)

    def _put_file(self, part: Image | File, **more: Any) -> None:
        if file := _file(part):
            self._put(**file, **more)

    def _put(self, type: str, **fields: Any) -> None:
        self.emit(dumps(given(type=type, **fields)))


class AiSdk6(AiSdk):
    """For version 6, which fails on a chunk that it does not know."""

    def _withdraw_step(self) -> None:
        self.gave_up = True

    def _put_steering(self, id: str, parts: list[dict[str, Any]]) -> None:
        self._put("data-steering-message", data={"id": id, "parts": parts})


def _file(part: Part) -> dict[str, Any]:
    if not (isinstance(part, Image | File) and (url := url_of(part))):
        return {}
    return given(type="file", url=url, mediaType=media_type_of(part), filename=getattr(part, "name", None))


def _usage(usage: Usage | None) -> dict[str, Any] | None:
    """The shape of the SDK's `LanguageModelUsage`."""
    if usage is None:
        return None
    return {
        "inputTokens": usage.input_tokens,
        "inputTokenDetails": given(
            cacheReadTokens=usage.cache_read_tokens, cacheWriteTokens=usage.cache_write_tokens
        ),
        "outputTokens": usage.output_tokens,
        "outputTokenDetails": given(reasoningTokens=usage.reasoning_tokens),
        "totalTokens": usage.total_tokens,
    }
