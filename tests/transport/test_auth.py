import hashlib
import hmac
import re
import sys
import threading
from urllib.parse import quote

import httpx
import pytest
from botocore.session import Session

from rxllm import Model, sources
from rxllm.catalog.aws_files import profile_region
from rxllm.catalog.model import Provider
from rxllm.catalog.models import Models
from rxllm.protocol.transport import Post
from rxllm.transport import sigv4
from rxllm.transport.auth import authorized
from tests.support.bodies import answer, error
from tests.support.server import Answer
from tests.support.streams import acollect, result

ARN = "arn:aws:bedrock:eu-west-1:123456789012:inference-profile/eu.model-v1:0"


def ask(model, **options):
    return result(sources.chat(model, "Hi", max_retries=0, **options))


@pytest.mark.parametrize(
    ("wire", "header", "value"),
    [
        ("openai-chat", "authorization", "Bearer test-key"),
        ("bedrock", "authorization", "Bearer test-key"),
        ("anthropic", "x-api-key", "test-key"),
        ("gemini", "x-goog-api-key", "test-key"),
    ],
)
def test_a_key_goes_in_the_header_of_its_wire(server, wire, header, value):
    ask(server.answer(b"").model(wire, api_key=" test-key\n"))
    assert server.requests[0].headers[header] == value


def test_a_callable_key_is_asked_before_each_request(server):
    keys = iter(["one", "two"])

    async def fresh():
        return next(keys)

    model = server.answer(answer("Hi")).model(api_key=fresh)
    assert [ask(model).status, ask(model).status] == ["completed", "completed"]
    assert [request.headers["authorization"] for request in server.requests] == ["Bearer one", "Bearer two"]


def expired():
    raise RuntimeError("log in again")


async def unreachable():
    raise ConnectionError


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (expired, "Getting the key for test failed with RuntimeError: log in again"),
        (unreachable, "Getting the key for test failed with ConnectionError"),
        (lambda: None, "The key for test must be a string, not NoneType."),
        ("sk-\nsecret", "The key for test has a character that no key has."),
    ],
)
def test_a_key_that_cannot_be_had_fails_the_step(server, key, message):
    end = ask(server.model(api_key=key))
    assert (end.error.kind, end.error.message, end.sent, server.requests) == ("auth", message, False, [])


@pytest.mark.parametrize("header", ["Authorization", "api-key"])
def test_the_users_own_header_stands_in_for_a_key_and_stays_secret(server, header):
    server.answer(Answer(error("Bad token my-own-token."), 401))
    models = Models(Provider(name="acme", wire="openai-chat", base_url=server.url, key_env=("ACME_KEY",)))
    assert "ACME_KEY" in ask("acme/m", models=models).error.message
    end = ask("acme/m", models=models, headers={header: "Bearer my-own-token"})
    assert [request.headers[header.lower()] for request in server.requests] == ["Bearer my-own-token"]
    assert end.error.message == "Bad token [key]."


def test_the_users_own_header_wins_over_a_key(server):
    ask(server.answer(b"").model(api_key=expired), headers={"authorization": "Basic abc"})
    assert server.requests[0].headers["authorization"] == "Basic abc"


def bedrock_at(url):
    keys = ("AWS_BEARER_TOKEN_BEDROCK",)
    return Models(Provider(name="bedrock", wire="bedrock", base_url=url, key_env=keys, sign_in="aws"))


@pytest.fixture
def aws(server, monkeypatch, tmp_path):
    """Bedrock on the loopback server, with credentials in the environment and none on disk."""
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret-access-key")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "session-token")
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    server.answer(Answer(b'{"message": "Bad signature over session-token."}', 403))
    return bedrock_at(server.url)


def check_signature(request):
    """Signature Version 4, worked out as AWS does, from what reached the server."""
    scope, names, signature = re.fullmatch(
        r"AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/(\S+), SignedHeaders=(\S+), Signature=(\w+)",
        request.headers["authorization"],
    ).groups()
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
    canonical = ["POST", quote(request.path), "", headers, names, hashlib.sha256(request.body).hexdigest()]
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    key = b"AWS4secret-access-key"
    for step in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{request.headers['x-amz-date']}\n{scope}\n{digest}"):
        key = hmac.digest(key, step.encode(), "sha256")
    assert signature == key.hex()
    assert scope.endswith("/eu-west-1/bedrock/aws4_request")
    assert names == "content-type;host;x-amz-date;x-amz-security-token"


@pytest.mark.parametrize("id", ["amazon.nova-lite-v1:0", ARN])
async def test_bedrock_is_signed_on_either_client(server, aws, id):
    async with httpx.AsyncClient() as client:
        for options in ({}, {"client": client}):
            events = await acollect(sources.chat(f"bedrock/{id}", "Hi", models=aws, **options))
            check_signature(server.requests.pop())
            assert events[-1].error.message == "Bad signature over [key]."


async def test_the_region_in_the_url_wins(aws):
    url = "https://bedrock-runtime.ap-southeast-2.example.test"
    post, _ = await authorized(Post(url, {}, b"{}", "bedrock"), bedrock_at(url).resolve("bedrock/m"))
    assert "/ap-southeast-2/bedrock/" in post.headers["authorization"]


async def test_credentials_are_found_off_the_loop_and_once_for_an_environment(server, aws, monkeypatch):
    threads, find = [], Session.get_credentials
    monkeypatch.setattr(
        Session, "get_credentials", lambda self: threads.append(threading.get_ident()) or find(self)
    )
    for key_id in ("FIRST", "FIRST", "SECOND"):
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", key_id)
        await acollect(sources.chat("bedrock/m", "Hi", models=aws))
        assert f"Credential={key_id}/" in server.requests[-1].headers["authorization"]
    assert len(threads) == 2
    assert threading.get_ident() not in threads


def test_a_bearer_token_wins_and_needs_no_botocore(server, aws, monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore.auth", None)
    message = ask("bedrock/m", models=aws).error.message
    assert 'needs the "bedrock" extra' in message
    assert "AWS_BEARER_TOKEN_BEDROCK" in message
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "token")
    ask("bedrock/m", models=aws)
    assert [request.headers["authorization"] for request in server.requests] == ["Bearer token"]


@pytest.mark.parametrize("missing", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"])
def test_what_is_missing_for_a_signature_is_named(server, aws, monkeypatch, missing):
    monkeypatch.delenv(missing)
    end = ask("bedrock/m", models=aws)
    assert (end.error.kind, end.sent, server.requests) == ("auth", False, [])
    assert missing in end.error.message
    assert "AWS_BEARER_TOKEN_BEDROCK" in end.error.message


def test_aws_credentials_never_go_to_another_url(server, aws, monkeypatch):
    monkeypatch.setattr(sigv4, "_sign", pytest.fail)
    elsewhere = {"id": "m", "base_url": f"{server.url}/elsewhere"}
    end = ask(Model(provider="bedrock", **elsewhere), models=aws)
    assert (end.error.kind, server.requests) == ("auth", [])
    assert "needs its own api_key" in end.error.message
    ask(Model(provider="bedrock", api_key="", **elsewhere), models=aws)
    ask(Model(wire="bedrock", **elsewhere), models=aws)
    assert [
        request.headers.keys() & {"authorization", "x-amz-security-token"} for request in server.requests
    ] == [set(), set()]


def test_rotated_files_are_read_again(server, aws, monkeypatch, tmp_path):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_REGION"):
        monkeypatch.delenv(name)
    for key_id, region in (("OLD", "eu-west-1"), ("NEWER", "eu-west-1"), ("NEWER", "ap-southeast-2")):
        keys = f"[default]\naws_access_key_id = {key_id}\naws_secret_access_key = secret\n"
        (tmp_path / "AWS_SHARED_CREDENTIALS_FILE").write_text(keys)
        (tmp_path / "AWS_CONFIG_FILE").write_text(f"[default]\nregion = {region}\n")
        ask("bedrock/m", models=aws)
        assert re.search(rf"Credential={key_id}/\d+/{region}/", server.requests[-1].headers["authorization"])
        assert profile_region() == region


@pytest.mark.parametrize(
    ("profile", "region"), [("default", "r-1"), ("work", "r-2"), ("both", "r-4"), ("bare", None)]
)
def test_a_profiles_region_is_the_one_that_botocore_finds(aws, monkeypatch, tmp_path, profile, region):
    (tmp_path / "AWS_CONFIG_FILE").write_text(
        "[default]\nregion=r-1\n[profile work]\ns3 =\n  region = no\nregion = r-2\n"
        "[profile both]\nregion=r-3\n[profile bare]\n"
    )
    (tmp_path / "AWS_SHARED_CREDENTIALS_FILE").write_text("[both]\nregion = r-4\n")
    monkeypatch.setenv("AWS_PROFILE", profile)
    assert profile_region() == Session().get_config_variable("region") == region


def test_the_url_takes_the_profiles_region(aws, monkeypatch, tmp_path):
    (tmp_path / "AWS_CONFIG_FILE").write_text("[default]\nregion = eu-north-1\n")
    assert "bedrock-runtime.eu-west-1." in Models().resolve("bedrock/m").base_url
    monkeypatch.delenv("AWS_REGION")
    assert "bedrock-runtime.eu-north-1." in Models().resolve("bedrock/m").base_url
