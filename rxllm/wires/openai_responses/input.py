"""Turns messages into input items.

OpenAI ties a reasoning item to the item after it, and refuses either without the other. So a turn that
cannot go back whole goes without item ids, and never ends in reasoning.
"""

from collections.abc import Hashable, Mapping, Sequence

from rxllm.protocol.messages import Message
from rxllm.protocol.parts import File, Image, Part, ProviderPart, Reasoning, Text, ToolCall, ToolResult
from rxllm.wires.fallbacks import file_as_text
from rxllm.wires.media import base64_of, known_media_type, media_type_of, plain_text_of, url_of
from rxllm.wires.openai_responses.items import Json
from rxllm.wires.openai_responses.tools import needs_answer
from rxllm.wires.request import present

Breakpoints = Mapping[str | None, Json]  # what each kind of cache marker is sent as, if the model takes them


def input_items(messages: list[Message], breakpoints: Breakpoints) -> list[Json]:
    """The messages as the `input` of a request."""
    answered = {
        part.data.get("call_id") or part.data.get("approval_request_id") or part.data.get("id")
        for message in messages
        for part in message.content
        if isinstance(part, ProviderPart) and part.kind.endswith(("_output", "_response"))
    }
    items: list[Json] = []
    for message in messages:
        if message.role == "assistant":
            items += _assistant(message, answered)
        elif message.role == "tool":
            items += [_result(result, breakpoints) for result in message.tool_results]
        else:
            items += [part.data for part in message.content if isinstance(part, ProviderPart)]
            if content := _blocks(message.content, breakpoints):
                items.append({"type": "message", "role": message.role, "content": content})
    return items


def _blocks(parts: Sequence[Part], breakpoints: Breakpoints) -> list[Json]:
    return [
        _block(part) | present(prompt_cache_breakpoint=breakpoints.get(part.cache))
        for part in parts
        if isinstance(part, Text | Image | File)
    ]


def _block(part: Text | Image | File) -> Json:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    if isinstance(part, Image):
        return {
            "type": "input_image",
            "image_url": url_of(part),
            "detail": (part.provider_data or {}).get("detail", "auto"),
        }
    if (known_media_type(part) or "").startswith("audio/"):
        media_type = media_type_of(part).replace("/x-", "/")  # Python calls a WAV file "audio/x-wav"
        return {"type": "input_audio", "audio_url": f"data:{media_type};base64,{base64_of(part)}"}
    if part.url:
        return {"type": "input_file", "file_url": part.url}
    if plain_text_of(part) is not None:  # not every server takes these as files
        return _block(Text(file_as_text(part)))
    return {"type": "input_file", "filename": part.name or _file_name(part), "file_data": url_of(part)}


def _file_name(file: File) -> str:
    """OpenAI tells a file's type by its extension."""
    from mimetypes import guess_extension

    return "file" + (guess_extension(media_type_of(file)) or "")


def _result(result: ToolResult, breakpoints: Breakpoints) -> Json:
    output: str | list[Json] = result.content
    if result.attachments or result.cache in breakpoints:
        output = _blocks(
            [Text(result.content), *result.attachments] if output else result.attachments, breakpoints
        )
        output[-1] |= present(prompt_cache_breakpoint=breakpoints.get(result.cache))
    return {"type": "function_call_output", "call_id": result.call_id, "output": output}


def _assistant(message: Message, answered: set[str | None]) -> list[Json]:
    groups = _by_item(message.content)
    items = [item for parts in groups if (item := _item(parts, answered))]
    if len(items) == len(groups) and message.status not in ("failed", "cancelled"):
        return items
    while items and items[-1]["type"] == "reasoning":
        items.pop()
    return list(map(_without_id, items))


def _by_item(content: Sequence[Part]) -> list[list[Part]]:
    """The parts, grouped as the items that they came from."""
    groups: dict[Hashable, list[Part]] = {}
    key: Hashable = None
    for at, part in enumerate(content):
        if isinstance(part, ProviderPart) and part.kind in ("image_generation_call", "content_part"):
            continue  # the first goes back as its image, and the second is no item
        if isinstance(part, Image | File) and not part.provider_data:
            continue  # an assistant's turn has no place for it
        if isinstance(part, Text | Reasoning) and (id := (part.provider_data or {}).get("id")):
            key = part.type, id
        elif not (isinstance(part, Text) and key in groups and isinstance(groups[key][0], Text)):
            key = at
        groups.setdefault(key, []).append(part)
    return list(groups.values())


def _item(parts: list[Part], answered: set[str | None]) -> Json | None:
    match first := parts[0]:
        case Text():
            return _message([part for part in parts if isinstance(part, Text)])
        case Reasoning():
            return _reasoning([part for part in parts if isinstance(part, Reasoning)])
        case ToolCall():
            call = {"call_id": first.id, "name": first.name, "arguments": first.arguments_text}
            return {"type": "function_call", **call, **(first.provider_data or {})}
        case Image(provider_data={"id": id}):
            return {
                "type": "image_generation_call",
                "id": id,
                "status": "completed",
                "result": base64_of(first),
            }
        case ProviderPart(data=item):
            unanswered = needs_answer(item) and (item.get("call_id") or item.get("id")) not in answered
            return None if unanswered else {name: item[name] for name in item if name != "created_by"}
    return None


def _message(parts: list[Text]) -> Json | None:
    content = [
        {
            "type": "output_text",
            "text": part.text,
            "annotations": [cited.provider_data for cited in part.citations if cited.provider_data],
        }
        for part in parts
        if part.text
    ]
    if not content:
        return None
    item = {"type": "message", "role": "assistant", "status": "completed", "content": content}
    item |= parts[0].provider_data or {}
    return item if "id" in item else _without_id(item)


def _reasoning(parts: list[Reasoning]) -> Json | None:
    labels = dict(parts[0].provider_data or {})
    encrypted = next(filter(None, (part.encrypted_content for part in parts)), None)
    texts = [
        {"type": (part.provider_data or {}).get("type", "summary_text"), "text": part.text}
        for part in parts
        if part.text
    ]
    # Text with no id was cut off, and an id alone refers to an item that the server did not keep.
    if not (encrypted or (texts and "id" in labels)):
        return None
    return {
        **labels,
        "type": "reasoning",
        "summary": [text for text in texts if text["type"] == "summary_text"],
        **present(
            content=[text for text in texts if text["type"] == "reasoning_text"], encrypted_content=encrypted
        ),
    }


def _without_id(item: Json) -> Json:
    if item["type"] == "message" and "status" in item:
        text = "".join(part["text"] for part in item["content"])
        return present(type="message", role="assistant", content=text, phase=item.get("phase"))
    if item["type"] == "function_call":
        return {name: value for name, value in item.items() if name != "id"}
    return item
