"""Base URLs, as vendors' own tools and their variables spell them."""

import os
import re
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

from rxllm.catalog.aws_files import profile_region
from rxllm.catalog.model import Provider, Route

_VARIABLE = re.compile(r"\{([\w|]+)\}")
_ONE_NAME = re.compile(r"[\w.:-]+", re.ASCII)
_VERSION = re.compile(r"/v\d+[a-z0-9]*$")


class UrlError(Exception):
    """The provider's own URL is not known. The message says which variable to set."""


def from_environment(names: Iterable[str], given: Mapping[str, str] = os.environ) -> str | None:
    for name in names:
        if value := given.get(name, "").strip():
            return value
    return None


def own_url(provider: Provider, variables: Mapping[str, str]) -> str:
    """The URL in the provider's own variable, or else the built-in one with its blanks filled."""
    if url := from_environment(provider.base_url_env):
        return _unaliased(url if "://" in url else _with_scheme(url, provider), provider)
    if not provider.base_url:
        raise UrlError(" or ".join(f"set {name}" for name in provider.base_url_env))

    def fill(blank: re.Match[str]) -> str:
        names = blank[1].split("|")
        value = from_environment(names, variables) or from_environment(names)
        if not value and "AWS_REGION" in names:
            value = profile_region()
        if not value:
            raise UrlError(f"set {' or '.join(names)}")
        if not _ONE_NAME.fullmatch(value):  # anything more could lead the key to another host
            raise UrlError(f"set {' or '.join(names)} to a plain name, not a URL")
        return value

    return _unaliased(_VARIABLE.sub(fill, provider.base_url), provider)


def _with_scheme(url: str, provider: Provider) -> str:
    """OLLAMA_HOST may be "box", "box:1234" or ":1234". What is missing is as in the built-in URL."""
    usual = urlsplit(provider.base_url or "https://")
    address, slash, path = url.partition("/")
    if address.startswith(":"):
        address = f"{usual.hostname}{address}"
    if usual.port and not re.search(r":\d+$", address):
        address = f"{address}:{usual.port}"
    return f"{usual.scheme}://{address}{slash}{path}"


def _unaliased(url: str, provider: Provider) -> str:
    for alias, host in provider.host_aliases.items():
        url = url.replace(f"://{alias}", f"://{host}", 1)
    return url


def completed(provider: Provider, route: Route, url: str | None) -> str:
    """`url`, ending in the path of this route. One that ends in some other version is taken to be whole."""
    if not url:
        return ""
    # Every Anthropic SDK adds the /v1 itself, so that is how such URLs are passed around.
    path = route.path or provider.path or ("/v1" if route.wire == "anthropic" else "")
    start, mark, query = url.strip().partition("?")
    start = start.rstrip("/")
    if not path:  # Ollama's URL is mostly quoted with the /v1 of its other wires
        for other in provider.routes:
            start = start.removesuffix(other.path or "")
    elif own := [known for known in (provider.path, path) if known and start.endswith(known)]:
        start = start.removesuffix(max(own, key=len)) + path
    elif not _VERSION.search(start):
        start += path
    return start + mark + query


def joined(base_url: str, path: str) -> str:
    """Keeps the query of either, such as Azure's api-version and Gemini's alt=sse."""
    start, _, query = base_url.partition("?")
    return f"{start}{path}{'&' if '?' in path else '?'}{query}" if query else start + path
