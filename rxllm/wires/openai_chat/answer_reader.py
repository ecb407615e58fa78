"""Reads what an assistant's chat message holds beside its content: reasoning, calls, citations and audio."""

from msgspec.structs import replace

from rxllm.parsing.call_tracker import made_up_id
from rxllm.protocol.parts import Citation, Part, ProviderPart, Reasoning, Refusal, Text, ToolCall
from rxllm.wires.anthropic import reader as anthropic
from rxllm.wires.reading import content
from rxllm.wires.reading.content import CACHE_KEYS, PartReader, cache_of
from rxllm.wires.reading.fields import (
    Fields,
    check_keys,
    each,
    fields_of,
    json_copy,
    known,
    nested,
    optional,
    provider_fields,
    quoted,
    string,
)

WIRE = "openai-chat"

_REASONING_KEYS = ("reasoning_content", "reasoning", "reasoning_text")
_RARE_KEYS = frozenset(
    {"refusal", "function_call", "annotations", "audio", *_REASONING_KEYS}
    | {"reasoning_details", "images"}  # OpenRouter
    | {"extra_content"}  # Google
    | {"executed_tools"}  # Groq
    | {"thinking_blocks", "provider_specific_fields"}  # LiteLLM
)
ANSWER_KEYS = _RARE_KEYS | {"tool_calls"}

_CALL_KEYS = known("type", "function", "extra_content", "provider_specific_fields", *CACHE_KEYS)
_FUNCTION_KEYS = known("name", "arguments")


def read_answer(fields: Fields, said: list[Part], read_part: PartReader) -> tuple[list[Part], str | None]:
    """Returns all parts of a message whose content is `said`, and the wire that they are bound to."""
    calls = each(fields, "tool_calls", _call)
    if not any(map(fields.get, _RARE_KEYS)):
        parts = [*said, *calls]
    else:
        parts = [*_reasoning(fields, said), *_spoken(fields, said, read_part), *calls, *_kept(fields)]
    wire = None
    for part in parts:
        if isinstance(part, ToolCall):
            if part.provider_data:
                return parts, WIRE
        elif isinstance(part, ProviderPart):
            return parts, WIRE
        elif isinstance(part, Reasoning) and (part.signature or part.encrypted_content):
            wire = anthropic.WIRE
    return parts, wire


def _reasoning(fields: Fields, said: list[Part]) -> list[Reasoning]:
    """Gateways repeat the same reasoning under several keys. It counts once."""
    blocks = each(fields, "thinking_blocks", anthropic.read_thinking)
    seen = {"".join(part.text for part in (*blocks, *said) if isinstance(part, Reasoning)), ""}
    for key in _REASONING_KEYS:
        if (text := optional(fields, key, str) or "") not in seen:
            seen.add(text)
            blocks.append(Reasoning(text))
    if not blocks and (text := "".join(each(fields, "reasoning_details", _detail_text))):
        return [Reasoning(text)]
    return blocks


def _detail_text(value: object) -> str:
    detail = fields_of(value)
    return optional(detail, "text", str) or optional(detail, "summary", str) or ""


def _spoken(fields: Fields, said: list[Part], read_part: PartReader) -> list[Part]:
    parts = list(said)
    citations = tuple(each(fields, "annotations", _cited))
    audio = nested(fields, "audio", provider_fields) if fields.get("audio") else None
    if citations or audio:  # they belong to the first text
        first = next((part for part in parts if isinstance(part, Text)), None)
        text = replace(first, citations=first.citations + citations) if first else Text("", citations)
        text = _with_audio(text, audio) if audio else text
        if first:
            parts[parts.index(first)] = text
        else:
            parts.append(text)
    if refusal := optional(fields, "refusal", str):
        parts.append(Refusal(refusal))
    parts += content.parts_of(fields, "images", read_part)
    if fields.get("function_call") is not None:
        parts.append(nested(fields, "function_call", _legacy_call))
    return parts


def _with_audio(text: Text, audio: Fields) -> Text:
    """Models are sent the words. The recording is only kept, as an assistant's turn cannot carry it."""
    words = text.text or optional(audio, "transcript", str)
    if not words:
        raise ValueError("cannot read 'audio' without its words. Give its 'transcript' too.")
    return replace(text, text=words, provider_data={"audio": audio})


def _kept(fields: Fields) -> list[ProviderPart]:
    """The parts that only the provider understands."""
    parts = each(fields, "executed_tools", _executed_tool)
    if details := each(fields, "reasoning_details", lambda detail: json_copy(fields_of(detail))):
        parts.append(ProviderPart("reasoning_details", {"reasoning_details": details}))
    if fields.get("extra_content"):
        parts.append(
            ProviderPart("extra_content", {"extra_content": nested(fields, "extra_content", json_copy)})
        )
    if fields.get("provider_specific_fields"):  # usually only copies of the message's own keys
        present = frozenset(key for key, value in fields.items() if value)
        nested(fields, "provider_specific_fields", lambda copies: check_keys(copies, present))
    return parts


def _executed_tool(value: object) -> ProviderPart:
    tool = json_copy(fields_of(value))
    return ProviderPart("executed_tool", tool, optional(tool, "name", str) or optional(tool, "type", str))


def _cited(value: object) -> Citation:
    annotation = fields_of(value)
    if annotation.get("url_citation") is None:
        return Citation(provider_data=json_copy(annotation))
    check_keys(annotation, known("type", "url_citation"))
    return nested(annotation, "url_citation", _url_citation)


def _url_citation(cited: Fields) -> Citation:
    check_keys(cited, known("url", "title", "content", "start_index", "end_index"))
    return Citation(
        url=optional(cited, "url", str),
        title=optional(cited, "title", str),
        cited_text=optional(cited, "content", str),
        start=optional(cited, "start_index", int),
        end=optional(cited, "end_index", int),
    )


def _call(value: object) -> ToolCall:
    fields = fields_of(value)
    if (type := fields.get("type")) not in ("function", None):
        raise ValueError(f"cannot read a tool call of type {quoted(type)}. Only function calls can be read.")
    name, arguments = nested(fields, "function", _function)
    call = content.call_of(string(fields, "id"), name, arguments)
    if len(fields) == 3 and type:  # nothing but its id, type and function
        return call
    check_keys(fields, _CALL_KEYS)
    return replace(call, provider_data=_signature(fields), cache=cache_of(fields))


def _function(fields: Fields) -> tuple[str, object]:
    check_keys(fields, _FUNCTION_KEYS)
    return string(fields, "name"), fields.get("arguments")


def _legacy_call(fields: Fields) -> ToolCall:
    name, arguments = _function(fields)
    return content.call_of(legacy_call_id(name), name, arguments)


def legacy_call_id(name: str) -> str:
    """Returns the id for a `function_call` and its result, which have only the function's name in common.

    Repeats are harmless: results are paired within a turn, and ids are made unique when they are sent.
    """
    return made_up_id(ascii(name))


def _signature(call: Fields) -> Fields | None:
    if call.get("extra_content"):
        return {"extra_content": nested(call, "extra_content", json_copy)}
    if call.get("provider_specific_fields"):
        return nested(call, "provider_specific_fields", _litellm_signature)
    return None


def _litellm_signature(fields: Fields) -> Fields | None:
    check_keys(fields, known("thought_signature"))
    signature = optional(fields, "thought_signature", str)
    return {"extra_content": {"google": {"thought_signature": signature}}} if signature else None
