"""The settings of a provider, a credential and a model.

No repr shows a key, nor a field that may hold one: a URL, headers, provider options.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from rxllm.protocol.reasoning import ReasoningLevel
from rxllm.protocol.transport import Transport
from rxllm.protocol.usage import Rates

ApiKey = str | Callable[[], str | Awaitable[str]]

# When a model takes temperature, top_p and top_k. "if-reasoning-off" is for one that reasons by default.
Sampling = Literal["always", "unless-reasoning", "if-reasoning-off", "never"]
Refusable = Literal[
    "temperature",
    "top_p",
    "top_k",
    "seed",
    "stop",
    "logprobs",
    "top_p-with-temperature",
    "blank-stop",  # a stop sequence of only white space
    "none-choice",  # tool_choice="none"
    "forced-call",  # tool_choice="required", or a tool's name
    "forced-call-with-reasoning",
    "tools-with-reasoning",
    "tools-with-effort",  # tools beside a stated reasoning level, though the model's default is fine
    "output-with-tools",  # also where the server accepts both, and its grammar then rules out every call
    "non-object-output",  # an output schema whose root is a list, a union or a plain value
    "image",  # a tool's image is replaced by a note
    "file",  # the same, for a file that is not text
]


@dataclass(frozen=True, eq=False)
class Rule:
    """What holds for some models. Every rule that matches applies, and later ones win.

    Args:
        models: A pattern that is searched for in the lower-cased id.
        wire: The only wire on which the rule holds.
        max_output_tokens: The ceiling for `max_tokens`.
        reasoning_levels: The levels that the model takes. Empty if its reasoning cannot be controlled.
        min_budget: The smallest reasoning budget. Above 0 where reasoning is asked for in tokens.
        min_window: A request that fits in this needs no look-up of the real window.
        sampling: When the model takes `temperature`, `top_p` and `top_k`.
        refuses: What must not be sent. It adds to that of other rules.
        dialect: Flags for the wire. They add to those of other rules.
        max_input_tokens: The most that a prompt may hold, where the price list's window is more or missing.
        needs_max_tokens: Whether to always send a limit, as the API demands one or has a low default.
        lacks_levels: Levels to take out of `reasoning_levels`, which this server refuses.
        max_temperature: A higher temperature is lowered to this.
        max_stops: The most stop sequences that the API takes.
        prefill: Whether the model continues an assistant's message that ends the conversation.
        tool_names: The pattern that the name of a tool must match.

    Example:
        ```python
        from rxllm import Models, Provider, Rule

        acme = Provider(name="acme", wire="openai-chat", rules=(Rule("^small", max_input_tokens=8000),))
        assert Models(acme).resolve("acme/small-2").input_limit == 8000
        ```
    """

    models: str = ""
    wire: str | None = None
    max_output_tokens: int | None = None
    reasoning_levels: Sequence[ReasoningLevel] | None = None
    min_budget: int | None = None
    min_window: int | None = None
    sampling: Sampling | None = None
    refuses: Sequence[Refusable] = ()
    dialect: Mapping[str, Any] = field(default_factory=dict)
    max_input_tokens: int | None = None
    needs_max_tokens: bool | None = None
    lacks_levels: Sequence[ReasoningLevel] | None = None
    max_temperature: float | None = None
    max_stops: int | None = None
    prefill: bool | None = None
    tool_names: str | None = None


@dataclass(frozen=True)
class Route:
    """Another wire that a provider serves. Each setting takes the place of the provider's.

    Args:
        wire: The wire's name. A `Model` with this `wire` takes the route.
        path: The end of the base URL. By default, the provider's own.
        key_header: The header for the key, where it is not the wire's usual one.
        dialect: How the server departs from this wire.
        models: A pattern for the ids that take this route by default.

    Example:
        ```python
        from rxllm import Models, Provider, Route

        acme = Provider(name="acme", wire="openai-chat", routes=[Route("anthropic", models="^claude")])
        models = Models(acme)  # "acme/claude-haiku-4-5" now speaks Anthropic's API
        ```
    """

    wire: str
    path: str | None = None
    key_header: str | None = None
    dialect: Mapping[str, Any] = field(default_factory=dict)
    models: str | None = None


@dataclass(frozen=True, kw_only=True)
class Provider:
    """A server of models, as a row of data.

    Args:
        name: What comes before the slash in a model's name.
        wire: The API that it speaks.
        base_url: Its URL, which may hold `{VARIABLE}` or `{THIS|OR_THAT}`.
        base_url_env: Variables that replace the URL.
        path: The end of the base URL, which a variable or a `Model` may leave out.
        host_aliases: Parts of a host name to replace.
        key_env: Variables that hold the key.
        key_required: Whether a request without a key fails before it is sent.
        key_header: The header for the key, where it is not the wire's usual one.
        sign_in: The cloud whose credentials stand in for a missing key.
        price_id: Its name in genai-prices, which knows prices and windows.
        dialect: How it departs from its wire.
        routes: Other wires that it serves.
        rules: What its models take.
        headers: Headers for every request.
        provider_options: Fields for every request's body.

    Example:
        ```python
        from rxllm import Models, Provider

        acme = Provider(name="acme", wire="openai-chat", base_url="https://llm.acme.example/v1")
        assert Models(acme).resolve("acme/large").wire == "openai-chat"
        ```
    """

    name: str
    wire: str
    base_url: str | None = field(default=None, repr=False)
    base_url_env: Sequence[str] = ()
    path: str = ""
    host_aliases: Mapping[str, str] = field(default_factory=dict, repr=False)
    key_env: Sequence[str] = ()
    key_required: bool = True
    key_header: str | None = None
    sign_in: Literal["aws", "azure", "google"] | None = None
    price_id: str | None = None
    dialect: Mapping[str, Any] = field(default_factory=dict)
    routes: Sequence[Route] = field(default=(), repr=False)
    rules: Sequence[Rule] = field(default=(), repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    provider_options: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        # key_env="NAME" would otherwise be read as four variables of one letter.
        for name in ("base_url_env", "key_env", "routes", "rules"):
            given = getattr(self, name)
            object.__setattr__(self, name, (given,) if isinstance(given, str) else tuple(given))


@dataclass(frozen=True, kw_only=True)
class Credential:
    """A key, and the settings that go with it.

    Args:
        api_key: The key, or a function that is asked for it before each request.
        base_url: The only URL to which the key is sent, if not the provider's own.
        variables: Values for the provider's URL, such as a region or a project.
        headers: Headers for every request.
        provider_options: Fields for every request's body.

    Example:
        ```python
        from rxllm import Credential, Models

        models = Models(credentials={"openai": Credential(headers={"OpenAI-Project": "proj_123"})})
        ```
    """

    api_key: ApiKey | None = field(default=None, repr=False)
    base_url: str | None = field(default=None, repr=False)
    variables: Mapping[str, str] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    provider_options: Mapping[str, Any] = field(default_factory=dict, repr=False)


@dataclass(frozen=True, kw_only=True)
class Model:
    """A model. Whatever is left out comes from the provider of that name, and from the rules for its id.

    Args:
        id: The provider's id for the model.
        provider: The provider's name.
        wire: The API to speak.
        base_url: The server's URL.
        api_key: The key, or a function that is asked for it before each request.
        context_window: The tokens of input and output together. Ollama is told to use a window of this size.
        max_output_tokens: The ceiling for `max_tokens`.
        reasoning_levels: The levels that it takes. Empty if its reasoning cannot be controlled.
        reasoning_budgets: Tokens for each level, where the API takes a budget.
        sampling: When it takes `temperature`, `top_p` and `top_k`.
        refuses: What must not be sent to it. docs/providers.md lists the values.
        prefill: Whether it continues an assistant's message that ends the conversation. With `False`, it is
            asked in words to go on.
        rates: Its prices.
        dialect: How it departs from its wire.
        headers: Headers for every request.
        provider_options: Fields for every request's body.
        transport: Answers in place of the network.
        listed: The window and rates that `Models.get` filled in. They are there to be read: a request looks
            them up afresh, unless you have replaced them.

    Example:
        ```python
        from rxllm import Model

        local = Model(provider="ollama", id="qwen3", context_window=32_768)
        assert local.name == "ollama/qwen3"
        ```
    """

    id: str
    provider: str = "custom"
    wire: str | None = None
    base_url: str | None = field(default=None, repr=False)
    api_key: ApiKey | None = field(default=None, repr=False)
    context_window: int | None = None
    max_output_tokens: int | None = None
    reasoning_levels: Sequence[ReasoningLevel] | None = None
    reasoning_budgets: Mapping[ReasoningLevel, int] = field(default_factory=dict)
    sampling: Sampling | None = None
    refuses: Sequence[Refusable] | None = None
    prefill: bool | None = None
    rates: Rates | None = None
    dialect: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    provider_options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    transport: Transport | None = field(default=None, repr=False)
    listed: tuple[int | None, Rates | None] | None = field(default=None, repr=False, compare=False)

    @property
    def name(self) -> str:
        """The model as "provider/id"."""
        return f"{self.provider}/{self.id}"
