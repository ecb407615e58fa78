"""What goes into a wire's encoder, and what comes out."""

from collections.abc import Mapping
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from rxllm.protocol.errors import MisuseError
from rxllm.protocol.json import dumps
from rxllm.protocol.parts import ToolSpec
from rxllm.protocol.reasoning import ReasoningLevel
from rxllm.protocol.transcript import Transcript

D = TypeVar("D", bound=Struct)

DEFAULT_MAX_TOKENS = 8192  # for the answer, where an API demands a limit and the model's is unknown


class OutputSchema(Struct, frozen=True):
    name: str
    schema: dict[str, Any]


class Request(Struct, frozen=True, kw_only=True):
    """A provider-neutral request, already fitted to its model. `None` leaves a choice to the server."""

    model: str  # the provider's own id
    transcript: Transcript
    provider: str | None = None
    tools: tuple[ToolSpec, ...] = ()
    tool_choice: str | None = None  # "auto", "none", "required", or the name of a tool
    output: OutputSchema | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    seed: int | None = None
    stop: tuple[str, ...] = ()
    reasoning: ReasoningLevel | None = None
    reasoning_budget: int | None = None  # the same level in tokens, for APIs that take a budget
    prompt_cache: Literal["short", "long"] | None = None
    dialect: Mapping[str, Any] = {}

    @property
    def named_tool(self) -> str | None:
        return None if self.tool_choice in ("auto", "none", "required") else self.tool_choice

    @property
    def forces_a_call(self) -> bool:
        return bool(self.tools) and self.tool_choice not in (None, "auto", "none")

    def flags(self, dialect: type[D]) -> D:
        """The dialect flags, as the struct in which a wire declares them."""
        try:
            return msgspec.convert(self.dialect, dialect)
        except msgspec.ValidationError as error:
            raise MisuseError(f"Bad dialect for {self.provider}/{self.model}: {error}") from None


class HttpRequest(Struct, frozen=True):
    """A POST of JSON. `path` is joined to the base URL, and the credential is added later."""

    path: str
    body: dict[str, Any]
    headers: Mapping[str, str] = {}


def present(**fields: Any) -> dict[str, Any]:
    """The fields that are neither `None` nor an empty collection."""
    return {name: value for name, value in fields.items() if value or isinstance(value, int | float | str)}


def system_asking_for_json(request: Request) -> str:
    """The system prompt with the output schema spelled out, for a model that cannot be held to it."""
    if request.output is None:
        return request.transcript.system
    schema = dumps(request.output.schema).decode()
    ask = f"Answer with only a JSON value, and no other text, that fits this JSON Schema:\n{schema}"
    return "\n\n".join(filter(None, [request.transcript.system, ask]))


def cache_control(request: Request) -> dict[str, str]:
    """Anthropic's mark for the end of a prefix to cache, which gateways pass on."""
    return {"type": "ephemeral", "ttl": "1h"} if request.prompt_cache == "long" else {"type": "ephemeral"}
