"""Adds the credential, as the last step before the network, so that no recording or cache key sees it."""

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
    signs_in = endpoint.provider.sign_in is not None and endpoint.api_key is None and not given
    if endpoint.problem and not (endpoint.problem.kind == "auth" and (given or signs_in)):
        raise StreamError(endpoint.problem)
    if signs_in:
        return await _with_cloud_credentials(post, endpoint)
    key = "" if header in given else await _key(endpoint)
    if not key:
        return post, secrets
    value = f"Bearer {key}" if header == "authorization" else key
    return Post(post.url, {**post.headers, header: value}, post.body, post.wire, post.method), [key, *secrets]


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


async def _with_cloud_credentials(post: Post, endpoint: Endpoint) -> tuple[Post, list[str]]:
    provider = endpoint.provider
    if not endpoint.at_home:
        withheld = " and ".join([*provider.key_env, "your cloud credentials"])
        raise _refusal(
            f'This base_url needs its own api_key ("" for none). '
            f"Only {provider.name}'s own URL gets {withheld}."
        )
    from rxllm.transport.sign_in import signed_in

    return await signed_in(post, provider)


def _refusal(message: str) -> StreamError:
    return StreamError(ErrorInfo("auth", message))
