"""Resolves "provider/id" or a `Model` to everything that a request needs.

Settings merge field by field: the model's own, then the credential's, then the provider's. A key from the
environment goes only to the provider's own base URL, and a credential's key only to the credential's.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from rxllm.catalog.model import ApiKey, Credential, Model, Provider, Route, Rule
from rxllm.catalog.providers import PROVIDERS
from rxllm.catalog.rules import rules_for
from rxllm.catalog.urls import UrlError, completed, from_environment, own_url
from rxllm.protocol.errors import ErrorInfo, MisuseError, unknown_name
from rxllm.protocol.events import StepStart

Record = TypeVar("Record", Model, Provider)

_NO_CREDENTIAL = Credential()


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    """A model with its settings merged. `problem` is why no request can be made, if there is a reason."""

    model: Model
    provider: Provider
    rules: Rule
    wire: str
    base_url: str = field(repr=False)
    api_key: ApiKey | None = field(repr=False)
    at_home: bool  # the base URL is the provider's own, so credentials from the environment may go to it
    problem: ErrorInfo | None

    @property
    def input_limit(self) -> int | None:
        """The most tokens that a prompt may hold, if the user or the rules say. Else the price list does."""
        return self.model.context_window or self.rules.max_input_tokens

    @property
    def takes_prefill(self) -> bool:
        """Whether the model is known to continue an assistant's message that ends the conversation.

        That holds with no `reasoning` and no `output`. With either, it is asked in words to go on.
        """
        return bool(self.model.prefill)

    def step_start(self) -> StepStart:
        """What operators are told of the model, from which they find its window and prices."""
        model = self.model
        return StepStart(
            model.name,
            provider=model.provider,
            context_window=self.input_limit,
            rates=model.rates,
            price_id=self.provider.price_id,
        )


class Models:
    """The built-in providers, and your own providers, models and credentials.

    Args:
        *entries: Providers and models. One with a built-in's name takes its place.
        credentials: A credential for each provider, by the provider's name.

    Example:
        ```python
        from rxllm import Models, sinks, sources

        models = Models(sources.fake("Noon.", id="tides"))
        await sources.chat("fake/tides", "When is high tide?", models=models).pipe(sinks.result())
        ```
    """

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
        """Adds providers and models.

        Args:
            *entries: Each takes the place of any that has its name.
        """
        for entry in entries:
            if isinstance(entry, Provider):
                self.providers[entry.name] = entry
            else:
                self.models[entry.name] = entry

    def get(self, model: str | Model) -> Model:
        """The model, with the `context_window` and `rates` that a request would go by now.

        Either is `None` if it is unknown. The first call loads the price list, which blocks for about 0.2 s.
        The result can be passed on: prices still follow the date and the service tier of each request.

        Args:
            model: "provider/id" or a `Model`. An id that we do not know is fine; a provider is not.

        Example:
            ```python
            from rxllm import default_models

            haiku = default_models.get("anthropic/claude-haiku-4-5")
            print(haiku.context_window, haiku.rates)
            ```
        """
        from rxllm.catalog.pricing import context_window_of, rates_of  # pricing imports this module

        model = self.find(model)
        start = self.resolve(model).step_start()
        window = None if model.context_window else context_window_of(start)
        rates = None if model.rates else rates_of(start)
        return _copy(
            model,
            context_window=model.context_window or window,
            rates=model.rates or rates,
            listed=(window, rates),
        )

    def find(self, model: str | Model) -> Model:
        """The model with only its own settings. Unlike `get`, this does not load the price list.

        Args:
            model: "provider/id" or a `Model`.
        """
        if isinstance(model, str) and all(names := model.partition("/")):
            model = self.models.get(model) or Model(provider=names[0], id=names[2])
        if not isinstance(model, Model):
            raise MisuseError(f'Name a model as "provider/id", such as "openai/gpt-5", not {model!r}.')
        if model.provider in self.providers or model.wire:
            return unlisted(model)
        if model.base_url:
            raise MisuseError(f'Say which API {model.name} speaks, as in Model(wire="openai-chat", ...).')
        raise unknown_name("provider", model.provider, self.providers)

    def resolve(self, model: str | Model) -> Endpoint:
        """Returns the model with all its settings, its URL and its key. It reads the environment now.

        Args:
            model: "provider/id" or a `Model`.
        """
        model = self.find(model)
        provider = self.providers.get(model.provider) or Provider(
            name=model.provider, wire=model.wire or "", key_required=False
        )
        credential = self.credentials.get(provider.name, _NO_CREDENTIAL)
        route = _route(provider, model)
        with_path = partial(completed, provider, route)
        home = advice = ""
        if not model.base_url or model.api_key is None:  # finding it may take a look at AWS's files
            try:
                home = with_path(own_url(provider, credential.variables))
            except UrlError as error:
                advice = str(error)
        credentials_url = with_path(credential.base_url) or home
        base_url = with_path(model.base_url) or credentials_url
        at_home = bool(base_url) and (base_url == home or base_url == with_path(provider.base_url))
        api_key = model.api_key
        if api_key is None and base_url == credentials_url:
            api_key = credential.api_key
        if api_key is None and at_home:
            api_key = from_environment(provider.key_env)
        if route.wire != provider.wire:
            provider = _copy(provider, wire=route.wire, key_header=route.key_header, dialect=route.dialect)
        rules = rules_for(model.id, route.wire, tuple(provider.rules))
        return Endpoint(
            model=_with_defaults(model, credential, provider, rules),
            provider=provider,
            rules=rules,
            wire=route.wire,
            base_url=base_url,
            api_key=api_key,
            at_home=at_home,
            problem=_key_problem(provider, api_key, at_home) if base_url else _url_problem(provider, advice),
        )


def unlisted(model: Model) -> Model:
    """The model without what `Models.get` filled in, which would otherwise count as the user's own."""
    if model.listed is None:
        return model
    window, rates = model.listed
    return _copy(
        model,
        context_window=None if model.context_window == window else model.context_window,
        rates=None if model.rates == rates else model.rates,
        listed=None,
    )


def _route(provider: Provider, model: Model) -> Route:
    for route in provider.routes:
        is_asked_for = model.wire == route.wire and route.wire != provider.wire
        id_matches = route.models and re.search(route.models, model.id.lower())
        if is_asked_for or (id_matches and model.wire in (None, route.wire)):
            return route
    return Route(model.wire or provider.wire)


def _with_defaults(model: Model, credential: Credential, provider: Provider, rules: Rule) -> Model:
    return _copy(
        model,
        max_output_tokens=model.max_output_tokens or rules.max_output_tokens,
        reasoning_levels=rules.reasoning_levels if model.reasoning_levels is None else model.reasoning_levels,
        sampling=model.sampling or rules.sampling,
        prefill=rules.prefill if model.prefill is None else model.prefill,
        refuses=rules.refuses if model.refuses is None else model.refuses,
        dialect={**provider.dialect, **rules.dialect, **model.dialect},
        headers=lower_case(provider.headers, credential.headers, model.headers),
        provider_options=merged(
            provider.provider_options, credential.provider_options, model.provider_options
        ),
    )


def _copy(record: Record, **changes: Any) -> Record:
    """As `dataclasses.replace`, which is so slow that it would be a twentieth of a short reply's cost."""
    copy = object.__new__(type(record))
    vars(copy).update(vars(record), **changes)
    return copy


def _url_problem(provider: Provider, advice: str) -> ErrorInfo:
    ways = ", or ".join(filter(None, [advice, "give the Model a base_url"]))
    return ErrorInfo("invalid-request", f"{provider.name} has no base URL: {ways}.")


def _key_problem(provider: Provider, api_key: ApiKey | None, at_home: bool) -> ErrorInfo | None:
    if api_key is not None or not provider.key_required:
        return None
    variables = " or ".join(provider.key_env)
    if at_home and variables:
        return ErrorInfo(
            "auth", f"No key for {provider.name}: set {variables}, or give the Model an api_key."
        )
    stays = f" {variables} is sent only to {provider.name}'s own URL." if variables else ""
    return ErrorInfo("auth", f'This base_url needs its own api_key ("" for none).{stays}')


def lower_case(*headers: Mapping[str, str]) -> dict[str, str]:
    """The headers as one mapping with lower-case names. Later ones win."""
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
