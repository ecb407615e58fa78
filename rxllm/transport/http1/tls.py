"""TLS as bytes in and bytes out. The `ssl` module does the cryptography and checks the certificate.

asyncio's own TLS layer keeps a 256 kB buffer for each connection, raises an exception inside every read,
and drops what it has buffered if the connection breaks while reading is paused.
"""

import ssl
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
    """One side of one TLS session. After each call, `outgoing` may hold bytes for the peer."""

    def __init__(self, context: ssl.SSLContext, host: str) -> None:
        self._incoming, self.outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._session = context.wrap_bio(self._incoming, self.outgoing, server_hostname=host.rstrip("."))
        self.is_established = False
        self.has_ended = False
        self.error: ssl.SSLError | None = None

    def decrypt(self, data: bytes | memoryview) -> bytes:
        """Also carries the handshake forward. A failure sets `error`, so that what came before it is kept."""
        incoming, plain = self._incoming, b""
        incoming.write(data)
        try:
            if not self.is_established:
                self._session.do_handshake()
                self.is_established = True
            while incoming.pending:  # OpenSSL takes one record at a time, and a read returns all of it
                if not (record := self._session.read(_RECORD_BYTES)):
                    self.has_ended = True
                    break
                plain += record
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError as error:
            self.has_ended, self.error = True, error
        return plain

    def encrypt(self, data: bytes | memoryview) -> bytes:
        """The bytes to send for `data`."""
        self._session.write(data)
        return self.outgoing.read()
