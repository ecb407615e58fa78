"""Writes a streamGenerateContent request. Gemini caches prompts unasked, so `prompt_cache` adds nothing."""

from functools import partial
from typing import Any, Literal
from urllib.parse import quote

from msgspec import Struct

from rxllm.protocol.messages import Message
from rxllm.protocol.parts import File, Image, Part, ProviderPart, Reasoning, Text, ToolCall, ToolResult
from rxllm.wires.authorship import written_by
from rxllm.wires.encoded_once import encoded_once
from rxllm.wires.gemini.grounding import METADATA_KINDS
from rxllm.wires.history import from_user_first, opening_alone, sendable
from rxllm.wires.media import base64_of, known_media_type, media_type_of
from rxllm.wires.request import HttpRequest, Request, logprob_fields, present
from rxllm.wires.system_prompt import system_text

# What Google's guide to thought signatures says to put on a call that Gemini did not write.
NO_SIGNATURE = "skip_thought_signature_validator"

_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}
_NEAREST_LEVELS = {"off": "minimal", "max": "high"}


class Dialect(Struct, frozen=True, forbid_unknown_fields=True):
    """How a model or server departs from the Gemini API."""

    thinking: Literal["budget", "level"] = "budget"  # Gemini 2.5 takes tokens, and Gemini 3 a level
    signed_calls: bool = True  # a turn's first call must have a signature, as from Gemini 3 on
    schema_with_tools: bool = True  # Gemini 2 refuses the two together, so its system prompt asks
    mixed_tools: bool = False  # Gemini 3, except on Vertex, must be told of built-in tools beside functions
    stream_arguments: bool = False  # asks for `partialArgs`, which only Gemini 3 on Vertex has


def encode(request: Request) -> HttpRequest:
    """The request as streamGenerateContent takes it."""
    dialect = request.flags(Dialect)
    output = request.output if dialect.schema_with_tools or not request.tools else None
    system = system_text(request, None if output else request.output)
    functions = [
        present(name=tool.name, description=tool.description or None, parametersJsonSchema=tool.parameters)
        for tool in request.tools
    ]
    calling = _calling(request, dialect) if functions else None
    mixes_tools = dialect.mixed_tools and bool(functions) and request.has_provider_tools
    history = from_user_first(sendable(request, "gemini")) or opening_alone(request)
    write = partial(_contents, request, dialect)
    earlier, latest = encoded_once(request, "gemini", history, write)
    body = present(
        contents=[*earlier, *write(latest)],
        systemInstruction={"parts": [{"text": system}]} if system.strip() else None,
        tools=[{"functionDeclarations": functions}] if functions else None,
        toolConfig=present(
            functionCallingConfig=calling, includeServerSideToolInvocations=mixes_tools or None
        ),
        generationConfig=present(
            maxOutputTokens=request.max_tokens,
            temperature=request.temperature,
            topP=request.top_p,
            topK=request.top_k,
            seed=request.seed,
            stopSequences=list(request.stop),
            **logprob_fields(request, "responseLogprobs", "logprobs"),
            responseMimeType=output and "application/json",
            responseJsonSchema=output and output.schema,
            thinkingConfig=_thinking(request, dialect),
        ),
    )
    model = quote(request.model.removeprefix("models/"), safe="@")
    return HttpRequest(f"/models/{model}:streamGenerateContent?alt=sse", body)


def _calling(request: Request, dialect: Dialect) -> dict[str, Any]:
    mode = request.tool_choice and _MODES.get(request.tool_choice, "ANY")
    if mode in (None, "AUTO") and any(tool.strict for tool in request.tools):
        mode = "VALIDATED"  # the model still chooses, and its calls fit their schemas
    return present(
        mode=mode,
        allowedFunctionNames=[request.named_tool] if request.named_tool else None,
        streamFunctionCallArguments=dialect.stream_arguments or None,
    )


def _thinking(request: Request, dialect: Dialect) -> dict[str, Any] | None:
    level = request.reasoning
    if level is None:
        return None
    if dialect.thinking == "level":
        amount = present(thinkingLevel=_NEAREST_LEVELS.get(level, level).upper())
    else:
        amount = present(thinkingBudget=0 if level == "off" else request.reasoning_budget)
    return amount if level == "off" else amount | {"includeThoughts": True}


def _contents(request: Request, dialect: Dialect, history: list[Message]) -> list[dict[str, Any]]:
    turns: list[tuple[str, list[dict[str, Any]]]] = []

    def add(role: str, parts: list[dict[str, Any]]) -> None:
        if turns and turns[-1][0] == role:
            turns[-1][1].extend(parts)
        elif parts:
            turns.append((role, parts))

    calls: list[ToolCall] = []
    for message in history:
        if message.role == "tool":
            # The turn after the calls holds their responses and nothing else.
            results = message.tool_results
            add("tool", [_response(result, call) for result, call in zip(results, calls, strict=True)])
            add("user", [_media(part) for result in results for part in result.attachments])
        else:
            calls = message.tool_calls
            parts = [sent for part in message.content if (sent := _part(part))]
            if calls and dialect.signed_calls and not _signed_as_needed(message, request):
                first_call = next(part for part in parts if "functionCall" in part)
                first_call.setdefault("thoughtSignature", NO_SIGNATURE)
            add(message.role, parts)
    return [{"role": "model" if role == "assistant" else "user", "parts": parts} for role, parts in turns]


def _signed_as_needed(message: Message, request: Request) -> bool:
    """A model signs its own calls if it needs that, but a step that was cut may have lost the signature."""
    return message.status == "completed" and written_by(message, request, "gemini")


def _part(part: Part) -> dict[str, Any] | None:
    match part:
        case Text():
            return {"text": part.text} | _kept(part, "thoughtSignature")
        case Reasoning() if part.text or part.signature:
            return present(text=part.text, thought=True, thoughtSignature=part.signature)
        case ToolCall():
            call = _kept(part, "id") | {"name": part.name, "args": part.arguments}
            return {"functionCall": call} | _kept(part, "thoughtSignature")
        case Image() | File():
            return _media(part) | _kept(part, "thought", "thoughtSignature")
        case ProviderPart() if part.kind not in METADATA_KINDS:
            return part.data
    return None


def _kept(part: Text | ToolCall | Image | File, *names: str) -> dict[str, Any]:
    return {name: value for name, value in (part.provider_data or {}).items() if name in names}


def _response(result: ToolResult, call: ToolCall) -> dict[str, Any]:
    response = {"error" if result.is_error else "output": result.content}
    return {"functionResponse": _kept(call, "id") | {"name": call.name, "response": response}}


def _media(part: Image | File) -> dict[str, Any]:
    if part.data is None and part.url:  # a YouTube link has no type
        return {"fileData": present(fileUri=part.url, mimeType=known_media_type(part))}
    return {"inlineData": {"mimeType": media_type_of(part), "data": base64_of(part)}}
