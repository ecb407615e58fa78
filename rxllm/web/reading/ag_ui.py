"""Reads AG-UI's `RunAgentInput`. Approvals are its `resume` entries, which answer our interrupts."""

from os import urandom

from rxllm.protocol.loose_input import from_base64, from_url
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import Image, Part, Reasoning, Text, ToolCall, ToolResult
from rxllm.tools.results import Deny
from rxllm.web.notes import Opening
from rxllm.web.reading.request import ClientRequest, Reply, attachment, id_at, restored
from rxllm.web.seal import Seal
from rxllm.wires.reading import content
from rxllm.wires.reading.fields import Fields, each, fields_of, nested, optional, quoted, string


def read(body: Fields, seal: Seal) -> ClientRequest:
    """Reads a body. Its `context`, `state` and `forwardedProps` are left to the endpoint."""
    chat_id = id_at(body, "threadId")
    history = _History(seal, chat_id)
    each(body, "messages", lambda item: history.add(fields_of(item)), "Message {}")
    history.end_answer()
    calls, results = history.calls, history.results
    replies = [Reply(id, calls.get(id), history.tickets.get(id), result=results[id]) for id in results]
    replies += each(body, "resume", lambda entry: _decision(fields_of(entry), calls))
    tools = each(body, "tools", lambda tool: content.tool_of(fields_of(tool), "parameters"))
    open_calls = frozenset(calls.keys() - results.keys())
    opening = Opening(urandom(12).hex(), chat_id, id_at(body, "runId"), open_calls=open_calls)
    return ClientRequest(history.messages, tuple(tools), replies, opening=opening, regenerates=None)


class _History:
    def __init__(self, seal: Seal, chat_id: str | None) -> None:
        self._seal, self._chat_id = seal, chat_id
        self.messages: list[Message] = []
        # Of the latest answer and its sub-agents.
        self.calls: dict[str, ToolCall] = {}
        self.results: dict[str, ToolResult] = {}
        self.tickets: dict[str, str] = {}
        self._nested_calls: set[str] = set()
        self._thoughts: list[Part] = []  # for the answer that comes next
        self._answer: Fields | None = None
        self._parts: list[Part] = []
        self._sealed_input: str | None = None

    def add(self, message: Fields) -> None:
        role, is_nested = string(message, "role"), bool(message.get("subagentRunId"))
        if role == "assistant":
            self._add_answer(message, is_nested)
        elif role == "tool":
            self._add_result(message, is_nested)
        elif role not in ("user", "reasoning", "activity", "system", "developer"):
            raise ValueError(f"cannot read the role {quoted(role)}.")
        elif role == "reasoning" and not is_nested:
            self._add_reasoning(message)
        elif role == "user" and not is_nested:  # the system prompt is not the browser's to set
            self.end_answer()
            self._thoughts = []
            if self._sealed_input != f"{message.get('id')}-sealed":
                self.messages.append(Message("user", tuple(content.parts_of(message, "content", _part))))

    def end_answer(self) -> None:
        if self._answer is not None:
            token = optional(self._answer, "encryptedValue", str)
            self.messages.append(restored(self._parts, token, self._seal))
        self._answer = None

    def _add_answer(self, message: Fields, is_nested: bool) -> None:
        if not is_nested:
            self.end_answer()
            self.calls, self.results, self.tickets = {}, {}, {}
        calls = each(message, "toolCalls", lambda call: self._call(fields_of(call)))
        if is_nested:
            self._nested_calls.update(call.id for call in calls)
        else:
            text = optional(message, "content", str)
            self._answer, self._parts = message, [*self._thoughts, *([Text(text)] if text else []), *calls]
            self._thoughts = []

    def _call(self, fields: Fields) -> ToolCall:
        id = string(fields, "id")
        name, arguments = nested(fields, "function", lambda f: (string(f, "name"), f.get("arguments")))
        self.calls[id] = content.call_of(id, name, arguments)
        if ticket := optional(fields, "encryptedValue", str):
            self.tickets[id] = ticket
        return self.calls[id]

    def _add_result(self, message: Fields, is_nested: bool) -> None:
        id = string(message, "toolCallId")
        ours = optional(optional(message, "metadata", dict) or {}, "rxllm", dict) or {}
        given = content.result_of(id, content.parts_of(message, "content", _part), {})
        error = optional(message, "error", str)
        result = self.results[id] = ToolResult(
            id,
            "\n".join(filter(None, [given.content, error])),
            self.calls[id].name if id in self.calls else "",
            bool(error or ours.get("failed")),
            given.attachments,
            denied=bool(ours.get("denied")),
        )
        if not is_nested and id not in self._nested_calls:  # a client does not label its own results
            self.end_answer()
            self.messages.append(Message.tool(result))

    def _add_reasoning(self, message: Fields) -> None:
        id, token = optional(message, "id", str) or "", optional(message, "encryptedValue", str)
        if token and (steering := self._seal.open(token, Message, "input", self._chat_id)):
            self.end_answer()
            self.messages.append(steering)
            self._sealed_input = id
        elif text := optional(message, "content", str):
            # Reasoning that came after some text is listed after its answer, and has that answer's id.
            is_late = self._answer is not None and id.startswith(f"{self._answer.get('id')}-")
            (self._parts if is_late else self._thoughts).append(Reasoning(text))


def _part(block: Fields) -> Part:
    type = string(block, "type")
    if type == "text":
        return Text(string(block, "text"))
    if type not in ("image", "audio", "video", "document"):
        raise content.unknown_part(type)
    data, media_type, url = nested(block, "source", _source)
    name = metadata.get("filename") if isinstance(metadata := block.get("metadata"), dict) else None
    if type == "image":
        return Image(data, media_type, url)
    return attachment(data, media_type, url, name if isinstance(name, str) else None)


def _source(source: Fields) -> tuple[bytes | None, str | None, str | None]:
    type, value = string(source, "type"), string(source, "value")
    if type == "data":
        return from_base64(value), string(source, "mimeType"), None
    if type != "url":
        raise ValueError(f"cannot read a source of type {quoted(type)}. Give the data or a URL.")
    data, media_type, url = from_url(value)
    return data, optional(source, "mimeType", str) or media_type, url


def _decision(entry: Fields, calls: dict[str, ToolCall]) -> Reply:
    """An interrupt's id is its call's id, a tilde, and the ticket."""
    call_id, _, ticket = string(entry, "interruptId").rpartition("~")
    payload = entry.get("payload")
    answer = payload if isinstance(payload, dict) else {"approved": payload}
    if answer.get("editedArgs") is not None:
        raise ValueError("a call is approved with its own arguments. Deny it, and ask for others.")
    approved = False if string(entry, "status") == "cancelled" else answer.get("approved")
    if not isinstance(approved, bool):
        raise ValueError('its payload must be {"approved": true} or {"approved": false}.')
    return Reply(call_id, calls.get(call_id), ticket, approved or Deny(optional(answer, "reason", str) or ""))
