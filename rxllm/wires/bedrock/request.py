"""Writes a ConverseStream request.

Converse has no field for reasoning or `top_k`: each family of models takes its own, in
`additionalModelRequestFields`. It has none for a seed either, and that is left out.
"""

from typing import Any, Literal
from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import replace

from rxllm.protocol.json import dumps
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import File, Part, ProviderPart, ToolCall, ToolSpec
from rxllm.wires.bedrock.content import ContentWriter, Kind, with_cache_points
from rxllm.wires.cache_markers import MARKER, Block, fit_markers, has_marker, marked
from rxllm.wires.claude import BINDING_BETA, EAGER_ARGUMENTS_BETA, adaptive_thinking, budget_thinking
from rxllm.wires.closed_schema import ClaudeSchemas
from rxllm.wires.encoded_once import encoded_once
from rxllm.wires.history import from_user_first, opening_alone, sendable
from rxllm.wires.request import HttpRequest, Request, present
from rxllm.wires.system_prompt import system_parts

_CALL_IDS = r"[a-zA-Z0-9_-]{1,64}"
_NOT_ON_OFFER = "This tool is not available now. Do not call it."


class Dialect(Struct, frozen=True, forbid_unknown_fields=True):
    """How one family of models departs from Converse. The defaults are mostly Claude's."""

    # Claude takes a `budget` or, from 4.6 on, is `adaptive`; Nova 2 has its own; gpt-oss takes an `effort`,
    # and other GPT models the same in an `object`.
    thinking: Literal["budget", "adaptive", "nova", "effort", "object"] = "budget"
    drop_stale_thinking: bool = False  # as on the `anthropic` wire
    eager_arguments: bool = False  # unless it is asked, Claude holds back a call's arguments
    none_choice: bool = False  # Claude has a tool choice of "none", which Converse lacks
    top_k_field: Literal["top_k", "inferenceConfig.topK"] = "top_k"  # the second is Nova's
    cache_points: bool = True  # a model without prompt caching refuses them
    cache_tools: bool = True  # Nova refuses a cache point among the tools
    cache_after_pdf: bool = True  # a cache point may follow a PDF, though no other document
    long_cache: bool = True  # it can keep a prompt for an hour
    result_status: bool = True  # only Claude and Nova take the `status` of a tool result
    in_results: tuple[Kind, ...] = ("image", "document")  # what a tool result may hold beside text
    beside_results: tuple[Kind, ...] = ("text", "image")  # what may share a message with tool results
    reasoning_back: bool = True  # DeepSeek-R1 and Nova 1 refuse their own reasoning
    json_schema: bool = True  # if not, the system prompt asks for the output schema
    call_ids: str = _CALL_IDS


def encode(request: Request) -> HttpRequest:
    """The request as ConverseStream takes it."""
    dialect = request.flags(Dialect)
    if dialect.thinking == "nova" and request.reasoning == "high":
        request = _fitted_to_nova_at_high(request)
    history = from_user_first(sendable(request, "bedrock", dialect.call_ids)) or opening_alone(request)
    writer = ContentWriter(
        dialect.result_status, dialect.reasoning_back, dialect.in_results, dialect.beside_results
    )
    earlier, latest = encoded_once(request, "bedrock", history, writer.messages, _affects_others)
    messages = writer.messages(latest)
    schemas = ClaudeSchemas("standard") if dialect.json_schema else None
    output = _output_config(request, schemas)
    prompt = system_parts(request, None if output else request.output)
    system = [marked({"text": part.text}, part.cache) for part in prompt]
    tools = _tools(request, dialect, history, schemas)
    _add_cache_points(tools, system, [message["content"] for message in messages], request, dialect)
    body = present(
        messages=[*earlier, *messages],
        system=system,
        inferenceConfig=present(
            maxTokens=request.max_tokens,
            temperature=request.temperature,
            topP=request.top_p,
            stopSequences=list(request.stop),
        ),
        toolConfig=present(tools=tools, toolChoice=_tool_choice(request)),
        outputConfig=output,
        additionalModelRequestFields=_model_fields(request, dialect, history, bool(tools)),
    )
    # A colon is left as it is: HTTP clients undo its escape, which would break a SigV4 signature.
    return HttpRequest(f"/model/{quote(request.model, safe=':')}/converse-stream", body)


def _affects_others(part: Part) -> bool:
    """No two documents may share a name."""
    return isinstance(part, File) or has_marker(part)


def _fitted_to_nova_at_high(request: Request) -> Request:
    """At this effort Nova refuses sampling and an output limit. A limit caps the cost, so it wins."""
    if request.max_tokens:
        return replace(request, reasoning="medium")
    return replace(request, temperature=None, top_p=None, top_k=None)


def _add_cache_points(
    tools: list[Block], system: list[Block], contents: list[list[Block]], request: Request, dialect: Dialect
) -> None:
    """Turns the markers on the blocks into Converse's cache points, which are blocks of their own."""
    blocks = [*tools, *system, *(block for content in contents for block in content)]
    ends = [*(content[-1] for content in contents[-1:]), *system[-1:]]
    fit_markers(blocks, ends, request.prompt_cache)
    if any(MARKER in block for block in blocks):
        for content in (tools, system, *contents):
            takes_points = dialect.cache_points and (dialect.cache_tools or content is not tools)
            content[:] = with_cache_points(content, takes_points, dialect.long_cache, dialect.cache_after_pdf)


def _tools(
    request: Request, dialect: Dialect, history: list[Message], schemas: ClaudeSchemas | None
) -> list[Block]:
    if request.tools and (request.tool_choice != "none" or dialect.none_choice):
        return [_tool(tool, schemas) for tool in request.tools]
    # Converse has no choice of "none", and refuses tool blocks in a request that declares no tools.
    used: dict[str, dict[str, Any]] = {}
    for part in (part for message in history for part in message.content):
        if isinstance(part, ToolCall) and part.name not in used:
            used[part.name] = _tool(ToolSpec(part.name, _NOT_ON_OFFER, {"type": "object", "properties": {}}))
        elif isinstance(part, ProviderPart) and part.tool_name:
            used[part.tool_name] = {"systemTool": {"name": part.tool_name}}
    return list(used.values())


def _tool(tool: ToolSpec, schemas: ClaudeSchemas | None = None) -> Block:
    closed = schemas.close(tool.parameters, is_tool=True) if schemas and tool.strict else None
    spec = present(
        name=tool.name,
        description=tool.description or None,
        inputSchema={"json": closed or tool.parameters},
        strict=True if closed else None,
    )
    return marked({"toolSpec": spec}, tool.cache)


def _tool_choice(request: Request) -> dict[str, Any] | None:
    if not request.forces_a_call:  # "auto" is the default, and some models refuse the field
        return None
    return {"tool": {"name": request.named_tool}} if request.named_tool else {"any": {}}


def _output_config(request: Request, schemas: ClaudeSchemas | None) -> dict[str, Any] | None:
    if not (request.output and schemas and (closed := schemas.close(request.output.schema))):
        return None
    schema = {"name": request.output.name, "schema": dumps(closed).decode()}
    return {"textFormat": {"type": "json_schema", "structure": {"jsonSchema": schema}}}


def _model_fields(
    request: Request, dialect: Dialect, history: list[Message], has_tools: bool
) -> dict[str, Any]:
    fields = _thinking(request, dialect, history) | _top_k(request.top_k, dialect)
    betas = [BINDING_BETA] if "block_binding" in fields.get("thinking", ()) else []
    if request.tools and dialect.eager_arguments:
        betas.append(EAGER_ARGUMENTS_BETA)
    if has_tools and dialect.none_choice and (request.tool_choice == "none" or not request.tools):
        fields["tool_choice"] = {"type": "none"}
    return fields | present(anthropic_beta=betas)


def _thinking(request: Request, dialect: Dialect, history: list[Message]) -> dict[str, Any]:
    level = request.reasoning
    match dialect.thinking:
        case "adaptive" if level != "off":
            thinking = adaptive_thinking(request, dialect.drop_stale_thinking)
            return present(thinking=thinking, output_config=present(effort=level))
        case _ if level is None:
            return {}
        case "effort":
            return {"reasoning_effort": "none" if level == "off" else level}
        case "object":
            return {"reasoning": {"effort": "none" if level == "off" else level}}
        case "nova" if level == "off":
            return {"reasoningConfig": {"type": "disabled"}}
        case "nova":
            return {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": level}}
        case _ if level == "off":
            return {"thinking": {"type": "disabled"}}
    return present(thinking=budget_thinking(request, history))


def _top_k(top_k: int | None, dialect: Dialect) -> dict[str, Any]:
    if top_k is None:
        return {}
    return {"top_k": top_k} if dialect.top_k_field == "top_k" else {"inferenceConfig": {"topK": top_k}}
