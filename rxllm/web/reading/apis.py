"""Reads requests to OpenAI's and Anthropic's APIs: messages and tools by the wires' readers, options here.

Only the options that are named here are read, so a request can set no URL, key or header.
"""

from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from rxllm.protocol.errors import unknown_name
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import Text, ToolSpec
from rxllm.protocol.reasoning import BUDGETS, LEVELS
from rxllm.protocol.run_state import last_answer
from rxllm.tools.output import output_schema
from rxllm.web.formats.api import MADE_UP, with_author
from rxllm.web.notes import Opening
from rxllm.web.reading.namespaces import flat_tools, with_flat_name
from rxllm.web.reading.request import ClientRequest, Reply, check_schema, id_at
from rxllm.wires.anthropic import reader as anthropic
from rxllm.wires.openai_chat import reader as chat
from rxllm.wires.openai_chat.answer_reader import ANSWER_KEYS
from rxllm.wires.openai_responses import reader as responses
from rxllm.wires.reading.content import CACHE_KEYS
from rxllm.wires.reading.fields import Fields, at, each, fields_of, optional, quoted, string

# These are refused: ignoring them would give a different kind of answer than the client asked for.
_UNSUPPORTED = ("audio", "background", "functions", "logprobs", "mcp_servers", "web_search_options")
# A function works without these, and rxllm's tools have no place for them.
_TOOL_HINTS = ("allowed_callers", "input_examples", "output_schema")
# OpenAI passes over any other key of a chat message, and programs keep their own data there.
_CHAT_MESSAGE_KEYS = ANSWER_KEYS | {"role", "content", "name", "tool_call_id", "is_error", *CACHE_KEYS}
_ATTRIBUTION = "x-anthropic-billing-header:"


def read_chat(body: Fields) -> ClientRequest:
    """Reads a Chat Completions request."""
    if body.get("n") not in (None, 1):
        raise ValueError("'n' must be 1. Send one request for each answer.")
    if isinstance(messages := body.get("messages"), list):
        body = body | {"messages": list(map(_without_programs_keys, messages))}
    options = {
        "max_tokens": _count(body, "max_completion_tokens") or _count(body, "max_tokens"),
        "stop": _stops(body, "stop"),
        "seed": optional(body, "seed", int),
        "reasoning": _level(body, "reasoning_effort"),
        "output": _output(optional(body, "response_format", dict)),
    }
    return _request(body, chat.read_messages(body), chat.read_tools(body), options)


def read_responses(body: Fields) -> ClientRequest:
    """Reads a Responses request."""
    if isinstance(items := body.get("input"), list):
        body = body | {"input": list(map(_as_provider_knows_it, items))}
    tools, namespaces = flat_tools(body)
    body = body | {"tools": tools, "tool_choice": with_flat_name(body.get("tool_choice"))}
    options = {
        "max_tokens": _count(body, "max_output_tokens"),
        "reasoning": _level(_object(body, "reasoning"), "effort"),
        "output": _output(optional(_object(body, "text"), "format", dict)),
    }
    request = _request(body, responses.read_messages(body), responses.read_tools(_tools_of(body)), options)
    request.opening = replace(request.opening, namespaces=namespaces)
    return request


def read_anthropic(body: Fields) -> ClientRequest:
    """Reads a Messages request."""
    config = _object(body, "output_config")
    options = {
        "max_tokens": _count(body, "max_tokens"),
        "stop": _stops(body, "stop_sequences"),
        "top_k": None if optional(body, "top_k", int) == 0 else _count(body, "top_k"),
        "reasoning": _thinking(_object(body, "thinking"), _level(config, "effort")),
        "output": _output(optional(config, "format", dict)),
        "prompt_cache": True if body.get("cache_control") else None,
    }
    messages = _without_attribution(anthropic.read_messages(body))
    return _request(body, messages, anthropic.read_tools(_tools_of(body)), options)


READERS = {"openai": read_chat, "openai-responses": read_responses, "anthropic": read_anthropic}


def _request(
    body: Fields, messages: tuple[Message, ...], tools: tuple[ToolSpec, ...], options: dict[str, Any]
) -> ClientRequest:
    for key in _UNSUPPORTED:
        if body.get(key) not in (None, False, []):  # `"web_search_options": {}` turns the search on
            raise ValueError(f"This server does not support {key!r}.")
    options |= {name: _number(body, name) for name in ("temperature", "top_p")}
    choice, declared = body.get("tool_choice"), {tool.name for tool in tools}
    if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
        allowed = _object(choice, "allowed_tools") or choice
        chosen = set(each(allowed, "tools", lambda tool: _chosen(fields_of(with_flat_name(tool)), declared)))
        choice, tools = allowed.get("mode"), tuple(tool for tool in tools if tool.name in chosen)
    options["tool_choice"] = _tool_choice(choice, declared)
    after_answer = messages[last_answer(messages) or 0 :]
    return ClientRequest(
        list(map(with_author, messages)),
        tools,
        [Reply(result.call_id, result=result) for each in after_answer for result in each.tool_results],
        {name: value for name, value in options.items() if value is not None},
        Opening(model=id_at(body, "model")),
        streams=bool(optional(body, "stream", bool)),
    )


def _without_attribution(messages: tuple[Message, ...]) -> tuple[Message, ...]:
    """Claude Code opens its system prompt with a line that is really a header for Anthropic.

    It changes with each request, which spoils other providers' caches, and Anthropic may drop any text that
    has been joined to it.
    """
    if not (messages and messages[0].role == "system" and messages[0].text.startswith(_ATTRIBUTION)):
        return messages
    first, *others = (part for part in messages[0].content if isinstance(part, Text) and part.text)
    rest = first.text.partition("\n")[2].lstrip("\n")
    content = (replace(first, text=rest), *others) if rest else tuple(others)
    return (replace(messages[0], content=content), *messages[1:]) if content else messages[1:]


def _without_programs_keys(message: object) -> object:
    if isinstance(message, dict) and not _CHAT_MESSAGE_KEYS.issuperset(message):
        return _without(message, message.keys() - _CHAT_MESSAGE_KEYS)
    return message


def _as_provider_knows_it(item: object) -> object:
    if not isinstance(item, dict):
        return item
    if item.get("type") == "item_reference":  # the AI SDK sends these by default
        raise ValueError(
            "This server stores no items, so it cannot read an 'item_reference'. "
            "Set 'store' to false in your client, so that it sends the whole conversation."
        )
    # The provider never issued the ids that we gave to items, and could refuse them.
    return with_flat_name(_without(item, ["id"]) if MADE_UP in str(item.get("id")) else item)


def _tools_of(body: Fields) -> Fields:
    return {"tools": each(body, "tools", lambda tool: _without(fields_of(tool), _TOOL_HINTS))}


def _without(fields: Fields, keys: Collection[str]) -> Fields:
    return {key: value for key, value in fields.items() if key not in keys}


def _object(fields: Fields, key: str) -> Fields:
    return optional(fields, key, dict) or {}


def _count(fields: Fields, key: str) -> int | None:
    if (count := optional(fields, key, int)) is not None and not 0 < count < 2**31:
        raise ValueError(f"{key!r} must be a count above 0.")
    return count


def _number(fields: Fields, key: str) -> float | None:
    value = fields.get(key)
    if value is not None and not (type(value) in (int, float) and 0 <= value <= 100):
        raise ValueError(f"{key!r} must be a small number from 0 up.")
    return value


def _stops(fields: Fields, key: str) -> list[str] | None:
    value = fields.get(key)
    stops = [value] if isinstance(value, str) else value
    if stops is not None and not (isinstance(stops, list) and all(isinstance(each, str) for each in stops)):
        raise ValueError(f"{key!r} must be a string or a list of strings.")
    return stops or None


def _level(fields: Fields, key: str) -> str | None:
    level = optional(fields, key, str)
    if level not in (None, "none", *LEVELS):
        raise unknown_name(key, str(level)[:60], ["none", *LEVELS[1:]])
    return "off" if level == "none" else level


def _thinking(thinking: Fields, effort: str | None) -> str | None:
    if thinking.get("type") == "disabled":
        return "off"
    if budget := _count(thinking, "budget_tokens"):
        return next((level for level in reversed(BUDGETS) if BUDGETS[level] <= budget), "minimal")
    return effort or ("high" if thinking else None)


def _output(format: Fields | None) -> Fields | None:
    if format is None or format.get("type") == "text":
        return None
    at("The output format", _check_format, format)
    return format


def _check_format(format: Fields) -> None:
    if (type := string(format, "type")) not in ("json_schema", "json_object"):
        raise ValueError(f"cannot read the type {quoted(type)}.")
    described = optional(format, "json_schema", dict) or format
    optional(described, "name", str)
    if type == "json_schema" and optional(described, "schema", dict) is None:
        raise ValueError("lacks the key 'schema'.")
    check_schema(output_schema(format)[1])


def _tool_choice(choice: object, declared: set[str]) -> str | None:
    if isinstance(choice, dict):
        if choice.get("type") in ("function", "tool"):
            return _chosen(choice, declared)
        choice = choice.get("type")
    if choice not in (None, "auto", "none", "required", "any"):
        raise ValueError(f"cannot read the 'tool_choice' {quoted(choice)}.")
    return {"none": "none", "required": "required", "any": "required"}.get(str(choice))


def _chosen(choice: Fields, declared: set[str]) -> str | None:
    name = optional(_object(choice, "function") or choice, "name", str)
    if name not in declared:
        raise ValueError(f"'tool_choice' names {quoted(name)}, which is not among the tools.")
    return name
