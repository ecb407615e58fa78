from dataclasses import replace

import pytest

from rxllm import Credential, MisuseError, Model, Models, Provider, Rates, sources
from tests.support.bodies import answer
from tests.support.streams import result

VERTEX = "/v1/projects/p/locations/{}/publishers/{}"
ELSEWHERE = "http://127.0.0.1:1/v1"


@pytest.fixture
def resolve(monkeypatch):
    def with_environment(model, models=None, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return (models or Models()).resolve(model)

    return with_environment


def on(provider, wire=None, base_url=None, id="m"):
    return Model(provider=provider, id=id, wire=wire, base_url=base_url)


@pytest.mark.parametrize(
    ("model", "variables", "url"),
    [
        ("anthropic/m", {"ANTHROPIC_BASE_URL": "http://box/claude/"}, "http://box/claude/v1"),
        ("anthropic/m", {"ANTHROPIC_BASE_URL": "http://box/v1"}, "http://box/v1"),
        ("anthropic/m", {"ANTHROPIC_BASE_URL": " "}, "https://api.anthropic.com/v1"),
        (on("custom", "anthropic", "http://box"), {}, "http://box/v1"),
        (on("custom", "anthropic", "http://box/v1/"), {}, "http://box/v1"),
        ("openai/m", {"OPENAI_BASE_URL": "http://box"}, "http://box"),
        ("groq/m", {"GROQ_BASE_URL": "http://box"}, "http://box/openai/v1"),
        (on("groq", None, "http://box/v1"), {}, "http://box/v1"),
        ("azure/m", {"AZURE_OPENAI_ENDPOINT": "https://r.example/"}, "https://r.example/openai/v1"),
        (
            "azure/claude-x",
            {"AZURE_OPENAI_ENDPOINT": "https://r.example/openai/v1"},
            "https://r.example/anthropic/v1",
        ),
        ("databricks/m", {"DATABRICKS_HOST": "w.example"}, "https://w.example/serving-endpoints"),
        ("ollama/m", {"OLLAMA_HOST": "box"}, "http://box:11434"),
        ("ollama/m", {"OLLAMA_HOST": "0.0.0.0"}, "http://127.0.0.1:11434"),
        ("ollama/m", {"OLLAMA_HOST": ":99"}, "http://127.0.0.1:99"),
        ("ollama/m", {"OLLAMA_HOST": "[::1]"}, "http://[::1]:11434"),
        ("ollama/m", {"OLLAMA_HOST": "https://box"}, "https://box"),
        (on("ollama", None, "http://box:1/v1"), {}, "http://box:1"),
        (on("ollama", "openai-chat"), {"OLLAMA_HOST": "box:1"}, "http://box:1/v1"),
        (on("google", "openai-chat"), {}, "https://generativelanguage.googleapis.com/v1beta/openai"),
        (on("minimax", "openai-chat"), {}, "https://api.minimax.io/v1"),
        (on("deepseek", "anthropic"), {}, "https://api.deepseek.com/anthropic/v1"),
        ("bedrock/m", {"AWS_DEFAULT_REGION": "eu-west-1"}, "https://bedrock-runtime.eu-west-1.amazonaws.com"),
        ("bedrock-mantle/openai.gpt-5.4", {"AWS_REGION": "r"}, "https://bedrock-mantle.r.api.aws/openai/v1"),
        (
            on("bedrock-mantle", "openai-responses"),
            {"AWS_REGION": "r"},
            "https://bedrock-mantle.r.api.aws/v1",
        ),
        (
            "vertex/gemini-3",
            {"GOOGLE_CLOUD_PROJECT": "p", "GOOGLE_CLOUD_LOCATION": "global"},
            "https://aiplatform.googleapis.com" + VERTEX.format("global", "google"),
        ),
        (
            "vertex/claude-x",
            {"GOOGLE_CLOUD_PROJECT": "p", "GOOGLE_CLOUD_LOCATION": "us-east5"},
            "https://us-east5-aiplatform.googleapis.com" + VERTEX.format("us-east5", "anthropic"),
        ),
    ],
)
def test_base_urls(resolve, model, variables, url):
    assert resolve(model, **variables).base_url == url


@pytest.mark.parametrize(
    ("model", "variables", "message"),
    [
        ("bedrock/m", {}, "bedrock has no base URL: set AWS_REGION or AWS_DEFAULT_REGION, or give"),
        ("bedrock/m", {"AWS_REGION": "box/"}, "to a plain name, not a URL"),
        ("vertex/m", {"GOOGLE_CLOUD_LOCATION": "global"}, "set GOOGLE_CLOUD_PROJECT,"),
        ("azure/m", {}, "set AZURE_OPENAI_ENDPOINT,"),
        (on("custom", "ollama"), {}, "custom has no base URL: give the Model a base_url."),
        ("google/m", {}, "No key for google: set GOOGLE_API_KEY or GEMINI_API_KEY"),
    ],
)
def test_what_is_missing_is_named(resolve, model, variables, message):
    assert message in resolve(model, **variables).problem.message


def test_a_missing_variable_fails_in_the_stream():
    end = result(sources.chat("snowflake/m", "Hi."))
    assert (end.status, end.sent, "SNOWFLAKE_ACCOUNT" in end.error.message) == ("failed", False, True)


@pytest.mark.parametrize(
    ("base_url", "key"),
    [
        (None, "secret"),
        ("https://api.anthropic.com", "secret"),
        ("https://api.anthropic.com.example/v1", None),
        ("http://api.anthropic.com/v1", None),
        (ELSEWHERE, None),
    ],
)
def test_a_key_from_the_environment_stays_at_home(resolve, base_url, key):
    endpoint = resolve(on("anthropic", None, base_url), ANTHROPIC_API_KEY="secret")
    assert (endpoint.api_key, endpoint.at_home, endpoint.problem is None) == (key, bool(key), bool(key))


def test_a_credentials_key_goes_only_to_its_url(resolve):
    models = Models(credentials={"xai": Credential(api_key="mine", base_url=ELSEWHERE)})
    assert resolve("xai/m", models, XAI_API_KEY="ambient").api_key == "mine"
    assert resolve(on("xai", None, "http://127.0.0.1:2/v1"), models).api_key is None
    assert resolve(on("xai", None, "https://api.x.ai/v1"), models).api_key == "ambient"


def test_a_credential_can_choose_the_region(resolve):
    models = Models(credentials={"bedrock": Credential(variables={"AWS_REGION": "mine"})})
    endpoint = resolve("bedrock/m", models, AWS_REGION="ambient")
    assert (endpoint.base_url, endpoint.at_home) == ("https://bedrock-runtime.mine.amazonaws.com", True)


def test_settings_merge_field_by_field(server, monkeypatch):
    def layer(name, *keys):
        return {"headers": dict.fromkeys(keys, name), "provider_options": {"tags": dict.fromkeys(keys, name)}}

    monkeypatch.setenv("ACME_KEY", "secret")
    models = Models(
        Provider(
            name="acme",
            wire="openai-chat",
            base_url=server.url,
            key_env="ACME_KEY",
            **layer("provider", *"abcd"),
        ),
        Model(provider="acme", id="org/big", **layer("model", *"cd")),
        credentials={"acme": Credential(**layer("credential", *"bcd"))},
    )
    server.answer(answer("Hi."))
    assert (
        result(sources.chat("acme/org/big", "Hi.", models=models, **layer("call", "d"))).status == "completed"
    )
    expected = {"a": "provider", "b": "credential", "c": "model", "d": "call"}
    [request] = server.requests
    assert (request.json["model"], request.json["tags"]) == ("org/big", expected)
    assert request.headers.items() >= (expected | {"authorization": "Bearer secret"}).items()


def test_claude_on_vertex(server):
    server.answer(b"")
    model = Model(
        provider="vertex", id="claude-x@1", base_url=f"{server.url}/v1/projects/p/locations/l", api_key="t"
    )
    result(sources.chat(model, "Hi.", max_retries=0))
    [request] = server.requests
    assert request.path == VERTEX.format("l", "anthropic") + "/models/claude-x@1:streamRawPredict"
    assert request.headers["authorization"] == "Bearer t"


def test_no_repr_shows_a_key():
    hiding = {"base_url": "http://u:secret@box/secret?key=secret", "headers": {"a": "secret"}}
    hiding["provider_options"] = {"token": "secret"}
    model = Model(provider="acme", id="m", api_key="secret", **hiding)
    provider = Provider(name="acme", wire="ollama", **hiding)
    assert "secret" not in repr(
        (Models(provider).resolve(model), model, Credential(api_key="secret", **hiding))
    )


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("antropic/claude", "Did you mean 'anthropic'"),
        ("gpt-5", 'Name a model as "provider/id"'),
        ("openai/", 'Name a model as "provider/id"'),
        (None, 'Name a model as "provider/id"'),
        (Model(id="m", base_url=ELSEWHERE), "Say which API custom/m speaks"),
        ("acme/m", "Unknown wire 'opnai-chat'. Did you mean 'openai-chat'"),
    ],
)
def test_misuse(model, message):
    models = Models(Provider(name="acme", wire="opnai-chat", base_url=ELSEWHERE))
    with pytest.raises(MisuseError, match=message):
        result(sources.chat(model, "Hi.", models=models))


def test_get_shows_the_window_and_prices_that_will_be_used():
    haiku = Models().get("anthropic/claude-haiku-4-5")
    assert (haiku.context_window, haiku.rates.input, haiku.rates.output) == (200_000, 1, 5)
    gpt = Models().get("openai/gpt-5")
    assert gpt.context_window == Models().resolve("openai/gpt-5").input_limit == 272_000
    unknown = Models().get("vllm/mine")
    assert (unknown.context_window, unknown.rates) == (None, None)


def test_get_keeps_a_models_own_figures():
    own = Model(provider="openai", id="gpt-5", context_window=1000, rates=Rates(input=1, output=2))
    assert Models(own).get("openai/gpt-5") == own
    assert Models().resolve(Models().get(own)).step_start().rates == own.rates


def test_what_get_shows_is_not_frozen_into_a_model_that_is_passed_on():
    models = Models()
    shown = replace(models.get("anthropic/claude-haiku-4-5"), api_key="key")
    assert models.resolve(shown).step_start() == models.resolve(shown.name).step_start()
    assert models.get(replace(shown, id="claude-opus-4-1")).rates.input == 15
    changed = replace(shown, context_window=1000, rates=Rates(input=7, output=7))
    start = models.resolve(changed).step_start()
    assert (start.context_window, start.rates) == (1000, changed.rates)


def test_a_request_does_not_load_the_price_list(server, monkeypatch):
    monkeypatch.setattr("rxllm.catalog.prices._find", lambda *_: pytest.fail("The price list was read."))
    model = server.answer(answer("Hi")).model(provider="openai", id="gpt-4o")
    assert result(sources.chat(model, "Hello.")).status == "completed"
