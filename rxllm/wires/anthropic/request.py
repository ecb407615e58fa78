"""Writes a Messages API request."""

from typing import Any, Literal
from urllib.parse import quote

from msgspec import Struct

from rxllm.protocol.messages import Message
from rxllm.protocol.parts import File, Image, Part, ProviderPart, Reasoning, Text, ToolCall, ToolResult
from rxllm.wires.closed_schema import closed_schema
from rxllm.wires.history import base64_of, media_type_of, sendable
from rxllm.wires.media import plain_text_of
from rxllm.wires.request import (
    DEFAULT_MAX_TOKENS,
    HttpRequest,
    Request,
    cache_control,
    present,
    system_asking_for_json,
)

Block = dict[str, Any]

_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_DOCUMENT_SETTINGS = ("citations", "context", "title", "cache_control")


class Dialect(Struct, frozen=True, forbid_unknown_fields=True):
    thinking: Literal["budget", "adaptive"] = "budget"
    thinking_off: Literal["disabled", "between_tools"] = "disabled"
    # Newer models refuse thinking that follows a changed prefix, as after a compaction, unless told this.
    drop_stale_thinking: bool = False
    json_schema: bool = True  # if not, the system prompt asks for the output schema
    vertex: bool = False  # the model goes in the path, and the version in the body


def encode(request: Request) -> HttpRequest:
    dialect = request.flags(Dialect)
    history = sendable(request, "anthropic")
    messages = _messages(history)
    schema = None
    if request.output and dialect.json_schema:
        schema = closed_schema(request.output.schema, optional_fields=True)
    system: Any = request.transcript.system if schema else system_asking_for_json(request)
    tools = [
        present(name=tool.name, description=tool.description or None, input_schema=_object(tool.parameters))
        for tool in request.tools
    ]
    if request.prompt_cache:
        # One mark for what all conversations share, and one for this conversation so far.
        system = [{"type": "text", "text": system}] if system else []
        _mark_last(system or tools, request)
        _mark_last(messages[-1]["content"] if messages else [], request)
    thinking = _thinking(request, dialect)
    thinks_adaptively = dialect.thinking == "adaptive" and request.reasoning != "off"
    body = present(
        model=request.model,
        max_tokens=request.max_tokens or DEFAULT_MAX_TOKENS + (request.reasoning_budget or 0),
        system=system or None,
        messages=messages,
        stream=True,
        tools=tools,
        tool_choice=_tool_choice(request.tool_choice) if tools else None,
        thinking=thinking,
        output_config=present(
            effort=request.reasoning and _effort(request.reasoning) if thinks_adaptively else None,
            format=schema and {"type": "json_schema", "schema": schema},
        ),
        container=_running_container(history),
        temperature=request.temperature,
        top_p=request.top_p,
        top_k=request.top_k,
        stop_sequences=list(request.stop),
    )
    headers = {"anthropic-beta": _BINDING_BETA} if "block_binding" in thinking else {}
    if dialect.vertex:
        path = f"/models/{quote(body.pop('model'), safe='@')}:streamRawPredict"
        return HttpRequest(path, {"anthropic_version": "vertex-2023-10-16", **body}, headers)
    return HttpRequest("/messages", body, {"anthropic-version": "2023-06-01", **headers})


def _object(parameters: dict[str, Any]) -> dict[str, Any]:
    return parameters if "type" in parameters else {"type": "object", **parameters}


def _tool_choice(choice: str | None) -> Block | None:
    if choice in ("auto", "none"):
        return {"type": choice}
    if choice == "required":
        return {"type": "any"}
    return {"type": "tool", "name": choice} if choice else None


def _thinking(request: Request, dialect: Dialect) -> Block:
    if request.reasoning == "off":
        return {"type": dialect.thinking_off}
    if dialect.thinking == "budget":
        if not request.reasoning_budget or request.forces_a_call:  # the API refuses the two together
            return {}
        return {"type": "enabled", "budget_tokens": request.reasoning_budget}
    # Unless they are asked for a summary, these models send only the signature.
    thinking: Block = {"type": "adaptive", "display": "summarized"} if request.reasoning else {}
    if dialect.drop_stale_thinking:
        thinking |= {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    return thinking


def _effort(level: str) -> str:
    return "low" if level == "minimal" else level


def _mark_last(blocks: list[Block], request: Request) -> None:
    for at in reversed(range(len(blocks))):
        if blocks[at].get("type") not in ("thinking", "redacted_thinking"):
            blocks[at] = {**blocks[at], "cache_control": cache_control(request)}
            return


def _running_container(history: list[Message]) -> str | None:
    """Code that waits for a tool's result goes on in its container. One from an earlier turn may be gone."""
    for message in reversed(history):
        if message.role == "assistant" and not message.tool_calls and message.provider_reason != "pause_turn":
            break
        for part in message.content:
            if isinstance(part, ProviderPart) and part.kind == "container":
                return part.data.get("id")
    return None


def _messages(history: list[Message]) -> list[dict[str, Any]]:
    messages: list[dict[str, Any]] = []
    documents = 0
    for message in history:
        if message.role == "assistant":
            role, blocks = "assistant", _answer(message, documents)
        else:
            role, blocks = "user", _blocks(message.content, documents)
            documents += _count_documents(blocks)
        if messages and messages[-1]["role"] == role:
            messages[-1]["content"] += blocks
        elif blocks:
            messages.append({"role": role, "content": blocks})
    if messages and messages[-1]["role"] == "assistant":
        last = messages[-1]["content"][-1]
        if last.get("type") == "text":  # an answer to be continued may not end in white space
            messages[-1]["content"][-1] = {**last, "text": last["text"].rstrip()}
    return messages


def _count_documents(blocks: list[Block]) -> int:
    nested = [each for block in blocks if type(block.get("content")) is list for each in block["content"]]
    return sum(block.get("type") == "document" for block in (*blocks, *nested))


def _answer(message: Message, documents: int) -> list[Block]:
    blocks = _blocks([part for part in message.content if not isinstance(part, Image | File)], documents)
    if message.status != "incomplete" or message.provider_reason == "pause_turn":
        return blocks
    # The limit fell between a server-run tool's call and its result, and the call alone is refused.
    answered = {block.get("tool_use_id") for block in blocks}
    return [b for b in blocks if not str(b.get("type")).endswith("_tool_use") or b.get("id") in answered]


def _blocks(parts: list[Part] | tuple[Part, ...], documents: int) -> list[Block]:
    blocks: list[Block] = []
    for part in parts:
        if not isinstance(part, Text):
            if block := _block(part):
                blocks.append(block)
        elif part.text.strip():
            blocks.append(_text(part, documents))
        elif blocks and blocks[-1].get("type") == "text":  # a block of only white space is refused
            blocks[-1] = {**blocks[-1], "text": blocks[-1]["text"] + part.text}
    return blocks


def _text(part: Text, documents: int) -> Block:
    block: Block = {"type": "text", "text": part.text}
    # Responses add a file_id that requests refuse. So is a citation of a document that is no longer there.
    if citations := [
        {name: value for name, value in cited.items() if name != "file_id"}
        for citation in part.citations
        if (cited := citation.provider_data) and cited.get("document_index", -1) < documents
    ]:
        block["citations"] = citations
    return block


def _block(part: Part) -> Block | None:
    match part:
        case Reasoning(encrypted_content=str(data)) if data:
            return {"type": "redacted_thinking", "data": data}
        case Reasoning(signature=str(signature)) if signature:
            return {"type": "thinking", "thinking": part.text, "signature": signature}
        case ToolCall():
            call = {"type": "tool_use", "id": part.id, "name": part.name, "input": part.arguments}
            return {**(part.provider_data or {}), **call}
        case ToolResult():
            return _result(part)
        case Image() | File():
            return _media(part)
        case ProviderPart() if part.kind != "container":
            return part.data
    return None


def _result(result: ToolResult) -> Block:
    content: Any = result.content if result.content.strip() else None
    if result.attachments:
        content = [
            *([{"type": "text", "text": content}] if content else []),
            *map(_media, result.attachments),
        ]
    return present(
        type="tool_result", tool_use_id=result.call_id, content=content, is_error=result.is_error or None
    )


def _media(part: Image | File) -> Block:
    if part.data is None and part.url:
        source = {"type": "url", "url": part.url}
    elif (text := plain_text_of(part)) is not None:
        source = {"type": "text", "media_type": "text/plain", "data": text}
    else:
        source = {"type": "base64", "media_type": media_type_of(part), "data": base64_of(part)}
    if isinstance(part, Image) or (part.media_type or source.get("media_type", "")).startswith("image/"):
        return {"type": "image", "source": source}
    settings = {
        name: value for name, value in (part.provider_data or {}).items() if name in _DOCUMENT_SETTINGS
    }
    return present(type="document", source=source, title=part.name) | settings
