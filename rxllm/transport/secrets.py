"""Finds the secrets of a request, and removes them from what a server says: servers echo a rejected key."""

import os
import re
from base64 import b64encode
from collections.abc import Iterable
from typing import Any
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from msgspec.structs import replace

from rxllm.protocol.errors import ErrorInfo
from rxllm.protocol.transport import Post

PROXY_VARIABLES = tuple(
    spell(f"{scheme}_proxy") for scheme in ("http", "https", "all") for spell in (str.lower, str.upper)
)

_MASK = "[key]"
_SHORTEST = 8  # anything shorter is a placeholder such as "ollama", and also an ordinary word
_SECRET_NAME = re.compile(
    r"(^|[-_])(auth|authorization|key|apikey|token|secret|password|cookie|sig|signature|credentials?)$", re.I
)


def is_secret(name: str) -> bool:
    """Whether a header or query parameter of this name holds a credential."""
    return bool(_SECRET_NAME.search(name))


def basic_login(url: SplitResult) -> str | None:
    """The user and password of a URL, as HTTP's Basic scheme sends them."""
    if not (url.username or url.password):
        return None
    return b64encode(unquote(f"{url.username}:{url.password or ''}").encode()).decode()


def named_values(post: Post, client: Any) -> list[tuple[str, str]]:
    """The headers and query parameters that go out, with those that a user's own client adds."""
    added = [*client.headers.items(), *client.params.multi_items()] if client is not None else []
    return [*added, *post.headers.items(), *parse_qsl(post.url.partition("?")[2])]


class Secrets:
    def __init__(self, keys: Iterable[str], post: Post, client: Any) -> None:
        found = {*keys, *(value for name, value in named_values(post, client) if is_secret(name))}
        found |= _credentials_in(post.url)
        for proxy in filter(None, map(os.environ.get, PROXY_VARIABLES)):
            found |= _credentials_in(proxy if "://" in proxy else f"//{proxy}")
        # An echo may drop "Bearer " or escape the punctuation, but it leaves the runs between them alone.
        found |= {run for secret in found for run in re.findall(r"[\w-]+", secret)}
        self._texts = sorted((each for each in found if len(each) >= _SHORTEST), key=len, reverse=True)
        self._bytes = [each.encode(errors="replace") for each in self._texts]
        self._held = b""

    def occur_in(self, body: bytes) -> bool:
        return any(secret in body for secret in self._bytes)

    def scrub(self, text: str) -> str:
        for secret in self._texts:
            text = text.replace(secret, _MASK)
        return text

    def scrub_error(self, error: ErrorInfo) -> ErrorInfo:
        return replace(
            error,
            message=self.scrub(error.message),
            code=error.code and self.scrub(error.code),
            request_id=error.request_id and self.scrub(error.request_id),
        )

    def feed(self, chunk: bytes) -> bytes:
        """Scrubs a body as it arrives. An end that may begin a secret waits for more, or for `flush`."""
        data = self._held + chunk
        for secret in self._bytes:
            data = data.replace(secret, _MASK.encode())
        safe = min((_start_of_cut(secret, data) for secret in self._bytes), default=len(data))
        self._held = data[safe:]
        return data[:safe]

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return held if len(held) < _SHORTEST else _MASK.encode()


def _credentials_in(url: str) -> set[str]:
    try:
        parts = urlsplit(url)
    except ValueError:  # there is no telling which part of it is secret
        return {url}
    secret = parts.password or parts.username or ""
    return {secret, unquote(secret), basic_login(parts) or ""}


def _start_of_cut(secret: bytes, data: bytes) -> int:
    """Where the end of `data` turns into the beginning of `secret`, or else its length."""
    at = max(len(data) - len(secret), 0)
    while (at := data.find(secret[0], at)) >= 0:
        if secret.startswith(data[at:]):
            return at
        at += 1
    return len(data)
