"""Adds the credential, as the last step before the network, so that no recording or cache key sees it."""

from dataclasses import replace
from inspect import isawaitable

from rxllm.catalog.models import Endpoint
from rxllm.protocol.errors import ErrorInfo, StreamError
from rxllm.protocol.transport import Post
from rxllm.wires import get_wire


async def authorized(post: Post, endpoint: Endpoint) -> tuple[Post, list[str]]:
    """The request with its credential, and the secrets that must not show in an error."""
    if endpoint.problem:
        raise StreamError(endpoint.problem)
    key = await _key(endpoint)
    if not key:
        return post, []
    header = endpoint.provider.key_header if endpoint.wire == endpoint.provider.wire else None
    header = header or get_wire(endpoint.wire).key_header
    value = f"Bearer {key}" if header == "authorization" else key
    return replace(post, headers={header: value, **post.headers}), [key]


async def _key(endpoint: Endpoint) -> str:
    given = endpoint.api_key
    fetched = given() if callable(given) else given
    key = ((await fetched if isawaitable(fetched) else fetched) or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise StreamError(
            ErrorInfo("auth", f"The key for {endpoint.provider.name} has a character that no key has.")
        )
    return key
