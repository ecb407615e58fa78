"""Authorizes a request with the AWS, Google or Azure credentials that each cloud's own library finds."""

import asyncio
import math
import os
import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import UTC
from functools import lru_cache, partial
from typing import Any

from rxllm.catalog.model import Provider
from rxllm.protocol.errors import ErrorInfo, StreamError, missing_extra
from rxllm.protocol.transport import Post
from rxllm.transport import tokens
from rxllm.transport.secrets import Secrets, is_secret
from rxllm.transport.sigv4 import signed
from rxllm.transport.tokens import Token, TokenCache

Authorized = tuple[Post, list[str]]  # the request, and the secrets that must not show in an error

# The libraries quote what a token endpoint answered, or a line of a file that they could not read.
_QUOTED_SECRET = re.compile(r"""(?:token|secret|assertion|key)["']?\s*[:=]\s*["']?([\w.~+/=-]{8,})""", re.I)


async def signed_in(post: Post, provider: Provider) -> Authorized:
    """Uses the credentials that `provider.sign_in` names. Raises `StreamError` if there are none."""
    extra, authorize = _CLOUDS[provider.sign_in]
    try:
        async with asyncio.timeout(tokens.SIGN_IN_SECONDS):
            return await authorize(post)
    except TimeoutError:
        message = f"Signing in to {provider.name} took more than {tokens.SIGN_IN_SECONDS:g} s."
        raise StreamError(ErrorInfo("timeout", message, retryable=True)) from None
    except Exception as error:  # credential providers raise the errors of many libraries
        reason = missing_extra("Signing in", extra) if isinstance(error, ImportError) else error
        ways = " or ".join([*(f"set {name}" for name in provider.key_env), "give the Model an api_key"])
        message = f"Cannot sign in to {provider.name}. {_scrubbed(str(reason), post)} (To use a key, {ways}.)"
        raise StreamError(ErrorInfo("auth", message)) from None


def _scrubbed(text: str, post: Post) -> str:
    # Variables named *_CREDENTIALS hold a path or a choice, which the reader of the error needs to see.
    variables = (name for name in os.environ if is_secret(name) and not name.endswith("_CREDENTIALS"))
    return Secrets(
        [*map(os.environ.__getitem__, variables), *_QUOTED_SECRET.findall(text)], post, None
    ).scrub(text)


async def _with_token(fetch: Callable[[], Token], prefixes: tuple[str, ...], post: Post) -> Authorized:
    settings = tuple((name, os.environ[name]) for name in os.environ if name.startswith(prefixes))
    token = await _cache_for(fetch, settings).get()
    headers = {**token.headers, **post.headers, "authorization": f"Bearer {token.value}"}
    return replace(post, headers=headers), [token.value]


@lru_cache(maxsize=4)
def _cache_for(fetch: Callable[[], Token], _settings: object) -> TokenCache:
    """Other settings may name another identity, so they get a token of their own."""
    return TokenCache(fetch)


# Both look for the credentials anew each time, so a new login or a rotated key file takes effect.


def _google_token() -> Token:
    import google.auth
    from google.auth.transport.requests import Request

    request = Request()
    with request.session:
        credentials: Any = google.auth.default(["https://www.googleapis.com/auth/cloud-platform"], request)[0]
        credentials.refresh(request)
    expires = credentials.expiry.replace(tzinfo=UTC).timestamp() if credentials.expiry else math.inf
    project = credentials.quota_project_id
    return Token(credentials.token, expires, {"x-goog-user-project": project} if project else {})


def _azure_token() -> Token:
    from azure.identity import DefaultAzureCredential

    with DefaultAzureCredential() as credential:
        token = credential.get_token("https://ai.azure.com/.default")
    return Token(token.token, token.expires_on)


# For each value of `Provider.sign_in`: the extra that installs its library, and how it authorizes a request.
_CLOUDS: dict[str | None, tuple[str, Callable[[Post], Awaitable[Authorized]]]] = {
    "aws": ("bedrock", signed),
    "azure": ("azure", partial(_with_token, _azure_token, ("AZURE_", "IDENTITY_"))),
    "google": ("vertex", partial(_with_token, _google_token, ("GOOGLE_", "CLOUDSDK_"))),
}
