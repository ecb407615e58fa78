"""Reads what the AI SDK's `useChat` posts.

One of its assistant messages holds a whole run: several steps, each with its calls and their results.
"""

from collections.abc import Iterator
from os import urandom
from typing import Any

from rxllm.protocol.loose_input import from_url
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import File, Image, Part, Reasoning, Text, ToolCall, ToolResult, ToolSpec
from rxllm.tools.results import Deny
from rxllm.web.encoder import web_url
from rxllm.web.notes import Opening
from rxllm.web.reading.request import (
    ClientRequest,
    Reply,
    attachment,
    denial,
    id_at,
    restored,
    with_attachment,
)
from rxllm.web.seal import Seal
from rxllm.web.tickets import forged_result
from rxllm.wires.reading import content
from rxllm.wires.reading.fields import Fields, each, fields_of, json_text, optional, quoted, string

_FOR_THE_PAGE = ("data-", "source-", "custom", "reasoning-file")
_OPEN_STATES = ("input-available", "approval-requested", "approval-responded")


def read(body: Fields, seal: Seal) -> ClientRequest:
    """Reads a body. It may have one `message` in place of `messages`, as the SDK's guide to storage has."""
    if not body.get("messages") and body.get("message") is not None:
        body = body | {"messages": [body["message"]]}
    chat_id, named = id_at(body, "id"), id_at(body, "messageId")
    history = _History(seal, chat_id)
    sent = each(body, "messages", lambda item: history.add(fields_of(item)), "Message {}")
    regenerates = body.get("trigger") == "regenerate-message"
    last = sent[-1] if sent else {}
    continues = last.get("role") == "assistant" and not regenerates
    if named and not regenerates and named != last.get("id"):
        raise ValueError("Only the last message can be continued or edited.")
    history.end_step(is_live=continues)
    opening = Opening(
        (continues and id_at(last, "id")) or urandom(12).hex(),
        chat_id,
        open_calls=frozenset(reply.call_id for reply in history.replies if continues and not reply.result),
        recap=tuple(chunk for part in last["parts"] for chunk in _chunks(part)) if continues else (),
    )
    return ClientRequest(
        history.messages,
        _tools(body),
        [reply for reply in history.replies if reply.result or (continues and reply.ticket is not None)],
        opening=opening,
        regenerates=regenerates,
        edits=bool(named) and not regenerates and not continues,
    )


class _History:
    def __init__(self, seal: Seal, chat_id: str | None) -> None:
        self._seal, self._chat_id = seal, chat_id
        self.messages: list[Message] = []
        self.replies: list[Reply] = []  # about the calls of the latest step
        self._parts: list[Part] = []
        self._results: dict[str, ToolResult] = {}
        self._sealed: str | None = None
        self._has_sealed_input = False

    def add(self, message: Fields) -> Fields:
        role = string(message, "role")
        if role not in ("user", "assistant", "system"):
            raise ValueError(f"cannot read the role {quoted(role)}.")
        if not isinstance(message.get("parts"), list):
            raise ValueError("lacks a list of 'parts'.")
        if role == "user":
            self._add_users(message)
        elif role == "assistant":  # the system prompt is not the browser's to set
            self.end_step()
            each(message, "parts", lambda part: self._add_part(fields_of(part)))
        return message

    def end_step(self, is_live: bool = False) -> None:
        """Only the last step of a message that is being continued can still have its calls decided."""
        if self._parts:
            self.messages.append(restored(self._parts, self._sealed, self._seal))
            calls = {part.id: part for part in self._parts if isinstance(part, ToolCall)}
            for reply in () if is_live else self.replies:
                # A call that was approved may have run, so it is left with no result.
                if reply.ticket is not None and reply.decision is not True and reply.call_id in calls:
                    why = reply.decision.reason if isinstance(reply.decision, Deny) else None
                    self._results.setdefault(reply.call_id, denial(calls[reply.call_id], why))
            if results := [self._results[id] for id in calls if id in self._results]:
                self.messages.append(Message.tool(*results))
        self._parts, self._results, self._sealed = [], {}, None

    def _add_users(self, message: Fields) -> None:
        self.end_step()
        if parts := [part for part in each(message, "parts", _users_part) if part]:
            self.messages.append(Message("user", tuple(parts)))

    def _keep(self, part: Part) -> None:
        if not self._parts:
            self.replies = []
        self._parts.append(part)

    def _add_part(self, part: Fields) -> None:
        type = string(part, "type")
        follows_sealed_input, self._has_sealed_input = self._has_sealed_input, False
        if type == "step-start":
            self.end_step()
        elif type == "text":
            self._keep(Text(string(part, "text")))
        elif type == "reasoning":
            self._keep(Reasoning(string(part, "text")))
        elif type == "file":
            self._add_file(part)
        elif type == "dynamic-tool" or type.startswith("tool-"):
            self._add_call(part)
        elif type == "data-rxllm-answer":
            self._sealed = string(part, "data")
        elif type == "data-rxllm-input":
            self.end_step()
            if message := self._seal.open(string(part, "data"), Message, "input", self._chat_id):
                self.messages.append(message)
                self._has_sealed_input = True
        elif type in ("steering-message", "data-steering-message"):
            if not follows_sealed_input:
                self._add_users(part if type == "steering-message" else fields_of(part.get("data")))
        elif not type.startswith(_FOR_THE_PAGE):
            raise content.unknown_part(type)

    def _add_file(self, part: Fields) -> None:
        call_id = optional(_ours(part, "providerMetadata"), "callId", str)
        if call_id and call_id in self._results:
            self._results[call_id] = with_attachment(self._results[call_id], _file(part))
        else:
            self._keep(_file(part))

    def _add_call(self, part: Fields) -> None:
        id, state = string(part, "toolCallId"), string(part, "state")
        if state == "input-streaming":  # the answer was cut off here
            return
        call, ours = _call(part), _ours(part, "callProviderMetadata")
        approval = optional(part, "approval", dict) or {}
        approved, reason = optional(approval, "approved", bool), optional(approval, "reason", str)
        decision: bool | Deny | None = None
        result = None
        if state == "approval-responded":
            if approved is None:
                raise ValueError("its approval lacks 'approved'.")
            decision = approved or Deny(reason or "")
        elif state == "output-denied":
            result = denial(call, reason)
        elif state not in _OPEN_STATES:
            result = _result(call, state, part)
            if result and approval and not approved:
                raise forged_result(id)
        if not ours.get("parent"):  # a sub-agent's call is shown here, but is no part of this conversation
            self._keep(call)
            if result:
                self._results[id] = result
        ticket = optional(ours, "ticket", str)
        if state.startswith("approval-") or (approved and result):
            ticket = string(approval, "id")
        self.replies.append(Reply(id, call, ticket, decision, result))


def _ours(part: Fields, key: str) -> Fields:
    return optional(optional(part, key, dict) or {}, "rxllm", dict) or {}


def _users_part(value: object) -> Part | None:
    part = fields_of(value)
    type = string(part, "type")
    if type == "text":
        return Text(string(part, "text"))
    if type == "file":
        return _file(part)
    if type.startswith(_FOR_THE_PAGE):
        return None
    raise content.unknown_part(type)


def _file(part: Fields) -> Image | File:
    data, media_type, url = from_url(string(part, "url"))
    media_type = optional(part, "mediaType", str) or media_type
    return attachment(data, media_type, url, optional(part, "filename", str))


def _call(part: Fields) -> ToolCall:
    name = string(part, "toolName") if part["type"] == "dynamic-tool" else part["type"].removeprefix("tool-")
    given = part.get("input")
    return content.call_of(part["toolCallId"], name, part.get("rawInput") if given is None else given)


def _result(call: ToolCall, state: str, part: Fields) -> ToolResult | None:
    if state == "output-error":
        return ToolResult(call.id, optional(part, "errorText", str) or "", call.name, is_error=True)
    if state != "output-available":
        raise ValueError(f"cannot read a tool part in the state {quoted(state)}.")
    output = part.get("output")
    if part.get("preliminary") or _ours(part, "resultProviderMetadata").get("waiting"):
        return None
    return ToolResult(call.id, output if isinstance(output, str) else json_text(output), call.name)


def _tools(body: Fields) -> tuple[ToolSpec, ...]:
    """`useChat` sends none by itself. Apps add them to the body, as a list or by name."""
    if isinstance(tools := body.get("tools"), dict):
        body = {"tools": [{**fields_of(tool), "name": name} for name, tool in tools.items()]}
    return tuple(each(body, "tools", _tool))


def _tool(value: object) -> ToolSpec:
    fields = fields_of(value)
    return content.tool_of(fields, "inputSchema" if "inputSchema" in fields else "parameters")


def _chunks(part: Fields) -> Iterator[dict[str, Any]]:
    """The chunks from which a client builds this part again."""
    type = part["type"]
    if type == "step-start":
        yield {"type": "start-step"}
    elif type in ("text", "reasoning"):
        yield {"type": f"{type}-start", "id": "earlier", "providerMetadata": part.get("providerMetadata")}
        yield {"type": f"{type}-delta", "id": "earlier", "delta": part["text"]}
        yield {"type": f"{type}-end", "id": "earlier"}
    elif type == "dynamic-tool" or type.startswith("tool-"):
        if part["state"] != "input-streaming":
            yield from _call_chunks(part)
    elif type != "source-url" or web_url(optional(part, "url", str)):
        yield part


def _call_chunks(part: Fields) -> Iterator[dict[str, Any]]:
    call, state = _call(part), part["state"]
    named = {"toolCallId": call.id}
    yield named | {
        "type": "tool-input-available",
        "toolName": call.name,
        "input": call.arguments_text if call.arguments is None else call.arguments,
        "dynamic": part["type"] == "dynamic-tool",
        "providerMetadata": part.get("callProviderMetadata"),
    }
    if state == "approval-requested":
        yield named | {"type": "tool-approval-request", "approvalId": part["approval"]["id"]}
    elif state == "output-denied":
        yield named | {"type": "tool-output-denied"}
    elif state == "output-error":
        yield named | {"type": "tool-output-error", "errorText": part.get("errorText") or ""}
    elif state == "output-available":
        more = {
            "preliminary": part.get("preliminary"),
            "providerMetadata": part.get("resultProviderMetadata"),
        }
        yield named | {"type": "tool-output-available", "output": part.get("output"), **more}
