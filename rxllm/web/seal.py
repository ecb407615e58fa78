"""Encrypts and signs what the server leaves with a browser, so that it can be neither read nor changed."""

import os
from base64 import urlsafe_b64encode
from functools import cache
from typing import TYPE_CHECKING, TypeVar

import msgspec

from rxllm.protocol.errors import MisuseError, missing_extra
from rxllm.protocol.json import dumps
from rxllm.protocol.loose_input import from_base64

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

T = TypeVar("T")

SECRET_VARIABLE = "RXLLM_SECRET"
_SHORTEST_SECRET = 16


class Seal:
    """A key: from `secret`, or else from the environment, or else one that only this process has."""

    def __init__(self, secret: str | bytes | None) -> None:
        from hashlib import sha512

        if secret is None:
            secret = os.environ.get(SECRET_VARIABLE) or None
        if secret is not None and not (isinstance(secret, str | bytes) and len(secret) >= _SHORTEST_SECRET):
            raise MisuseError(
                f"The secret must have at least {_SHORTEST_SECRET} characters. "
                "Make one with: python -c 'import secrets; print(secrets.token_hex())'"
            )
        self.is_shared = secret is not None
        given = secret.encode(errors="surrogatepass") if isinstance(secret, str) else secret
        self._key = sha512(b"rxllm.web 1:" + (given or _random_secret(os.getpid()))).digest()

    def close(self, value: object, *context: str | None) -> str:
        """Encrypts a value into a token, which `open` accepts only with the same context."""
        return urlsafe_b64encode(self._cipher().encrypt(dumps(value), [dumps(context)])).decode().rstrip("=")

    def open(self, token: str, type: type[T], *context: str | None) -> T | None:
        """Returns the value in a token, or `None` if this key did not make that token in this context."""
        cipher = self._cipher()
        from cryptography.exceptions import InvalidTag

        try:
            return msgspec.json.decode(cipher.decrypt(from_base64(token), [dumps(context)]), type=type)
        except (InvalidTag, ValueError):
            return None

    def _cipher(self) -> "AESSIV":
        try:
            from cryptography.hazmat.primitives.ciphers.aead import AESSIV
        except ImportError:
            raise missing_extra("Serving a browser's turn", "web") from None
        return AESSIV(self._key)


@cache
def _random_secret(process_id: int) -> bytes:
    """A forked worker gets a new one, because it does not learn which approvals the others have used."""
    return os.urandom(32)
