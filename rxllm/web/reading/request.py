"""A parsed request whose approvals are not yet verified, and helpers for the readers of each format."""

import re
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from rxllm.protocol.json import dumps
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import File, Image, Part, ToolCall, ToolResult, ToolSpec
from rxllm.tools.results import Answer, Deny
from rxllm.tools.tool import ClientTool
from rxllm.tools.validation import Validator, validator_for
from rxllm.web.notes import Opening
from rxllm.web.seal import Seal
from rxllm.wires.reading.fields import Fields, at, optional, quoted

ClientDecision = bool | Deny | Answer

_MOST_TOOLS = 512
_TOOL_NAME = re.compile(r"[\w.:/-]{1,128}")
_LARGEST_SCHEMA = 1024 * 1024
_LARGEST_CACHED_SCHEMA = 16 * 1024
_LONGEST_ID = 256


@dataclass(frozen=True)
class Reply:
    """What the client says about one call of the last answer: a decision, a result, or nothing yet."""

    call_id: str
    call: ToolCall | None = None  # as the client shows it
    ticket: str | None = None
    decision: bool | Deny | None = None
    result: ToolResult | None = None

    def as_answer(self) -> Answer:
        """Returns the result as a decision."""
        return Answer(self.result)

    def shows(self, call: ToolCall) -> bool:
        """Whether the client saw this very call. One that sent only the id is deciding on the server's."""
        shown = self.call or call
        return shown.name == call.name and _in_javascript(shown.arguments) == _in_javascript(call.arguments)


@dataclass
class ClientRequest:
    """A request's body, converted to rxllm's types."""

    messages: list[Message] = field(default_factory=list)
    tools: tuple[ToolSpec, ...] = ()
    replies: list[Reply] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    opening: Opening = field(default_factory=Opening)
    streams: bool = True
    regenerates: bool | None = False  # `None` if the format does not say
    edits: bool = False  # the last message replaces one that the user sent before

    @property
    def chat_id(self) -> str | None:
        """The client's id for the conversation."""
        return self.opening.chat_id


def _in_javascript(value: Any) -> Any:
    """The value after a trip through a browser, where every number is a float."""
    if isinstance(value, dict):
        return {key: _in_javascript(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_in_javascript, value))
    return (float(str(value)),) if type(value) in (int, float) else value  # in a tuple, 1 is not True


def id_at(fields: Fields, key: str) -> str | None:
    """Returns an id that the client chose."""
    id = optional(fields, key, str)
    if id and len(id) > _LONGEST_ID:
        raise ValueError(f"{key!r} is longer than {_LONGEST_ID} characters.")
    return id or None


def attachment(data: bytes | None, media_type: str | None, url: str | None, name: str | None) -> Image | File:
    """Returns an image or a file, by its media type."""
    is_image = (media_type or "").startswith("image/")
    media_type = None if media_type and media_type.endswith("/*") else media_type
    return Image(data, media_type, url) if is_image else File(data, media_type, url, name)


def denial(call: ToolCall, reason: str | None) -> ToolResult:
    """Returns the result of a call that was refused."""
    return ToolResult(call.id, f"The call was denied. {reason or ''}".strip(), call.name, denied=True)


def restored(parts: list[Part], token: str | None, seal: Seal) -> Message:
    """Returns an answer with its signatures, if the client has kept its seal and has not edited it."""
    shown = Message("assistant", tuple(parts))
    sealed = seal.open(token, Message, "answer") if token else None
    if sealed is None or sealed.text + sealed.refusal != shown.text:
        return shown
    return sealed if {call.id for call in sealed.tool_calls} == {c.id for c in shown.tool_calls} else shown


def check_urls(messages: list[Message]) -> None:
    """Refuses URLs such as `s3:` and `gs:`, which a provider would open with the server's own rights."""
    for message in messages:
        for part in message.content:
            for file in part.attachments if isinstance(part, ToolResult) else (part,):
                url = file.url if isinstance(file, Image | File) else None
                if url is not None and not url.lower().startswith(("http://", "https://")):
                    raise ValueError(f"A file's URL must be http, https or data, not {quoted(url)}.")


def client_tools(specs: tuple[ToolSpec, ...]) -> tuple[ToolSpec, ...]:
    """Returns the client's tools, checked, and marked so that a server's tool of the same name wins."""
    if len(specs) > _MOST_TOOLS:
        raise ValueError(f"A request may have at most {_MOST_TOOLS} tools.")
    tools: dict[str, ToolSpec] = {}
    for spec in specs:
        if not _TOOL_NAME.fullmatch(spec.name):
            raise ValueError(f"{quoted(spec.name)} cannot be a tool's name.")
        if spec.name in tools:
            raise ValueError(f"Two tools are named {spec.name!r}.")
        at(f"The tool {spec.name!r}", _check_parameters, spec.parameters)
        tools[spec.name] = ClientTool(spec.name, spec.description, spec.parameters, spec.strict, spec.cache)
    return tuple(tools.values())


def _check_parameters(schema: Fields) -> None:
    if schema.get("type", "object") != "object":
        raise ValueError("the schema of its arguments must be of type 'object'.")
    check_schema(schema)


def check_schema(schema: Fields) -> None:
    """Refuses a JSON Schema that is malformed, or refers to anything outside itself. Nothing is fetched."""
    size = len(dumps(schema))
    if size > _LARGEST_SCHEMA:
        raise ValueError(f"its schema is larger than {_LARGEST_SCHEMA:,} bytes.")
    (validator_for if size <= _LARGEST_CACHED_SCHEMA else Validator)(schema)


def with_attachment(result: ToolResult, file: Image | File) -> ToolResult:
    """Returns the result with one more attachment."""
    return replace(result, attachments=(*result.attachments, file))
