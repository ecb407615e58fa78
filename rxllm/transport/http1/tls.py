"""TLS as bytes in and bytes out. The `ssl` module does the cryptography and checks the certificate.

asyncio's own TLS layer keeps a 256 kB buffer for each connection, raises an exception inside every read,
and drops what it has buffered if the connection breaks while reading is paused.
"""

import ssl
from collections.abc import Callable
from functools import lru_cache

from rxllm.protocol.errors import ErrorInfo, StreamError
from rxllm.transport.http1.route import HAS_SYSTEM_SETTINGS

_RECORD_BYTES = 16 * 1024


@lru_cache(maxsize=8)
def context_trusting(file: str | None, folder: str | None) -> ssl.SSLContext:
    """Trusts these certificates, or else the system's store. It blocks."""
    context: ssl.SSLContext
    if file or folder:
        try:
            context = ssl.create_default_context(cafile=file, capath=None if file else folder)
        except OSError as error:
            message = f"Cannot read the certificates in {file or folder}: {type(error).__name__}: {error}"
            raise StreamError(ErrorInfo("network", message)) from None
    elif HAS_SYSTEM_SETTINGS:  # elsewhere truststore would read the whole store again for each connection
        import truststore

        context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    else:
        context = ssl.create_default_context()
        if not context.cert_store_stats()["x509_ca"]:  # a minimal container has no store
            import certifi

            context.load_verify_locations(certifi.where())
    context.set_alpn_protocols(["http/1.1"])
    return context


class Tls:
    """One side of one TLS session.

    Args:
        context: What to trust.
        host: The name that the certificate must have.
        send: Takes the bytes for the peer.
        on_change: Called when `is_established` or `has_ended` has been set.
    """

    __slots__ = ("__dict__", "_incoming", "_session", "is_established")

    def __init__(
        self, context: ssl.SSLContext, host: str, send: Callable[[bytes], None], on_change: Callable[[], None]
    ) -> None:
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._session = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host.rstrip("."))
        self._send, self._on_change = send, on_change
        self.is_established = False
        self.has_ended = False
        self.error: ssl.SSLError | None = None

    def decrypt(self, data: bytes | memoryview) -> bytes:
        """Also carries the handshake forward. A failure sets `error`, so that what came before it is kept."""
        incoming, plain = self._incoming, b""
        incoming.write(data)
        try:
            if not self.is_established:
                self._shake_hands()
            while incoming.pending:  # OpenSSL takes one record at a time, and a read returns all of it
                if not (record := self._session.read(_RECORD_BYTES)):
                    self._end(None)
                    break
                plain += record
        except ssl.SSLWantReadError:
            self._flush()
        except ssl.SSLError as error:
            self._end(error)
        return plain

    def write(self, data: bytes | memoryview) -> None:
        """Encrypts and sends."""
        self._session.write(data)
        self._flush()

    def _shake_hands(self) -> None:
        self._session.do_handshake()
        self._flush()
        self.is_established = True
        self._on_change()

    def _end(self, error: ssl.SSLError | None) -> None:
        self._flush()  # an alert tells the peer why
        self.has_ended, self.error = True, error
        self._on_change()

    def _flush(self) -> None:
        if self._outgoing.pending:
            self._send(self._outgoing.read())
