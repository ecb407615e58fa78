"""Writes a Messages API request."""

from collections.abc import Sequence
from typing import Any, Literal
from urllib.parse import quote

from msgspec import Struct

from rxllm.protocol.messages import Message
from rxllm.protocol.parts import (
    File,
    Image,
    Part,
    ProviderPart,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    ToolSpec,
)
from rxllm.wires.cache_markers import MARKER, Block, fit_markers, has_marker, marked
from rxllm.wires.claude import BINDING_BETA, EAGER_ARGUMENTS_BETA, adaptive_thinking, budget_thinking
from rxllm.wires.closed_schema import ClaudeSchemas
from rxllm.wires.encoded_once import encoded_once
from rxllm.wires.history import opening_alone, sendable
from rxllm.wires.media import attachments_moved_out, base64_of, media_type_of, plain_text_of
from rxllm.wires.request import DEFAULT_MAX_TOKENS, HttpRequest, Request, present
from rxllm.wires.system_prompt import in_users_turn, system_parts

_DOCUMENT_SETTINGS = ("citations", "context", "title", "cache_control")


class Dialect(Struct, frozen=True, forbid_unknown_fields=True):
    """How a server or model departs from the Messages API."""

    thinking: Literal["budget", "adaptive"] = "budget"
    thinking_off: Literal["disabled", "between_tools"] = "disabled"
    # Newer models refuse thinking that follows a changed prefix, as after a compaction, unless told this.
    drop_stale_thinking: bool = False
    json_schema: bool = True  # if not, the system prompt asks for the output schema
    schema_limits: Literal["standard", "raised"] = "standard"  # on the strict schemas of one request
    # Unless it is asked, by a field of each tool or by a beta, Claude holds back a call's arguments.
    eager_arguments: Literal["field", "beta"] | None = None
    system_role: bool = False  # the model follows a system message among the others
    vertex: bool = False  # the model goes in the path, and the version in the body


def encode(request: Request) -> HttpRequest:
    """The request as the Messages API takes it."""
    dialect = request.flags(Dialect)
    history = sendable(request, "anthropic", system_role=dialect.system_role) or opening_alone(request)
    earlier, latest = encoded_once(request, "anthropic", history, _messages, _affects_others)
    messages = _messages(latest)
    schemas = ClaudeSchemas(dialect.schema_limits) if dialect.json_schema else None
    schema = schemas.close(request.output.schema) if schemas and request.output else None
    system = [_text(part, 0) for part in system_parts(request, None if schema else request.output)]
    tools = [_tool(tool, schemas, dialect) for tool in request.tools]
    blocks = [block for message in messages for block in message["content"]]
    # `prompt_cache` marks this conversation so far, and what all conversations share.
    last = next((block for block in reversed(blocks) if "thinking" not in block.get("type", "")), None)
    fit_markers(
        [*tools, *system, *blocks], filter(None, [last, *(system or tools)[-1:]]), request.prompt_cache
    )
    is_one_string = len(system) == 1 and MARKER not in system[0]
    thinking = _thinking(request, dialect, history)
    thinks_adaptively = dialect.thinking == "adaptive" and request.reasoning != "off"
    body = present(
        model=request.model,
        max_tokens=request.max_tokens or DEFAULT_MAX_TOKENS + (request.reasoning_budget or 0),
        system=system[0]["text"] if is_one_string else system,
        messages=[*earlier, *messages],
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
    betas = [BINDING_BETA] if "block_binding" in thinking else []
    if tools and dialect.eager_arguments == "beta":
        betas.append(EAGER_ARGUMENTS_BETA)
    headers = {"anthropic-beta": ",".join(betas)} if betas else {}
    if dialect.vertex:
        path = f"/models/{quote(body.pop('model'), safe='@')}:streamRawPredict"
        return HttpRequest(path, {"anthropic_version": "vertex-2023-10-16", **body}, headers)
    return HttpRequest("/messages", body, {"anthropic-version": "2023-06-01", **headers})


def _affects_others(part: Part) -> bool:
    """Citations count the documents before them."""
    is_document = isinstance(part, File) or (isinstance(part, ProviderPart) and "document" in part.kind)
    return is_document or has_marker(part)


def _tool(tool: ToolSpec, schemas: ClaudeSchemas | None, dialect: Dialect) -> Block:
    closed = schemas.close(tool.parameters, is_tool=True) if schemas and tool.strict else None
    block: Block = {"name": tool.name, "input_schema": closed or {"type": "object", **tool.parameters}}
    if tool.description:
        block["description"] = tool.description
    if closed:
        block["strict"] = True
    if dialect.eager_arguments == "field":
        block["eager_input_streaming"] = True
    return marked(block, tool.cache)


def _tool_choice(choice: str | None) -> Block | None:
    if choice in ("auto", "none"):
        return {"type": choice}
    if choice == "required":
        return {"type": "any"}
    return {"type": "tool", "name": choice} if choice else None


def _thinking(request: Request, dialect: Dialect, history: list[Message]) -> Block:
    if request.reasoning == "off":
        return {"type": dialect.thinking_off}
    if dialect.thinking == "budget":
        return budget_thinking(request, history)
    return adaptive_thinking(request, dialect.drop_stale_thinking)


def _effort(level: str) -> str:
    return "low" if level == "minimal" else level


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
    waiting: list[Message] = []  # a system message is taken only between a user's turn and the answer to it
    documents = 0

    def add(role: str, blocks: list[Block]) -> None:
        if messages and messages[-1]["role"] == role:
            messages[-1]["content"] += blocks
        elif blocks:
            messages.append({"role": role, "content": blocks})

    def add_waiting() -> None:
        follows_user = bool(messages) and messages[-1]["role"] == "user"
        for message in waiting:
            turn = message if follows_user else in_users_turn(message)
            add(turn.role, _blocks(turn.content, 0))
        waiting.clear()

    for message in history:
        if message.role == "system":
            waiting.append(message)
        elif message.role != "assistant":
            parts = message.content if message.role == "user" else _results(message)
            blocks = _blocks(parts, documents)
            documents += _count_documents(blocks)
            add("user", blocks)
        elif blocks := _answer(message, documents):
            if waiting:
                add_waiting()
            add("assistant", blocks)
    add_waiting()
    if messages and messages[-1]["role"] == "assistant":
        last = messages[-1]["content"][-1]
        if last.get("type") == "text":  # an answer to be continued may not end in white space
            messages[-1]["content"][-1] = {**last, "text": last["text"].rstrip()}
    return messages


def _results(message: Message) -> Sequence[Part]:
    """A result that is an error may hold only text."""
    return attachments_moved_out(message.tool_results, lambda result, _: not result.is_error)


def _count_documents(blocks: list[Block]) -> int:
    count = 0
    for block in blocks:
        if block.get("type") == "document":
            count += 1
        elif type(block.get("content")) is list:
            count += _count_documents(block["content"])
    return count


def _answer(message: Message, documents: int) -> list[Block]:
    blocks = _blocks([part for part in message.content if not isinstance(part, (Image, File))], documents)
    if message.status != "incomplete" or message.provider_reason == "pause_turn":
        return blocks
    # The limit fell between a server-run tool's call and its result, and the call alone is refused.
    answered = {block.get("tool_use_id") for block in blocks}
    return [b for b in blocks if not str(b.get("type")).endswith("_tool_use") or b.get("id") in answered]


def _blocks(parts: Sequence[Part], documents: int) -> list[Block]:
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
    # The API refuses the `file_id` that it put in a citation, and a citation of a document that is gone.
    if citations := [
        {name: value for name, value in cited.items() if name != "file_id"}
        for citation in part.citations
        if (cited := citation.provider_data) and cited.get("document_index", -1) < documents
    ]:
        block["citations"] = citations
    return marked(block, part.cache)


def _block(part: Part) -> Block | None:
    match part:
        case Reasoning(encrypted_content=str(data)) if data:
            return {"type": "redacted_thinking", "data": data}
        case Reasoning(signature=str(signature)) if signature:
            return {"type": "thinking", "thinking": part.text, "signature": signature}
        case ToolCall():
            call = {"type": "tool_use", "id": part.id, "name": part.name, "input": part.arguments}
            return marked({**(part.provider_data or {}), **call}, part.cache)
        case ToolResult():
            return _result(part)
        case Image() | File():
            return _media(part)
        case ProviderPart() if part.kind != "container":
            return dict(part.data)  # a copy, which may get a cache marker
    return None


def _result(result: ToolResult) -> Block:
    block: Block = {"type": "tool_result", "tool_use_id": result.call_id, "content": result.content}
    if result.attachments:
        media = list(map(_media, result.attachments))
        block["content"] = [*_blocks([Text(result.content)], 0), *media]
        for each in media:  # on the result itself, a marker is counted with the others
            if MARKER in each:
                block[MARKER] = each.pop(MARKER)
    if result.is_error:
        block["is_error"] = True
    return marked(block, result.cache)


def _media(part: Image | File) -> Block:
    if part.data is None and part.url:
        source = {"type": "url", "url": part.url}
    elif (text := plain_text_of(part)) is not None:
        source = {"type": "text", "media_type": "text/plain", "data": text}
    else:
        source = {"type": "base64", "media_type": media_type_of(part), "data": base64_of(part)}
    if isinstance(part, Image):
        return marked({"type": "image", "source": source}, part.cache)
    settings = {
        name: value for name, value in (part.provider_data or {}).items() if name in _DOCUMENT_SETTINGS
    }
    return marked(present(type="document", source=source, title=part.name) | settings, part.cache)
