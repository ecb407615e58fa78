"""Reads the items, instructions and tools of a Responses API request. See `rxllm.wires.reading`."""

from msgspec.structs import replace

from rxllm.protocol.loose_input import from_base64, from_url, image_from_url
from rxllm.protocol.messages import Message, Role
from rxllm.protocol.parts import Citation, File, Image, Part, ProviderPart, Reasoning, Refusal, Text, ToolSpec
from rxllm.wires.openai_responses.tools import generated_image_type, needs_answer, server_tool_name
from rxllm.wires.reading import content
from rxllm.wires.reading.content import CACHE_KEYS, cache_of, parts_of
from rxllm.wires.reading.conversation import Conversation
from rxllm.wires.reading.fields import (
    Fields,
    at,
    check_keys,
    each,
    fields_of,
    known,
    missing,
    optional,
    provider_fields,
    quoted,
    string,
)

WIRE = "openai-responses"

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
}
_MESSAGE_KEYS = known("type", "role", "content", "phase", "name", *CACHE_KEYS)
_TEXT_KEYS = known("type", "text", "annotations", *CACHE_KEYS)
_CALL_LABELS = ("id", "namespace", "caller", "async", "async_")
_CALL_KEYS = known("type", "call_id", "name", "arguments", "created_by", *_CALL_LABELS, *CACHE_KEYS)
# "namespace" and "caller" repeat those of the call.
_OUTPUT_KEYS = known("type", "call_id", "output", "name", "namespace", "caller", "created_by", *CACHE_KEYS)
_REASONING_KEYS = known("type", "summary", "content", "encrypted_content", "format", "signature")
_OTHER_OUTPUT_ITEMS = ("compaction", "mcp_approval_request", "mcp_list_tools", "program")
_STORED_BY_OPENAI = ("previous_response_id", "conversation", "prompt")


def read_messages(body: object) -> tuple[Message, ...]:
    """Reads the conversation of a request. Its `instructions` come first, as a system message.

    Args:
        body: The parsed JSON of the request.

    Raises:
        MisuseError: Something cannot be read, or the request refers to a history that the provider stores.
            The error gives the position and the cause.

    Example:
        ```python
        from rxllm.wires.openai_responses.reader import read_messages

        messages = read_messages({"instructions": "Be brief.", "input": "Hi."})
        assert [message.role for message in messages] == ["system", "user"]
        ```
    """
    fields = at("The request", fields_of, body)
    conversation = Conversation(at("The request", _instructions, fields))
    if isinstance(fields.get("input"), str):
        conversation.add(Message.user(fields["input"]))
    else:
        reader = ItemReader(conversation)
        each(fields, "input", lambda item: reader.add(fields_of(item)), "Item {}")
    return conversation.messages()


def _instructions(fields: Fields) -> tuple[Message, ...]:
    for key in _STORED_BY_OPENAI:
        if fields.get(key):
            raise ValueError(
                f"cannot read {key!r}, which refers to stored data. Send the whole conversation."
            )
    text = optional(fields, "instructions", str)
    return (Message.system(text),) if text else ()


def read_tools(body: object) -> tuple[ToolSpec, ...]:
    """Reads the tools of a request.

    Args:
        body: The parsed JSON of the request.

    Raises:
        MisuseError: A tool is malformed, or is not a function.

    Example:
        ```python
        from rxllm.wires.openai_responses.reader import read_tools

        (tide,) = read_tools({"tools": [{"type": "function", "name": "tide", "strict": True}]})
        assert tide.strict
        ```
    """
    return tuple(each(at("The request", fields_of, body), "tools", _tool))


def _tool(value: object) -> ToolSpec:
    fields = fields_of(value)
    content.check_tool_type(fields, "function")
    return content.tool_of(fields, "parameters")


class ItemReader:
    """Adds items to a conversation. The items of one answer become one assistant's message."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._hosted_calls: set[str] = set()  # the provider ran these, so their outputs are in its own turn

    def add(self, item: Fields) -> None:
        """Adds one item."""
        match type := optional(item, "type", str) or "message":
            case "message":
                message = _message(item)
                self._conversation.add(message, is_piece=message.wire is not None)
            case "function_call":
                check_keys(item, _CALL_KEYS)
                call = content.call_of(string(item, "call_id"), string(item, "name"), item.get("arguments"))
                labels = _labels(item, *_CALL_LABELS)
                self._add_output([replace(call, provider_data=labels, cache=cache_of(item))], bool(labels))
            case "function_call_output":
                check_keys(item, _OUTPUT_KEYS)
                if "output" not in item:
                    raise missing("output")
                result = content.result_of(string(item, "call_id"), parts_of(item, "output", read_part), item)
                self._conversation.add(Message.tool(result))
            case "reasoning":
                self._add_output(_reasoning(item))
            case _:
                self._add_provider_item(type, item)

    def _add_output(self, parts: list[Part], is_bound: bool = True) -> None:
        message = Message("assistant", tuple(parts), wire=WIRE if is_bound else None)
        self._conversation.add(message, is_piece=True)

    def _add_provider_item(self, type: str, item: Fields) -> None:
        is_answer = type.endswith(("_output", "_response"))
        is_call = type.endswith("_call") or type.startswith("openrouter:")
        if not (is_answer or is_call or type in _OTHER_OUTPUT_ITEMS):
            raise ValueError(f"cannot read an item of type {quoted(type)}.")
        item = provider_fields(item)
        for key in ("id", "call_id", "name", "approval_request_id"):
            optional(item, key, str)
        optional(item, "environment", dict)
        if isinstance(item.get("action"), dict):
            item["action"] = provider_fields(item["action"])
        if not is_answer:
            if "call_id" in item and not needs_answer(item):
                self._hosted_calls.add(item["call_id"])
            self._add_output(_provider_parts(type, item))
        elif item.get("execution") == "server" or item.get("call_id") in self._hosted_calls:
            self._add_output([ProviderPart(type, item)])
        else:
            self._conversation.add(Message("user", (ProviderPart(type, item),), wire=WIRE))


def _labels(item: Fields, *keys: str) -> Fields | None:
    """The item's values that must go back with it."""
    optional(item, "id", str)
    return provider_fields({key: item[key] for key in keys if item.get(key)}) or None


def _message(item: Fields) -> Message:
    role = content.role_of(item, _ROLES)
    if item.get("content") is None:
        raise missing("content")
    check_keys(item, _MESSAGE_KEYS)
    parts = parts_of(item, "content", read_part)
    content.mark_last(parts, cache_of(item))
    name = optional(item, "name", str)
    if role != "assistant":
        return content.checked(Message(role, tuple(parts), name=name))
    labels = _labels(item, "id", "phase")
    if labels and not (item.get("type") or labels.get("id", "").startswith("msg_")):
        labels = _labels(item, "phase")  # an app's own id, which OpenAI would refuse
    if labels:
        parts = [
            replace(part, provider_data=labels) if isinstance(part, Text | Refusal) else part
            for part in parts
        ]
    is_bound = labels or any(isinstance(part, Text) and part.citations for part in parts)
    return Message(role, tuple(parts), wire=WIRE if is_bound else None, name=name)


def read_part(block: Fields) -> Part:
    """Reads one block of a message's content or of a function's output."""
    match type := string(block, "type"):
        case "input_text" | "output_text" | "text":
            check_keys(block, _TEXT_KEYS)
            citations = tuple(each(block, "annotations", _cited))
            return Text(string(block, "text"), citations, cache=cache_of(block))
        case "refusal":
            return content.refusal(block)
        case "input_image" | "input_file" if block.get("file_id"):
            raise content.stored_file()
        case "input_image":
            check_keys(block, known("type", "image_url", "detail", *CACHE_KEYS))
            return Image(*from_url(string(block, "image_url")), content.detail_of(block), cache_of(block))
        case "input_file":
            key = "file_url" if block.get("file_url") else "file_data"
            check_keys(block, known("type", key, "filename", "detail", *CACHE_KEYS))
            name = optional(block, "filename", str)
            return File(*content.file_at(string(block, key)), name, content.detail_of(block), cache_of(block))
    raise content.unknown_part(type)


def _cited(value: object) -> Citation:
    annotation = provider_fields(fields_of(value))
    is_span = "start_index" in annotation
    return Citation(
        url=optional(annotation, "url", str),
        title=optional(annotation, "title", str) or optional(annotation, "filename", str),
        start=optional(annotation, "start_index" if is_span else "index", int),
        end=optional(annotation, "end_index" if is_span else "index", int),
        provider_data=annotation,
    )


def _reasoning(item: Fields) -> list[Part]:
    check_keys(item, _REASONING_KEYS)
    labels = _labels(item, "id", "format", "signature")
    in_full = {**(labels or {}), "type": "reasoning_text"}
    parts = [Reasoning(text, provider_data=labels) for text in each(item, "summary", _thought)]
    parts += [Reasoning(text, provider_data=in_full) for text in each(item, "content", _thought)]
    *earlier, last = parts or [Reasoning("", provider_data=labels)]
    return [*earlier, replace(last, encrypted_content=optional(item, "encrypted_content", str))]


def _thought(value: object) -> str:
    block = fields_of(value)
    check_keys(block, known("type", "text"))
    return string(block, "text")


def _provider_parts(type: str, item: Fields) -> list[Part]:
    """The item, and the images that it made."""
    images: list[Image] = []
    if type == "image_generation_call" and (result := optional(item, "result", str)):
        media_type = generated_image_type(optional(item, "output_format", str))
        images = [Image(from_base64(result), media_type, provider_data=_labels(item, "id"))]
        item["result"] = None
    elif type == "code_interpreter_call":
        outputs = each(item, "outputs", fields_of)
        images = [
            image_from_url(string(output, "url")) for output in outputs if output.get("type") == "image"
        ]
    return [ProviderPart(type, item, server_tool_name(item)), *images]
