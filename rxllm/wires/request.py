"""What goes into a wire's encoder, and what comes out."""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from rxllm.protocol.errors import MisuseError
from rxllm.protocol.parts import CacheMarker, ToolSpec
from rxllm.protocol.reasoning import ReasoningLevel
from rxllm.protocol.transcript import Transcript
from rxllm.wires.memo import HistoryMemo
from rxllm.wires.tool_names import ToolNames, tool_names

D = TypeVar("D", bound=Struct)

DEFAULT_MAX_TOKENS = 8192  # for the answer, where an API demands a limit and the model's is unknown


class OutputSchema(Struct, frozen=True):
    """The JSON Schema that the answer must fit, and its name for APIs that want one."""

    name: str
    schema: dict[str, Any]


class Request(Struct, frozen=True, kw_only=True):
    """A provider-neutral request, already fitted to its model. `None` leaves a choice to the server.

    Args:
        model: The provider's own id for the model.
        transcript: The conversation. `history.sendable` makes it fit to send.
        provider: The provider's name.
        tools: The tools on offer, under names that the API takes.
        tool_names: Gives the name to send for a call in the transcript.
        tool_choice: "auto", "none", "required", or the name of one of `tools`.
        has_provider_tools: Whether `provider_options` adds tools that the provider runs.
        output: The schema of the answer.
        max_tokens: The most tokens to generate, reasoning included.
        context_window: The window that the user gave, for a server that must be told.
        temperature: How random the sampling is.
        top_p: Samples only from the likeliest tokens whose probabilities add up to this.
        top_k: Samples only from this many of the likeliest tokens.
        seed: Makes sampling repeatable, where the API has that.
        stop: Strings that end the answer.
        logprobs: Asks for each token's log probability, and those of this many alternatives.
        reasoning: How hard the model should think.
        reasoning_budget: The same level in tokens, for APIs that take a budget.
        prompt_cache: For how long the provider should cache the prompt.
        background: Whether the provider should go on if the connection drops.
        refuses_prefill: Whether the conversation must not end in an assistant's turn.
        refuses_media: Which of "image" and "file" the model cannot read. Files of text are always read.
        dialect: How the server departs from its wire. `flags` reads it.
        memo: What the loop's earlier requests have worked out already.

    Example:
        ```python
        from rxllm import normalize
        from rxllm.wires import Request, get_wire

        request = Request(model="small", transcript=normalize("Hello."), max_tokens=50)
        assert get_wire("openai-chat").encode(request).body["max_tokens"] == 50
        ```
    """

    model: str
    transcript: Transcript
    provider: str | None = None
    tools: tuple[ToolSpec, ...] = ()
    tool_names: ToolNames = tool_names()
    tool_choice: str | None = None
    has_provider_tools: bool = False
    output: OutputSchema | None = None
    max_tokens: int | None = None
    context_window: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    seed: int | None = None
    stop: tuple[str, ...] = ()
    logprobs: int | None = None
    reasoning: ReasoningLevel | None = None
    reasoning_budget: int | None = None
    prompt_cache: CacheMarker | None = None
    background: bool = False
    refuses_prefill: bool = False
    refuses_media: tuple[str, ...] = ()
    dialect: Mapping[str, Any] = {}
    memo: HistoryMemo | None = None

    @property
    def named_tool(self) -> str | None:
        """The tool that `tool_choice` names, if it names one."""
        return None if self.tool_choice in ("auto", "none", "required") else self.tool_choice

    @property
    def forces_a_call(self) -> bool:
        """Whether the model must call a tool."""
        return bool(self.tools) and self.tool_choice not in (None, "auto", "none")

    def flags(self, dialect: type[D]) -> D:
        """The dialect flags, as the struct in which a wire declares them.

        Args:
            dialect: The struct's class.

        Raises:
            MisuseError: A flag does not fit the struct.
        """
        try:
            return msgspec.convert(self.dialect, dialect)
        except msgspec.ValidationError as error:
            raise MisuseError(f"Bad dialect for {self.provider}/{self.model}: {error}") from None


class HttpRequest(Struct, frozen=True):
    """A POST of JSON, as a wire's encoder returns it. The credential is added later.

    Args:
        path: What is joined to the base URL.
        body: The JSON object to send.
        headers: Headers that the API needs.

    Example:
        ```python
        from rxllm.wires import HttpRequest

        post = HttpRequest("/generate", {"prompt": "Hello."})
        ```
    """

    path: str
    body: dict[str, Any]
    headers: Mapping[str, str] = {}


def present(**fields: Any) -> dict[str, Any]:
    """The fields that are neither `None` nor an empty collection."""
    return {name: value for name, value in fields.items() if value or isinstance(value, int | float | str)}


def logprob_fields(request: Request, switch: str = "logprobs", count: str = "top_logprobs") -> dict[str, Any]:
    """The two fields with which most APIs are asked for log probabilities."""
    return {} if request.logprobs is None else present(**{switch: True, count: request.logprobs or None})
