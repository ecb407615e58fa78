"""What system messages become.

Those that open a conversation make the system prompt. The text of a later one stays where it was written,
because a change to the prompt would spoil the provider's cache of everything after it. Sections can be
replaced and deleted, so they always belong to the prompt.
"""

from msgspec.structs import replace

from rxllm.protocol.json import dumps
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import Text
from rxllm.wires.request import OutputSchema, Request


def system_parts(request: Request, ask_for: OutputSchema | None = None) -> list[Text]:
    """The system prompt, in one part for each cache marker that it holds and one for the rest.

    Args:
        request: The request to send.
        ask_for: An output schema to spell out, for a model that cannot be held to it.
    """
    messages = request.transcript.messages
    parts = [Text("")]
    for message in messages:
        if message.role != "system":
            break
        lead = f"\n\n{message.name}: " if message.name else "\n\n"
        for part in message.content:
            if isinstance(part, Text):
                _extend(parts, lead, part)
                lead = "" if part.text else lead
    changes = [message.sections for message in messages if message.sections and message.role == "system"]
    sections = {name: text for change in changes for name, text in change.items()}
    for text in (*sections.values(), ask_for and asking_for_json(ask_for)):
        _extend(parts, "\n\n", Text(text or ""))
    return [part for part in parts if part.text.strip()]


def system_text(request: Request, ask_for: OutputSchema | None = None) -> str:
    """The system prompt as one string, for an API that has no cache markers."""
    return joined(system_parts(request, ask_for))


def joined(parts: list[Text]) -> str:
    """The parts of a system prompt as one string."""
    return "\n\n".join([part.text for part in parts])


def asking_for_json(output: OutputSchema) -> str:
    """The output schema as an instruction."""
    schema = dumps(output.schema).decode()
    return f"Answer with only a JSON value, and no other text, that fits this JSON Schema:\n{schema}"


def in_users_turn(message: Message) -> Message:
    """A late system message, for an API or chat template that takes the system role only at the start."""
    texts = [part for part in message.content if isinstance(part, Text)]
    cache = next((part.cache for part in texts if part.cache), None)
    return Message("user", (Text(f"<system>\n{message.text}\n</system>", cache=cache),))


def _extend(parts: list[Text], lead: str, more: Text) -> None:
    if more.text:
        so_far = parts[-1].text
        text = so_far + (lead if so_far else lead.lstrip()) + more.text
        parts[-1] = replace(parts[-1], text=text, cache=more.cache)
        if more.cache:
            parts.append(Text(""))
