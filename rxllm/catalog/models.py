"""Resolves "provider/id" or a `Model` to everything that a request needs.

Settings merge field by field: the model's own, then the credential's, then the provider's. A key from the
environment goes only to the provider's own base URL, and a credential's key only to the credential's.
"""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from rxllm.catalog.model import ApiKey, Credential, Model, Provider
from rxllm.catalog.providers import PROVIDERS
from rxllm.protocol.errors import ErrorInfo, MisuseError, unknown_name

_NO_CREDENTIAL = Credential()


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    """A model with its settings merged. `problem` is why no request can be made, if there is a reason."""

    model: Model
    provider: Provider
    wire: str
    base_url: str
    api_key: ApiKey | None = field(repr=False)
    at_home: bool  # the base URL is the provider's own, so credentials from the environment may go to it
    problem: ErrorInfo | None


class Models:
    """The built-in providers, and your own providers, models and credentials."""

    def __init__(
        self,
        *entries: Provider | Model,
        credentials: Mapping[str, Credential] | None = None,
    ) -> None:
        self.providers = {provider.name: provider for provider in PROVIDERS}
        self.models: dict[str, Model] = {}
        self.credentials = dict(credentials or {})
        self.add(*entries)

    def add(self, *entries: Provider | Model) -> None:
        for entry in entries:
            if isinstance(entry, Provider):
                self.providers[entry.name] = entry
            else:
                self.models[entry.name] = entry

    def get(self, model: str | Model) -> Model:
        """The model of this name. An id that we do not know is fine; a provider is not."""
        if isinstance(model, str):
            provider, _, id = model.partition("/")
            if not id:
                raise MisuseError(f'Name a model as "provider/id", such as "openai/gpt-5", not {model!r}.')
            model = self.models.get(model) or Model(provider=provider, id=id)
        if model.provider not in self.providers and not model.wire:
            raise unknown_name("provider", model.provider, self.providers)
        return model

    def resolve(self, model: str | Model) -> Endpoint:
        """Reads the environment as it is now."""
        model = self.get(model)
        provider = self.providers.get(model.provider)
        provider = provider or Provider(name=model.provider, wire=model.wire or "", key_required=False)
        credential = self.credentials.get(provider.name, _NO_CREDENTIAL)
        own_url = _from_environment(provider.base_url_env) or provider.base_url
        base_url = model.base_url or credential.base_url or own_url or ""
        at_home = any(_same(base_url, url) for url in (own_url, provider.base_url))
        api_key = model.api_key
        if api_key is None and _same(base_url, credential.base_url or own_url):
            api_key = credential.api_key
        if api_key is None and at_home:
            api_key = _from_environment(provider.key_env)
        wire = model.wire or provider.wire
        return Endpoint(
            model=replace(
                model,
                dialect={**(provider.dialect if wire == provider.wire else {}), **model.dialect},
                headers=lower_case(provider.headers, credential.headers, model.headers),
                provider_options=merged(
                    provider.provider_options, credential.provider_options, model.provider_options
                ),
            ),
            provider=provider,
            wire=wire,
            base_url=base_url.rstrip("/"),
            api_key=api_key,
            at_home=at_home,
            problem=_problem(provider, base_url, api_key, at_home),
        )


def _problem(provider: Provider, base_url: str, api_key: ApiKey | None, at_home: bool) -> ErrorInfo | None:
    if not base_url:
        ways = " or ".join([*(f"set {name}" for name in provider.base_url_env), "give the Model a base_url"])
        return ErrorInfo("invalid-request", f"{provider.name} has no base URL: {ways}.")
    if api_key is not None or not provider.key_required:
        return None
    variables = " or ".join(provider.key_env)
    if at_home and variables:
        return ErrorInfo(
            "auth", f"No key for {provider.name}: set {variables}, or give the Model an api_key."
        )
    stays = f" {variables} is sent only to {provider.name}'s own URL." if variables else ""
    return ErrorInfo("auth", f'This base_url needs its own api_key ("" for none).{stays}')


def _from_environment(names: Iterable[str]) -> str | None:
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), None)


def _same(url: str, other: str | None) -> bool:
    return other is not None and url.rstrip("/") == other.rstrip("/")


def lower_case(*headers: Mapping[str, str]) -> dict[str, str]:
    return {name.lower(): value for each in headers for name, value in each.items()}


def merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win. Objects merge key by key."""
    result: dict[str, Any] = {}
    for layer in layers:
        for name, value in layer.items():
            both = isinstance(value, Mapping) and isinstance(result.get(name), Mapping)
            result[name] = merged(result[name], value) if both else value
    return result


default_models = Models()
