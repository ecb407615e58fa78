import asyncio
import ssl
from base64 import b64encode
from contextlib import suppress

import certifi
import httpx
import pytest

from rxllm import sinks, sources
from rxllm.transport.http1 import tls
from tests.support.bodies import answer, error, words
from tests.support.raw_server import model_at, raw_server, read_request, sized
from tests.support.server import Answer, Server
from tests.support.streams import split
from tests.support.tls import authority, server_context, trust

LOGIN = b64encode(b"me:pass@word-1").decode()


def ask(url, **options):
    return sources.chat(model_at(url), "Hello.", max_retries=0, **options).pipe(sinks.result())


def with_login(url):
    return url.replace("//", "//me:pass%40word-1@")


@pytest.fixture
def secure(monkeypatch, tmp_path):
    trust(monkeypatch, tmp_path)
    with Server(server_context()) as running:
        yield running.answer(answer("Hi"))


def tunnelling(to, heads):
    async def copy(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)

    async def handle(reader, writer):
        heads.append(await read_request(reader))
        from_server, to_server = await asyncio.open_connection("127.0.0.1", int(to.url.rpartition(":")[2]))
        writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        try:
            await asyncio.gather(copy(reader, to_server), copy(from_server, writer))
        finally:
            to_server.transport.abort()

    return handle


@pytest.mark.parametrize("variable", ["https_proxy", "ALL_PROXY"])
@pytest.mark.parametrize("context", [None, server_context()], ids=["http-proxy", "https-proxy"])
async def test_a_tunnel_is_reused_and_each_side_sees_only_its_own_secret(
    secure, monkeypatch, variable, context
):
    heads = []
    async with raw_server(tunnelling(secure, heads), context) as proxy:
        monkeypatch.setenv(variable, with_login(proxy))
        assert [(await ask(secure.url)).message.text for _ in range(2)] == ["Hi", "Hi"]
        monkeypatch.setenv("NO_PROXY", "example.test, 127.0.0.1")
        assert (await ask(secure.url)).message.text == "Hi"
    server = secure.url.removeprefix("https://")
    assert heads == [
        f"CONNECT {server} HTTP/1.1\r\nhost: {server}\r\nproxy-authorization: Basic {LOGIN}\r\n\r\n"
    ]
    assert secure.connections == 2
    assert not any("proxy-authorization" in request.headers for request in secure.requests)


async def test_a_plain_request_is_forwarded_and_an_echo_of_the_login_is_masked(server, monkeypatch):
    with Server() as proxy:
        proxy.answer(Answer(error(f"Bad login {LOGIN} for pass@word-1"), 407))
        monkeypatch.setenv("http_proxy", with_login(proxy.url).removeprefix("http://"))
        assert (await ask(server.url)).error.message == "Bad login [key] for [key]"
    [request] = proxy.requests
    assert request.path == f"{server.url}/chat/completions"
    assert request.headers["proxy-authorization"] == f"Basic {LOGIN}"


@pytest.mark.parametrize("has_client", [False, True])
@pytest.mark.parametrize(("status", "retryable"), [(403, False), (407, False), (429, True), (503, True)])
async def test_a_refused_tunnel(secure, monkeypatch, status, retryable, has_client):
    async def refuse(reader, writer):
        await read_request(reader)
        writer.write(sized(b"pass@word-1", b"HTTP/1.1 %d X\r\n" % status))

    async with raw_server(refuse) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", with_login(proxy))
        async with httpx.AsyncClient() as client:
            end = await ask(secure.url, client=client if has_client else None)
    assert (end.error.kind, end.error.retryable, secure.connections) == ("network", retryable, 0)
    assert f"HTTP {status}" in end.error.message
    assert "word-1" not in repr(end)


@pytest.mark.parametrize(
    ("why", "retryable"),
    [
        ("Invalid username/password", False),
        ("Requested NO AUTHENTICATION REQUIRED from proxy server, but got NO ACCEPTABLE METHODS.", False),
        ("Proxy Server could not connect: Host unreachable.", True),
    ],
)
async def test_a_socks_proxys_refusal_in_the_words_of_httpx(secure, why, retryable):
    def refuse(request):
        raise httpx.ProxyError(why)

    async with httpx.AsyncClient(transport=httpx.MockTransport(refuse)) as client:
        end = await ask(secure.url, client=client)
    assert (end.error.kind, end.error.retryable, why in end.error.message) == ("network", retryable, True)


async def test_a_proxy_that_cannot_be_used_is_not_bypassed(secure, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", with_login("socks5://127.0.0.1:1"))
    end = await ask(secure.url)
    assert ("SOCKS" in end.error.message, "word-1" in repr(end), secure.connections) == (True, False, 0)


async def test_a_certificate_for_another_host_is_refused_before_the_key_is_sent(secure):
    with Server(server_context("elsewhere.test")) as impostor:
        end = await ask(impostor.url)
    assert (end.error.kind, end.error.retryable, impostor.requests) == ("network", False, [])
    assert "SSLCertVerificationError" in end.error.message


async def test_a_forged_record_fails_the_step_and_keeps_what_came_before(monkeypatch, tmp_path):
    async def forge(reader, writer):
        await read_request(reader)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n" + words("Hi"))
        with writer.get_extra_info("socket").dup() as beneath:
            beneath.send(b"\x17\x03\x03\x00\x20" + bytes(32))
        await reader.read()

    trust(monkeypatch, tmp_path)
    async with raw_server(forge, server_context()) as url:
        end = await ask(url)
    assert (end.error.kind, end.message.text, "SSLError" in end.error.message) == ("network", "Hi", True)


@pytest.mark.parametrize("size", [1, 7, 20_000, 10**6])
def test_every_whole_record_is_decrypted_at_once_however_the_reads_fall(size):
    context, to_server, from_server = (
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        ssl.MemoryBIO(),
        ssl.MemoryBIO(),
    )
    authority().configure_trust(context)
    client = tls.Tls(context, "127.0.0.1", to_server.write, lambda: None)
    server = server_context().wrap_bio(to_server, from_server, True)
    for _ in range(3):
        client.decrypt(from_server.read())
        with suppress(ssl.SSLWantReadError):
            server.do_handshake()
    records = [b"a", b"b" * 40_000, b"c", b"d"]
    for record in records:
        server.write(record)
    assert b"".join(map(client.decrypt, split(from_server.read(), size))) == b"".join(records)


@pytest.fixture
def no_variables(secure, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)
    monkeypatch.setattr(tls, "HAS_SYSTEM_SETTINGS", False)
    tls.context_trusting.cache_clear()
    yield
    tls.context_trusting.cache_clear()


async def test_the_systems_store_is_trusted(secure, no_variables, monkeypatch):
    monkeypatch.setattr(
        ssl.SSLContext, "load_default_certs", lambda self, _: authority().configure_trust(self)
    )
    assert (await ask(secure.url)).status == "completed"


async def test_certifi_stands_in_for_a_missing_store(secure, no_variables, monkeypatch, tmp_path):
    monkeypatch.setattr(ssl.SSLContext, "load_default_certs", lambda self, _: None)
    monkeypatch.setattr(certifi, "where", lambda: str(tmp_path / "ca.pem"))
    assert (await ask(secure.url)).status == "completed"


async def test_truststore_checks_certificates_too(secure, no_variables, monkeypatch):
    monkeypatch.setattr(tls, "HAS_SYSTEM_SETTINGS", True)
    assert "SSLCertVerificationError" in (await ask(secure.url)).error.message
    authority().configure_trust(tls.context_trusting(None, None))
    assert (await ask(secure.url)).status == "completed"


async def test_a_missing_certificate_file_is_named(secure, monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "absent.pem"))
    end = await ask(secure.url)
    assert ("absent.pem" in end.error.message, end.error.retryable) == (True, False)
