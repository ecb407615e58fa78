"""The settings of a provider, a credential and a model. No key shows in a repr."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from rxllm.protocol.transport import Transport
from rxllm.protocol.usage import Rates

ApiKey = str | Callable[[], str | Awaitable[str]]


@dataclass(frozen=True, kw_only=True)
class Provider:
    name: str
    wire: str
    base_url: str | None = None
    base_url_env: tuple[str, ...] = ()
    key_env: tuple[str, ...] = ()
    key_required: bool = True
    key_header: str | None = None  # where it is not the wire's usual one
    price_id: str | None = None  # its name in genai-prices, where that differs
    dialect: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    provider_options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Credential:
    """A key, and the settings that go with it. A callable key is asked before each request."""

    api_key: ApiKey | None = field(default=None, repr=False)
    base_url: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    provider_options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Model:
    """A model. Whatever is left out comes from the provider of that name."""

    id: str
    provider: str = "custom"
    wire: str | None = None
    base_url: str | None = None
    api_key: ApiKey | None = field(default=None, repr=False)
    context_window: int | None = None
    max_output_tokens: int | None = None
    rates: Rates | None = None
    dialect: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    provider_options: Mapping[str, Any] = field(default_factory=dict)
    transport: Transport | None = field(default=None, repr=False)  # answers in place of the network

    @property
    def name(self) -> str:
        return f"{self.provider}/{self.id}"
