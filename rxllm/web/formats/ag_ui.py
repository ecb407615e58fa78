"""AG-UI's events. Each step is an assistant's message, and a call that waits for approval is an interrupt."""

from dataclasses import dataclass, field
from typing import Any

from rxllm.protocol.errors import ErrorInfo
from rxllm.protocol.events import ContentStart, Delta, ReasoningDelta, StepEnd, ToolCallDelta
from rxllm.protocol.json import dumps
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import File, Image, Part, Reasoning, Text, ToolCall, ToolResult
from rxllm.web.encoder import given, media_type_of, url_of, web_url
from rxllm.web.notes import Data, Pending, Sealed
from rxllm.web.walk import Agent, Walk, arguments_of, stop_of
from rxllm.wires.media import base64_of

_APPROVAL = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


@dataclass
class _Step:
    """What the client has of an agent's latest step."""

    id: str  # of its message
    is_open: bool = False
    text_head: bytes = b""  # what each of its text deltas begins with, once there is text
    has_message: bool = False
    calls: dict[str, tuple[str, list[str]]] = field(default_factory=dict)  # each one's name and deltas


class AgUi(Walk):
    """Version 1.0 of the protocol."""

    @classmethod
    def error_body(cls, error: ErrorInfo) -> tuple[str, bytes]:
        """The protocol has no body for errors, so this is its error event."""
        return "application/json", dumps({"type": "RUN_ERROR", "message": error.message, "code": error.kind})

    def on_begin(self) -> None:
        self._run = {"threadId": self.opening.chat_id or self.id, "runId": self.opening.run_id or self.id}
        self._steps: dict[Agent, _Step] = {self.root: _Step(self.id)}
        self._has_parts = False
        self._inputs = 0
        self._put(self.root, "RUN_STARTED", **self._run)

    def on_step_start(self, agent: Agent) -> None:
        self._finish_step(agent)
        self._steps[agent] = _Step(f"{self.id}-{agent.id_of(str(agent.steps))}")

    def on_part_start(self, agent: Agent, start: ContentStart) -> None:
        step = self._steps[agent]
        if not step.is_open:
            step.is_open = self._has_parts = True
            self._put(agent, "STEP_STARTED", stepName=step.id)
        if start.content_type == "reasoning":
            self._start_reasoning(agent, f"{step.id}-{start.index}")
        elif start.content_type in ("text", "refusal") and not step.text_head:
            self._put(agent, "TEXT_MESSAGE_START", messageId=step.id, role="assistant")
            head = given(type="TEXT_MESSAGE_CONTENT", subagentRunId=agent.path or None, messageId=step.id)
            step.text_head, step.has_message = dumps(head)[:-1] + b',"delta":', True
        elif start.content_type == "tool-call":
            id, name = agent.id_of(start.call_id or ""), start.name or ""
            self._put(agent, "TOOL_CALL_START", toolCallId=id, toolCallName=name, parentMessageId=step.id)
            step.calls[id], step.has_message = (name, []), True

    def on_delta(self, agent: Agent, delta: Delta) -> None:
        step = self._steps[agent]
        if type(delta) is ToolCallDelta:
            id = agent.id_of(delta.call_id)
            step.calls[id][1].append(delta.delta)
            self._put(agent, "TOOL_CALL_ARGS", toolCallId=id, delta=delta.delta)
        elif type(delta) is ReasoningDelta:
            id = f"{step.id}-{delta.index}"
            self._put(agent, "REASONING_MESSAGE_CONTENT", messageId=id, delta=delta.delta)
        else:
            self.emit(b"%b%b}" % (step.text_head, dumps(delta.delta)))

    def on_part_end(self, agent: Agent, index: int, part: Part) -> None:
        step = self._steps[agent]
        match part:
            case Reasoning():
                self._end_reasoning(agent, f"{step.id}-{index}")
            case ToolCall():
                self._end_call(agent, step, part)
            case Text():
                for cited in part.citations:
                    if source := given(url=web_url(cited.url), title=cited.title):
                        self._put(agent, "CUSTOM", name="source", value=source | {"messageId": step.id})
            case Image() | File() if file := _content(part):  # an assistant's message cannot hold one
                self._put(agent, "CUSTOM", name="file", value=file | {"messageId": step.id})

    def _end_call(self, agent: Agent, step: _Step, call: ToolCall) -> None:
        id = agent.id_of(call.id)
        name, deltas = step.calls[id]
        written = "".join(deltas)
        if not written:
            self._put(agent, "TOOL_CALL_ARGS", toolCallId=id, delta=arguments_of(call))
        self._put(agent, "TOOL_CALL_END", toolCallId=id)
        if name != call.name or (written and written != call.arguments_text):
            self._replace_call(agent.path, id, call)

    def _replace_call(self, path: str, id: str, call: ToolCall) -> None:
        """A call that is started again replaces the one of that id."""
        agent = Agent(path)
        self._put(agent, "TOOL_CALL_START", toolCallId=id, toolCallName=call.name)
        self._put(agent, "TOOL_CALL_ARGS", toolCallId=id, delta=arguments_of(call))
        self._put(agent, "TOOL_CALL_END", toolCallId=id)

    def on_step_end(self, agent: Agent, end: StepEnd) -> None:
        step = self._steps[agent]
        if step.text_head:
            self._put(agent, "TEXT_MESSAGE_END", messageId=step.id)
        # AG-UI cannot retract a message for a retry. That is harmless only in a sub-agent.
        if end.retrying and step.is_open and agent is self.root:
            self.gave_up = True

    def on_progress(self, agent: Agent, call_id: str, value: object) -> None:
        id = agent.id_of(call_id)
        progress = {"activityType": "tool-progress", "content": {"toolCallId": id, "value": value}}
        self._put(agent, "ACTIVITY_SNAPSHOT", messageId=f"{self.id}-{id}-progress", **progress)

    def on_result(self, agent: Agent, result: ToolResult) -> None:
        id = agent.id_of(result.call_id)
        parts = [part for part in map(_content, (Text(result.content), *result.attachments)) if part]
        ours = given(failed=result.is_error or None, denied=result.denied or None)
        self._put(
            agent,
            "TOOL_CALL_RESULT",
            messageId=f"{self.id}-{id}-result",
            toolCallId=id,
            content=parts if result.attachments else result.content,
            metadata={"rxllm": ours} if ours else None,
        )

    def on_sub_agent_start(self, agent: Agent) -> None:
        parent = agent.parent and (agent.parent.path or None)
        self._steps[agent] = _Step(self.id)
        self._put(
            agent,
            "SUBAGENT_STARTED",
            name=agent.name,
            parentToolCallId=agent.path,
            parentSubagentRunId=parent,
        )

    def on_sub_agent_end(self, agent: Agent, error: str | None) -> None:
        self._finish_step(agent)
        del self._steps[agent]
        if error:
            return self._put(agent, "SUBAGENT_ERROR", message=error)
        waits = any(id.startswith(f"{agent.path}/") for id in self.pending)
        self._put(agent, "SUBAGENT_FINISHED", outcome={"type": "suspended" if waits else "success"})

    def on_steering(self, message: Message) -> None:
        id = self._input_id()
        self._put(self.root, "TEXT_MESSAGE_START", messageId=id, role="user")
        self._put(self.root, "TEXT_MESSAGE_CONTENT", messageId=id, delta=message.text)
        self._put(self.root, "TEXT_MESSAGE_END", messageId=id)
        self._inputs += 1

    def _input_id(self) -> str:
        return f"input-{self.id}-{self._inputs}"

    def on_data(self, data: Data) -> None:
        event = given(type="CUSTOM", name=data.name, metadata=data.id and {"id": data.id})
        self.emit(dumps(event | {"value": data.value}))

    def on_sealed(self, sealed: Sealed) -> None:
        step = self._steps[self.root]
        if sealed.of == "input":  # an empty reasoning message is the one kind that is kept but not shown
            self._inputs += 1
            id = f"{self._input_id()}-sealed"
            self._start_reasoning(self.root, id)
            self._end_reasoning(self.root, id)
            self._attach("message", id, sealed.token)
        elif step.has_message:
            self._attach("message", step.id, sealed.token)

    def on_finish(self, outcome: StepEnd) -> None:
        self._finish_step(self.root)
        stop = None if outcome.reason == "waiting" else stop_of(outcome)
        error = outcome.error or (stop if stop and not self._has_parts and stop.code != "cancelled" else None)
        if error:
            code = error.code if error is stop else error.kind
            return self._put(self.root, "RUN_ERROR", message=error.message, code=code, usage=self._usage())
        ending: dict[str, Any] = {"type": "cancelled" if stop else "success"}
        for id, pending in self.pending.items():
            if pending.reason == "answer" and pending.ticket:
                self._attach("tool-call", id, pending.ticket)
        if interrupts := [self._interrupt(each) for each in self.pending.values() if each.reason != "answer"]:
            ending = {"type": "interrupt", "interrupts": interrupts}
        elif self.pending and not stop:
            ending["pendingToolCallIds"] = list(self.pending)
        why = {"stopReason": outcome.reason or outcome.status}
        self._put(self.root, "RUN_FINISHED", **self._run, outcome=ending, usage=self._usage(), metadata=why)

    def _interrupt(self, pending: Pending) -> dict[str, Any]:
        call = pending.call
        path = "" if call.id in self.root.calls else call.id.rpartition("/")[0]
        if not call.arguments_text or call.arguments != getattr(
            self.root.calls.get(call.id), "arguments", None
        ):
            self._replace_call(path, call.id, call)  # the user must see what will really run
        return given(
            id=f"{call.id}~{pending.ticket or ''}",
            reason="tool_call",
            message=f"Allow {call.name}?",
            toolCallId=call.id,
            responseSchema=_APPROVAL,
            subagentRunId=path or None,
        )

    def _usage(self) -> list[dict[str, Any]] | None:
        counts = [
            given(
                provider=start.provider,
                model=start.model,
                inputTokens=usage.input_tokens,
                outputTokens=usage.output_tokens,
                totalTokens=usage.total_tokens,
                reasoningTokens=usage.reasoning_tokens,
                cachedInputTokens=usage.cache_read_tokens,
                cacheWriteInputTokens=usage.cache_write_tokens,
            )
            for start, usage in self.usages
        ]
        return counts or None

    def _finish_step(self, agent: Agent) -> None:
        if (step := self._steps[agent]).is_open:
            self._put(agent, "STEP_FINISHED", stepName=step.id)

    def _start_reasoning(self, agent: Agent, id: str) -> None:
        self._put(agent, "REASONING_START", messageId=id)
        self._put(agent, "REASONING_MESSAGE_START", messageId=id, role="reasoning")

    def _end_reasoning(self, agent: Agent, id: str) -> None:
        self._put(agent, "REASONING_MESSAGE_END", messageId=id)
        self._put(agent, "REASONING_END", messageId=id)

    def _attach(self, to: str, id: str, token: str) -> None:
        self._put(self.root, "REASONING_ENCRYPTED_VALUE", subtype=to, entityId=id, encryptedValue=token)

    def _put(self, agent: Agent, type: str, **fields: Any) -> None:
        self.emit(dumps(given(type=type, subagentRunId=agent.path or None, **fields)))


def _content(part: Text | Image | File) -> dict[str, Any] | None:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if not (url := url_of(part)):
        return None
    media_type = media_type_of(part)
    kind = media_type.partition("/")[0]
    source = (
        {"type": "url", "value": url} if part.data is None else {"type": "data", "value": base64_of(part)}
    )
    return {
        "type": kind if kind in ("image", "audio", "video") else "document",
        "source": source | {"mimeType": media_type},
    }
