"""A certificate authority for loopback servers."""

import ssl
from functools import cache

import trustme


@cache
def authority():
    return trustme.CA()


@cache
def server_context(host="127.0.0.1"):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority().issue_cert(host).configure_cert(context)
    return context


def trust(monkeypatch, folder):
    """Makes the default transport and httpx trust the authority."""
    authority().cert_pem.write_to_path(folder / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(folder / "ca.pem"))
