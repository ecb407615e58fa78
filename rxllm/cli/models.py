"""List the providers and which keys are set, or the models that match a filter, with windows and prices."""

from argparse import ArgumentParser, Namespace

from rxllm.catalog import prices
from rxllm.catalog.model import Model, Provider
from rxllm.catalog.models import default_models
from rxllm.catalog.urls import from_environment
from rxllm.protocol.errors import unknown_name
from rxllm.protocol.usage import Dollars, dollars

Row = tuple[str, ...]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("filter", nargs="?", default="", help='any part of "provider/id", such as "sonnet"')


def run(options: Namespace) -> int:
    wanted = options.filter.lower()
    providers, models = [], []
    for name, provider in default_models.providers.items():
        found = [id for id in prices.model_ids(name) if wanted in f"{name}/{id}".lower()] if wanted else []
        if found or wanted in f"{name}/":
            providers.append(_provider_row(provider))
            models += [_model_row(name, id) for id in found]
    if not providers:
        raise unknown_name("provider or model", options.filter, default_models.providers)
    _print_table(("PROVIDER", "WIRE", "KEY", "NOTE"), providers)
    if models:
        print()
        _print_table(("MODEL", "WINDOW", "$/M IN", "$/M OUT"), models)
    elif not wanted:
        print("\nFor models, windows and prices: rxllm models FILTER")
    return 0


def _provider_row(provider: Provider) -> Row:
    if in_use := next((name for name in provider.key_env if from_environment([name])), None):
        key = f"{in_use} is set"
    elif provider.key_env:
        key = f"{provider.key_env[0]} is {'not set' if provider.key_required else 'optional'}"
    else:
        key = "-"
    endpoint = default_models.resolve(Model(provider=provider.name, id="any"))
    no_url = endpoint.problem.message if endpoint.problem and not endpoint.base_url else ""
    return provider.name, provider.wire, key, no_url.removeprefix(f"{provider.name} has ")


def _model_row(provider: str, id: str) -> Row:
    model = default_models.get(f"{provider}/{id}")
    window, rates = model.context_window, model.rates
    costs = (_dollars(rates.input), _dollars(rates.output)) if rates else ("?", "?")
    return model.name, f"{window:,}" if window else "?", *costs


def _dollars(rate: Dollars) -> str:
    amount = dollars(rate)
    return f"{amount:.2f}" if amount == round(amount, 2) else f"{round(amount, 4).normalize():f}"


def _print_table(heading: Row, rows: list[Row]) -> None:
    widths = [max(map(len, column)) for column in zip(heading, *rows, strict=True)]
    for row in (heading, *rows):
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
