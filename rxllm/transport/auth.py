"""Adds the credential, as the last step before the network, so that no recording or cache key sees it."""

from dataclasses import replace
from inspect import isawaitable

from rxllm.catalog.models import Endpoint
from rxllm.protocol.errors import ErrorInfo, StreamError
from rxllm.protocol.transport import Post
from rxllm.wires import get_wire

_KEY_HEADERS = ("authorization", "api-key", "x-api-key", "x-goog-api-key")


async def authorized(post: Post, endpoint: Endpoint) -> tuple[Post, list[str]]:
    """The request with its credential, and the secrets that must not show in an error.

    A credential in the user's own headers stands in for a missing key, and wins over one in the same header.
    """
    header = endpoint.provider.key_header if endpoint.wire == endpoint.provider.wire else None
    header = header or get_wire(endpoint.wire).key_header
    given = {name: value for name in (header, *_KEY_HEADERS) if (value := post.headers.get(name, "").strip())}
    secrets = [value.split()[-1] for value in given.values()]
    if endpoint.problem and not (given and endpoint.problem.kind == "auth"):
        raise StreamError(endpoint.problem)
    on_aws = "bedrock" in (endpoint.wire, endpoint.provider.name)  # its OpenAI-style route is signed too
    if on_aws and endpoint.api_key is None and not given:
        return await _with_aws_credentials(post, endpoint)
    key = "" if header in given else await _key(endpoint)
    if not key:
        return post, secrets
    value = f"Bearer {key}" if header == "authorization" else key
    return replace(post, headers={**post.headers, header: value}), [key, *secrets]


async def _key(endpoint: Endpoint) -> str:
    given, provider = endpoint.api_key, endpoint.provider.name
    try:
        fetched = given() if callable(given) else given or ""
        key: object = await fetched if isawaitable(fetched) else fetched
    except StreamError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".removesuffix(": ")
        raise _refusal(f"Getting the key for {provider} failed with {cause}") from error
    if not isinstance(key, str):
        raise _refusal(f"The key for {provider} must be a string, not {type(key).__name__}.")
    key = key.strip()
    if not (key.isascii() and key.isprintable()):
        raise _refusal(f"The key for {provider} has a character that no key has.")
    return key


async def _with_aws_credentials(post: Post, endpoint: Endpoint) -> tuple[Post, list[str]]:
    provider = endpoint.provider
    if endpoint.at_home:
        from rxllm.transport.sigv4 import signed

        return await signed(post, provider)
    if provider.key_env:
        raise _refusal(
            f'This base_url needs its own api_key ("" for none). {" and ".join(provider.key_env)} and your '
            f"AWS credentials are used only for {provider.name}'s own URL."
        )
    return post, []


def _refusal(message: str) -> StreamError:
    return StreamError(ErrorInfo("auth", message))
