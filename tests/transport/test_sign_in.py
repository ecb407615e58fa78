"""The real google-auth and azure-identity, against a token endpoint on loopback."""

import asyncio
import json
import ssl
import sys
import threading
import time
from dataclasses import replace
from urllib.parse import parse_qs

import pytest
import trustme

from rxllm import Credential, Model, Models, default_models, sinks, sources
from rxllm.transport import tokens
from tests.support.bodies import error
from tests.support.server import Answer, Server

JSON = {"content-type": "application/json"}


def granted(token, after=()):
    body = json.dumps({"access_token": token, "expires_in": 3600, "token_type": "Bearer"}).encode()
    return Answer([*after, body], headers=JSON)


class TlsServer(Server):
    async def _write(self, answer, request, reader, writer):
        # With the write buffer of zero that `Server` sets, draining a TLS connection never ends.
        writer.drain = lambda: asyncio.sleep(0)
        return await super()._write(answer, request, reader, writer)


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture
def issuer(authority, monkeypatch, tmp_path):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
    with TlsServer(context) as running:
        yield running.answer(granted("first-token"), granted("second-token"))


@pytest.fixture
def vertex(issuer, authority, monkeypatch, tmp_path):
    account = {
        "type": "service_account",
        "project_id": "project",
        "client_email": "robot@example.test",
        "private_key": trustme.CA(key_type=trustme.KeyType.RSA).private_key_pem.bytes().decode(),
        "token_uri": f"{issuer.url}/token",
    }
    (tmp_path / "account.json").write_text(json.dumps(account))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "account.json"))


@pytest.fixture
def azure(issuer, monkeypatch, tmp_path):
    """Workload identity, which asks no address but the authority that it is given."""
    (tmp_path / "assertion").write_text("signed-assertion")
    monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "WorkloadIdentityCredential")
    monkeypatch.setenv("AZURE_FEDERATED_TOKEN_FILE", str(tmp_path / "assertion"))
    monkeypatch.setenv("AZURE_AUTHORITY_HOST", issuer.url)
    monkeypatch.setenv("AZURE_TENANT_ID", "tenant")
    monkeypatch.setenv("AZURE_CLIENT_ID", "client")


@pytest.fixture(params=["vertex", "azure"])
def cloud(request):
    request.getfixturevalue(request.param)
    return request.param


@pytest.fixture
def ask(server):
    """Asks a built-in provider whose own URL is the loopback server."""
    server.answer(lambda request: Answer(error(f"No to {request.headers.get('authorization')}."), 403))
    moved = [replace(default_models.providers[name], base_url=server.url) for name in ("vertex", "azure")]

    async def asking(model, credentials=None):
        models = Models(*moved, credentials=credentials)
        return await sources.chat(model, "Hi", models=models, max_retries=0).pipe(sinks.result())

    return asking


def bearers(server):
    return [request.headers.get("authorization") for request in server.requests]


def skip_ahead(monkeypatch, seconds):
    monkeypatch.setattr(tokens, "time", lambda: time.time() + seconds)


async def until(condition):
    while not condition():
        await asyncio.sleep(0.001)


@pytest.mark.parametrize("id", ["m", "claude-x"])
async def test_the_token_is_sent_as_a_bearer_and_shows_in_no_error(cloud, ask, server, id):
    end = await ask(f"{cloud}/{id}")
    assert bearers(server) == ["Bearer first-token"]
    assert "x-api-key" not in server.requests[0].headers
    assert end.error.message == "No to Bearer [key]."


async def test_google_is_told_who_pays(vertex, ask, server, monkeypatch):
    monkeypatch.setenv("GOOGLE_CLOUD_QUOTA_PROJECT", "payer")
    await ask("vertex/m")
    assert server.requests[0].headers["x-goog-user-project"] == "payer"


async def test_azure_is_asked_for_the_scope_of_its_models(azure, ask, issuer):
    await ask("azure/m")
    assert parse_qs(issuer.requests[0].body.decode())["scope"] == ["https://ai.azure.com/.default"]


async def test_many_requests_share_one_fetch_that_blocks_no_loop(cloud, ask, server, issuer):
    release = threading.Event()
    issuer.answer(granted("first-token", after=[release]))
    leaver, *stayers = (asyncio.create_task(ask(f"{cloud}/m")) for _ in range(20))
    await until(lambda: issuer.requests)
    leaver.cancel()
    await asyncio.wait([leaver])
    release.set()
    await asyncio.gather(*stayers)
    await ask(f"{cloud}/m")
    assert (len(issuer.requests), bearers(server)) == (1, ["Bearer first-token"] * 20)


async def test_an_expired_token_is_replaced(cloud, ask, server, monkeypatch):
    await ask(f"{cloud}/m")
    skip_ahead(monkeypatch, 3590)
    await ask(f"{cloud}/m")
    assert bearers(server) == ["Bearer first-token", "Bearer second-token"]


async def test_a_token_is_renewed_early_and_no_request_waits(cloud, ask, server, issuer, monkeypatch):
    release = threading.Event()
    issuer.answer(granted("first-token"), granted("second-token", after=[release]))
    await ask(f"{cloud}/m")
    skip_ahead(monkeypatch, 3500)
    await ask(f"{cloud}/m")
    release.set()
    await until(lambda: all(each.name != "rxllm-sign-in" for each in threading.enumerate()))
    await ask(f"{cloud}/m")
    assert bearers(server) == ["Bearer first-token", "Bearer first-token", "Bearer second-token"]


async def test_a_refusal_is_explained_and_not_remembered(cloud, ask, server, issuer):
    refusal = {
        "error": "invalid_grant",
        "error_description": "Disabled.",
        "refresh_token": "long-lived-secret",
    }
    issuer.answer(Answer(json.dumps(refusal).encode(), 400, JSON), granted("first-token"))
    end = await ask(f"{cloud}/m")
    assert (end.error.kind, end.sent) == ("auth", False)
    assert "Disabled." in end.error.message
    assert "long-lived-secret" not in end.error.message
    await ask(f"{cloud}/m")
    assert bearers(server) == ["Bearer first-token"]


async def test_the_wait_has_a_limit(cloud, ask, issuer, monkeypatch):
    release = threading.Event()
    issuer.answer(granted("first-token", after=[release]))
    monkeypatch.setattr(tokens, "SIGN_IN_SECONDS", 0.01)
    end = await ask(f"{cloud}/m")
    assert (end.error.kind, end.error.retryable, end.sent) == ("timeout", True, False)
    release.set()
    await until(lambda: all(each.name != "rxllm-sign-in" for each in threading.enumerate()))


async def test_no_token_is_fetched_for_another_url_or_beside_a_key(cloud, ask, server, issuer):
    elsewhere = f"{server.url}/elsewhere"
    for end in (
        await ask(Model(provider=cloud, id="m", base_url=elsewhere)),
        await ask(f"{cloud}/m", {cloud: Credential(base_url=elsewhere)}),
    ):
        assert "needs its own api_key" in end.error.message
    await ask(Model(provider=cloud, id="m", api_key="my-key"))
    await ask(Model(provider=cloud, id="m", headers={"Authorization": "Bearer mine"}))
    await ask(Model(provider=cloud, id="m", api_key=""))
    assert (issuer.requests, bearers(server)) == ([], ["Bearer my-key", "Bearer mine", None])


@pytest.mark.parametrize(
    ("name", "library", "variable"),
    [
        ("vertex", "google.auth", "CLOUDSDK_AUTH_ACCESS_TOKEN"),
        ("azure", "azure.identity", "AZURE_OPENAI_API_KEY"),
    ],
)
async def test_what_is_missing_is_named(ask, server, monkeypatch, name, library, variable):
    end = await ask(f"{name}/m")
    assert (end.error.kind, server.requests) == ("auth", [])
    assert variable in end.error.message
    monkeypatch.setitem(sys.modules, library, None)
    assert f'needs the "{name}" extra' in (await ask(f"{name}/m")).error.message
