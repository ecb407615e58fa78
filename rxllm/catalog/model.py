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
Refusable = Literal["temperature", "top_p", "top_k", "seed", "stop", "top_p-with-temperature"]


@dataclass(frozen=True, eq=False)
class Rule:
    """What holds for the models in whose lower-cased id the pattern `models` is found.

    Every rule that matches applies. Later ones win, but `refuses` and `dialect` add up.
    """

    models: str = ""
    wire: str | None = None  # the rule holds on this wire only
    max_output_tokens: int | None = None
    reasoning_levels: Sequence[ReasoningLevel] | None = None  # empty if reasoning cannot be controlled
    min_budget: int | None = None  # above 0 where reasoning is asked for in tokens
    min_window: int | None = None  # a request that fits in this needs no look-up of the real window
    sampling: Sampling | None = None
    refuses: Sequence[Refusable] = ()
    dialect: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Route:
    """Another wire that a provider serves. Each setting takes the place of the provider's."""

    wire: str
    path: str | None = None  # None is the provider's own
    key_header: str | None = None
    dialect: Mapping[str, Any] = field(default_factory=dict)
    models: str | None = None  # a pattern for the ids that take this route unasked


@dataclass(frozen=True, kw_only=True)
class Provider:
    name: str
    wire: str
    base_url: str | None = field(default=None, repr=False)  # may hold {VARIABLE} or {THIS|OR_THAT}
    base_url_env: tuple[str, ...] = ()
    path: str = ""  # the end of the base URL, which a variable or a Model may leave out
    host_aliases: Mapping[str, str] = field(default_factory=dict, repr=False)
    key_env: tuple[str, ...] = ()
    key_required: bool = True
    key_header: str | None = None  # where it is not the wire's usual one
    sign_in: Literal["aws", "azure", "google"] | None = None  # whose credentials stand in for a missing key
    price_id: str | None = None  # its name in genai-prices, which knows prices and windows
    dialect: Mapping[str, Any] = field(default_factory=dict)
    routes: tuple[Route, ...] = field(default=(), repr=False)
    rules: tuple[Rule, ...] = field(default=(), repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    provider_options: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        # key_env="NAME" would otherwise be read as four variables of one letter.
        for name in ("base_url_env", "key_env", "routes", "rules"):
            given = getattr(self, name)
            object.__setattr__(self, name, (given,) if isinstance(given, str) else tuple(given))


@dataclass(frozen=True, kw_only=True)
class Credential:
    """A key, and the settings that go with it. A callable key is asked before each request."""

    api_key: ApiKey | None = field(default=None, repr=False)
    base_url: str | None = field(default=None, repr=False)
    variables: Mapping[str, str] = field(default_factory=dict)  # fill the provider's URL: a region, a project
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    provider_options: Mapping[str, Any] = field(default_factory=dict, repr=False)


@dataclass(frozen=True, kw_only=True)
class Model:
    """A model. Whatever is left out comes from the provider of that name, and from the rules for its id."""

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
    rates: Rates | None = None
    dialect: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    provider_options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    transport: Transport | None = field(default=None, repr=False)  # answers in place of the network

    @property
    def name(self) -> str:
        return f"{self.provider}/{self.id}"
