"""Checks a request body against its vendor's own types, strictly: a field that they lack is a fault."""

import json
import re
from collections.abc import Iterable, Mapping
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import pydantic
from typing_extensions import Required, get_type_hints, is_typeddict  # noqa: UP035


def validate(wire, body):
    _VALIDATORS[wire](json.loads(json.dumps(body)))


def _openai_chat(body):
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

    conform(body, CompletionCreateParamsStreaming)


def _openai_responses(body):
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    conform(body, ResponseCreateParamsStreaming)


def _anthropic(body):
    from anthropic.types.message_create_params import MessageCreateParamsStreaming

    conform(body, MessageCreateParamsStreaming)


def _cohere(body):
    from cohere.v2.client import V2Client

    parameters = get_type_hints(V2Client.chat_stream) | {"stream": bool}
    for name, value in body.items():
        conform(value, parameters[name], name)


def _ollama(body):
    from ollama._types import ChatRequest, Message

    # The server's api/types.go has these fields, and the Python client does not.
    body = {name: value for name, value in body.items() if name not in ("truncate", "shift")}
    for tool in body.get(
        "tools", ()
    ):  # the server reads a schema leniently, and skips keywords that it lacks
        assert tool["function"].pop("parameters")["type"] == "object"
    for message in body["messages"]:
        message.pop("tool_call_id", None)
        for call in message.get("tool_calls", ()):
            call.pop("id", None)
        message["images"] = [{"value": image} for image in message.get("images", ())]
        conform(message, Message)  # a ChatRequest would take any mapping
    conform(body, ChatRequest)


def _gemini(body):
    from google.genai import types

    fields = {
        "contents": list[types.Content],
        "systemInstruction": types.Content,
        "tools": list[types.Tool],
        "toolConfig": types.ToolConfig,
        "generationConfig": types.GenerationConfig,
    }
    for name, value in body.items():  # these models forbid other fields, and warn of an unknown enum value
        pydantic.TypeAdapter(fields[name]).validate_json(json.dumps(value))


def _bedrock(body):
    from botocore.validate import validate_parameters

    validate_parameters({"modelId": "model", **body}, _converse_stream())
    _check_strings(body, _converse_stream())


@cache
def _converse_stream():
    from botocore.session import Session

    return Session().get_service_model("bedrock-runtime").operation_model("ConverseStream").input_shape


def _check_strings(value, shape):
    """botocore leaves enums, patterns and maximum lengths to the server."""
    if shape.type_name == "structure" and not shape.is_document_type:
        for name, member in value.items():
            _check_strings(member, shape.members[name])
    elif shape.type_name == "list":
        for item in value:
            _check_strings(item, shape.member)
    elif shape.type_name == "string":
        assert value in (shape.enum or [value])
        assert re.fullmatch(shape.metadata.get("pattern", "(?s).*"), value)
        assert len(value) <= shape.metadata.get("max", len(value))


def conform(value, hint, path="body"):
    faults = _faults(value, hint, path)
    assert not faults, faults


def _faults(value, hint, path):
    origin, arguments = get_origin(hint), get_args(hint)
    if hint in (Any, object):
        return []
    if origin is Annotated:
        return _faults(value, arguments[0], path)
    if origin in (Union, UnionType):
        each = [_faults(value, option, path) for option in arguments]
        return min(each, key=lambda faults: (bool(faults), -max((f.count(".") for f in faults), default=0)))
    if origin is Literal:
        fits = value in arguments
    elif is_typeddict(hint) or (
        isinstance(hint, type) and not origin and issubclass(hint, pydantic.BaseModel)
    ):
        if fits := isinstance(value, dict):
            return _field_faults(value, *_fields(hint), path)
    elif origin and issubclass(origin, Mapping):
        if fits := isinstance(value, dict):
            return [fault for name in value for fault in _faults(value[name], arguments[1], f"{path}.{name}")]
    elif origin and issubclass(origin, Iterable):
        if fits := isinstance(value, list):
            return [
                fault
                for at, item in enumerate(value)
                for fault in _faults(item, arguments[0], f"{path}.{at}")
            ]
    else:
        fits = type(value) is hint or (hint is float and type(value) is int)
    return [] if fits else [f"{path} is the wrong {type(value).__name__}"]


def _field_faults(value, hints, required, path):
    return [
        *(f"{path} lacks {name}" for name in required - value.keys()),
        *(f"{path} has the unknown field {name}" for name in value.keys() - hints.keys()),
        *(
            fault
            for name in value.keys() & hints.keys()
            for fault in _faults(value[name], hints[name], f"{path}.{name}")
        ),
    ]


@cache
def _fields(hint):
    if is_typeddict(hint):
        marked = get_type_hints(hint, include_extras=True)
        required = {name for name, each in marked.items() if get_origin(each) is Required}
        return get_type_hints(hint), required
    fields = hint.model_fields.items()
    return (
        {field.alias or name: field.annotation for name, field in fields},
        {field.alias or name for name, field in fields if field.is_required()},
    )


_VALIDATORS = {
    "openai-chat": _openai_chat,
    "openai-responses": _openai_responses,
    "anthropic": _anthropic,
    "gemini": _gemini,
    "bedrock": _bedrock,
    "cohere": _cohere,
    "ollama": _ollama,
}
