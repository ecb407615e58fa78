"""A spec is data. Every server here is the test's own, on loopback."""

import pytest

from rxllm import default_models
from rxllm.pipelines.pipeline import Pipeline
from rxllm.pipelines.specs.location import SpecError
from tests.support.bodies import answer


def chat(**options):
    return {"chat": {"model": "openai/x", "input": "Hi", **options}}


@pytest.mark.parametrize(
    "options",
    [
        {"base_url": "http://localhost"},
        {"wire": "anthropic"},
        {"api_key": "a"},
        {"headers": {"Host": "localhost"}},
        {"provider_options": {"api_base": "http://localhost"}},
        {"models": {}},
        {"client": {}},
        {"model": {"provider": "openai", "id": "x", "base_url": "http://localhost"}},
    ],
    ids=lambda options: next(iter(options)),
)
def test_it_cannot_say_where_a_request_goes(options):
    for spec in ({"source": chat(**options)}, {"operators": [{"fallback": [chat(**options)]}]}):
        with pytest.raises(SpecError, match=r"default_models\.add"):
            Pipeline.from_dict(spec)


@pytest.mark.parametrize(
    "id", ["../files", "a/../b", "/localhost", "a?b=c", "a#b", "%2e%2e", "a\\b", "a\n", "a b"]
)
def test_a_model_id_cannot_steer_the_url(id):
    with pytest.raises(SpecError, match="not a model's name"):
        Pipeline.from_dict({"source": chat(model=f"openai/{id}")})


@pytest.mark.parametrize(
    "id", ["gpt-4.1", "ft:gpt-4o:org::a_1", "org/Model-3.1:free", "@cf/a", "claude@2025"]
)
def test_real_model_ids_pass(id):
    assert id in str(Pipeline.from_dict({"source": chat(model=f"openai/{id}")}))


def test_it_reaches_a_server_that_the_program_named(server, monkeypatch):
    model = server.answer(answer("Hello.")).model()
    monkeypatch.setitem(default_models.models, model.name, model)
    monkeypatch.setenv("PRIVATE", "private")
    pipeline = Pipeline.from_dict(
        {"source": chat(model=model.name, input="${PRIVATE}"), "sink": "final_message"}
    )
    assert server.requests == []
    assert pipeline.run().text == "Hello."
    assert server.requests[0].json["messages"] == [{"role": "user", "content": "${PRIVATE}"}]
    assert "test-key" not in pipeline.to_yaml() + pipeline._repr_html_()


@pytest.mark.parametrize(
    ("spec", "says"),
    [
        ("sink: !!python/object/apply:builtins.print [a]", "tags"),
        ("source: !include other.yaml", "tags"),
        ("sink: &a [x, *a]", "inside its own anchor"),
        ("operators: [builtins.print]", "Unknown operator"),
        ("[" * 100, "40 deep"),
        ("#" * 2**21, "1 MiB"),
    ],
    ids=range(6),
)
def test_yaml_constructs_nothing_and_is_bounded(spec, says):
    with pytest.raises(SpecError, match=says):
        Pipeline.from_yaml(spec)


def test_toml_and_dicts_are_bounded_too():
    endless, doubling = [], ["retry"]
    endless.append(endless)
    for _ in range(30):
        doubling = [doubling, doubling]
    for operators in (endless, doubling):
        with pytest.raises(SpecError, match="at most 20,000 values"):
            Pipeline.from_dict({"operators": operators})
    with pytest.raises(SpecError, match="40 deep"):
        Pipeline.from_toml("operators = " + "[" * 5000)
    with pytest.raises(SpecError, match="not a function"):
        Pipeline.from_dict({"operators": [chat]})


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (inside := tmp_path / "specs").mkdir()
    for file in (tmp_path / "outside", inside / ".env", inside / "notes.txt"):
        file.write_text("mine")
    (inside / "link").symlink_to(tmp_path)
    monkeypatch.chdir(inside)
    return inside


@pytest.mark.parametrize(
    "path", ["../outside", "..\\outside", "{}/outside", "link/outside", "C:outside", ".env", "~/a"]
)
def test_it_reads_only_in_its_own_folder(folder, path):
    with pytest.raises(SpecError, match=r"source\.path: .*(outside the spec's folder|hidden or home)"):
        Pipeline.from_dict({"source": {"from_file": path.format(folder.parent)}})


def test_a_path_is_checked_again_at_each_run(folder):
    pipeline = Pipeline.from_dict({"source": {"from_file": "notes.txt"}})
    assert pipeline.run() == b"mine"
    (folder / "notes.txt").unlink()
    (folder / "notes.txt").symlink_to(folder.parent / "outside")
    with pytest.raises(ValueError, match="outside the spec's folder"):
        pipeline.run()


@pytest.mark.parametrize(
    "options", [{"record": "../a.jsonl"}, {"record": "new.py"}, {"record": ".git/a.jsonl"}, {"cache": "link"}]
)
def test_it_writes_only_recordings_in_its_own_folder(folder, options):
    with pytest.raises(SpecError, match=rf"source\.{next(iter(options))}: "):
        Pipeline.from_dict({"source": chat(**options)})


def test_it_overwrites_no_other_file(folder):
    (folder / "data.jsonl").write_text("mine")
    with pytest.raises(ValueError, match="not a recording"):
        Pipeline.from_dict({"source": chat(model={"fake": "A"}, record="data.jsonl")}).run()
    assert (folder / "data.jsonl").read_text() == "mine"
