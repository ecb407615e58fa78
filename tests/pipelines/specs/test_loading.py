import sys
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rxllm.pipelines.pipeline import Pipeline
from rxllm.pipelines.specs.calls import parameters
from rxllm.pipelines.specs.location import SpecError
from rxllm.runtime.naming import FUNCTIONS
from tests.support.bodies import answer

FIXTURES = Path(__file__).with_name("fixtures")
CHAT = "source:\n  chat:\n    model: openai/gpt-5\n"


@pytest.mark.parametrize("name", ["v1.yaml", "v1.toml"])
def test_a_version_1_spec_gives_the_same_answer_at_every_run(name):
    pipeline = Pipeline.from_file(FIXTURES / name)
    first, second = pipeline.run(), pipeline.run()
    assert (first.message.reasoning, first.message.text) == ("A greeting.", "Grüß dich.")
    assert first.cost.total == Decimal("0.0045")
    assert second.total_cost == first.total_cost != first.cost  # the failed attempt was made again


@pytest.mark.parametrize("name", ["v1.yaml", "v1.toml"])
def test_a_file_saved_on_windows_is_the_same_spec(name, tmp_path):
    saved = "\ufeff" + (FIXTURES / name).read_text("utf-8").replace("\n", "\r\n")
    (tmp_path / name.upper()).write_bytes(saved.encode())
    from_text = Pipeline.from_yaml if name.endswith("yaml") else Pipeline.from_toml
    expected = Pipeline.from_file(FIXTURES / "v1.yaml")
    assert Pipeline.from_file(tmp_path / name.upper()) == from_text(saved) == expected
    assert Pipeline.from_toml(expected.to_toml()) == Pipeline.from_yaml(expected.to_yaml()) == expected


@pytest.mark.parametrize(
    ("option", "written", "value"),
    [
        ("reasoning", "off", "off"),
        ("reasoning", "false", "off"),
        ("system", "no", "no"),
        ("system", "2024-01-02", "2024-01-02"),
        ("system", "1:30", "1:30"),
        ("system", "${HOME} $HOME", "${HOME} $HOME"),
        ("system", "It\u2019s \u201cfine\u201d", "It\u2019s \u201cfine\u201d"),
        ("prompt_cache", "yes", True),
        ("include_raw", "Off", False),
        ("temperature", "1e-3", 0.001),
        ("seed", "010", 10),
        ("max_tokens", "1_000", 1000),
        ("max_tokens", '"12"', 12),
    ],
)
def test_a_yaml_value_means_what_its_option_needs(option, written, value):
    options = Pipeline.from_yaml(f"{CHAT}    {option}: {written}").to_dict()["source"]["chat"]
    assert (options[option], type(options[option])) == (value, type(value))


@pytest.mark.parametrize(
    ("spec", "line", "path", "says"),
    [
        ("operators:\n- accumulate_cost\n- retri", 3, "operators[1]", "Did you mean 'retry'?"),
        ("operators:\n- retry:\n    max_retry: 3", 3, "operators[0].max_retry", "Did you mean 'max_retries'"),
        ("operators:\n- retry:\n    max_retries: many", 3, "operators[0].max_retries", "a whole number"),
        ("operators:\n- retry: true", 2, "operators[0].max_retries", "a whole number, not true"),
        ("operators:\n- retry: -1", 2, "operators[0]", "max_retries cannot be -1"),
        ("operators:\n- retry:\n  max_retries: 3", 3, "operators[0]", "put it under retry"),
        ("operators:\n- retry:\n  timeout:", 3, "operators[0]", "an entry of its own"),
        ("operators:\n- name: retry\n  max_retries: 3", 2, "operators[0]", "{retry: {...}}"),
        ("operators:\n- retry: {when: os.system}", 2, "operators[0].when", "a spec cannot hold"),
        ("operators:\n- timeout: 5", 2, "operators[0]", "first_output, silence, total"),
        ("operators:\n- decode", 2, "operators[0]", "needs the option 'wire'"),
        ("operators:\n- decode: antropic", 2, "operators[0]", "Did you mean 'anthropic'?"),
        ("operators:\n- result", 2, "operators[0]", 'belongs under "sink"'),
        ("operators:\n  retry: 3", 1, "operators", "Expected a list"),
        ("operators:\n- accumulate_cost: {rates: {input: 1}}", 2, "operators[0].rates", "'output'"),
        ("operators:\n- accumulate_cost: {rates: {output: 1}}", 2, "operators[0].rates", "'input'"),
        ("operators:\n- assemble: {start: {}}", 2, "operators[0].start", "a spec cannot hold"),
        ("sinks: result", 1, "sinks", "Did you mean 'sink'?"),
        ("model: openai/gpt-5", 1, "model", "an option of a source"),
        ("version: 2\nnew: thing", 1, "version", "reads version 1"),
        ("sink: result\n\nsink: terminal", 3, "sink", "also given on line 1"),
        ("sink: result\n---\nsink: terminal", 3, "", "one YAML document"),
        ("source:\n\tchat: a/b", 2, "", "tab"),
        ("source:\n\xa0\xa0chat: a/b", 2, "\xa0\xa0chat", "non-breaking"),
        ("version:\xa01\nsink: result", 2, "", "non-breaking"),
        ("operators:\n\u2013 retry", 2, "", "long dash"),
        ("```yaml\nsink: result\n```", 1, "", "Markdown fence"),
        ("sink: result\nsource: \x07", 2, "", "U+0007"),
        ("# nothing", None, "", "empty"),
        ("source: {chat: gpt-5}", 1, "source.model", '"provider/id"'),
        ("source: {chat: opnai/gpt-5}", 1, "source.model", "Did you mean 'openai'"),
        ("source: {chat: {model: fake}}", 1, "source.model", "needs its replies"),
        (CHAT + "    stop: \u201cEND\u201d", 4, "source.chat.stop", "curly quotes"),
        (CHAT + "    input: Note: this", 4, "", "in quotes"),
        (CHAT + '    input: "Hello\nsink: result', 4, "", "end of stream"),
        (CHAT + "    input: 1.10", 4, "source.input", "Put it in quotes"),
        (CHAT + "    input: [{role: usr, content: a}]", 4, "source.input", "Did you mean 'user'?"),
        (CHAT + "    reasoning: hi", 4, "source.reasoning", "Did you mean 'high'"),
        (CHAT + "    tools: [search]", 4, "source.tools[0]", "register_tool"),
        (CHAT + "    timeouts: 5", 4, "source.timeouts", "a mapping of connect"),
        (CHAT + "    output: os.PathLike", 4, "source.output", "Expected a mapping"),
        (CHAT + "operators: [{decode: anthropic}]", 4, "operators[0]", "takes bytes, but chat gives events"),
    ],
)
def test_a_mistake_in_yaml_has_its_place_and_its_fix(spec, line, path, says):
    with pytest.raises(SpecError) as raised:
        Pipeline.from_yaml(spec)
    assert says in raised.value.why
    assert (raised.value.line, raised.value.path) == (line, path)


@pytest.mark.parametrize(
    ("spec", "says"),
    [
        ('sink = "result"\nsink = "terminal"\n', "line 2: .*given twice"),
        ("\nsink = \u201cresult\u201d", "line 2: .*curly quotes"),
        ("sink = result", "line 1: .*Text goes in quotes"),
        ('[source.chat]\nmodel = "openai/x"\nsink = "result"', "source.sink: .*above the first"),
        ('[source.chat]\nmodel = "openai/x"\ninput = 2024-01-02', "source.chat.input: .*not a date"),
        ("operators = [{retry = {delay = nan}}]", "not nan"),
    ],
)
def test_a_mistake_in_toml_has_its_place_and_its_fix(spec, says):
    with pytest.raises(SpecError, match=says):
        Pipeline.from_toml(spec)


def test_a_mistake_in_a_file_names_the_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.yml").write_text("operators:\n- retry: {dely: 1}")
    with pytest.raises(SpecError) as raised:
        Pipeline.from_file("a.yml")
    assert str(raised.value).startswith("a.yml, line 2, operators[0].dely: Unknown retry option 'dely'. Did")
    Path("a.yml").write_text("sink: result", "utf-16")
    with pytest.raises(SpecError, match="Save it as UTF-8"):
        Pipeline.from_file("a.yml")


def test_a_capture_is_found_beside_its_spec_and_must_be_decoded(tmp_path):
    (tmp_path / "a.sse").write_bytes(answer("Hel", "lo."))
    spec = tmp_path / "spec.yaml"
    spec.write_text("source: {from_file: a.sse}\noperators: [{decode: openai-chat}]\nsink: final_message")
    assert Pipeline.from_file(spec).run().text == "Hello."
    assert Pipeline.from_file(spec).to_dict()["source"] == {"from_file": {"path": "a.sse"}}
    spec.write_text("source: {from_file: a.sse}\nsink: final_message")
    with pytest.raises(
        SpecError, match=r"final_message takes events, but from_file gives bytes\. Put \{decode"
    ):
        Pipeline.from_file(spec)


def test_changing_the_dict_or_the_dump_leaves_the_pipeline_as_it_was():
    spec = {"source": {"chat": {"model": "openai/x", "input": ["a"]}}}
    pipeline = Pipeline.from_dict(spec)
    spec["source"]["chat"]["input"].append("b")
    pipeline.to_dict()["source"]["chat"]["input"].append("c")
    assert pipeline.to_dict()["source"]["chat"]["input"] == ["a"]


def test_yaml_is_an_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "yaml", None)
    with pytest.raises(ImportError, match=r'"\.\[yaml\]"'):
        Pipeline.from_yaml("sink: result")


def test_the_manual_names_every_entry():
    manual = (Path(__file__).parents[3] / "docs/pipelines.md").read_text("utf-8")
    assert [name for names in FUNCTIONS.values() for name in names if f"`{name}`" not in manual] == []


@given(
    st.text() | st.text("01e.-_+ \n\t:#~\x85\u201c\u201d") | st.sampled_from(["off", "Null", ".inf", "tRue"])
)
def test_any_text_survives_a_dump(text):
    pipeline = Pipeline.from_dict({"source": {"chat": {"model": "openai/x", "input": text}}})
    assert Pipeline.from_yaml(pipeline.to_yaml()) == Pipeline.from_toml(pipeline.to_toml()) == pipeline


NAMES = st.sampled_from(["", "a/b", "openai/x", "(", "error", "tool_call", "fake", "chat", "input", "retry"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | NAMES,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=2),
    max_leaves=4,
)
VALID = {"model": "openai/x", "wire": "anthropic"}


@pytest.mark.parametrize("role", ["source", "operator", "sink"])
@given(data=st.data())
def test_any_option_is_either_refused_or_dumped_as_it_was_loaded(role, data):
    name = data.draw(st.sampled_from(sorted(FUNCTIONS[role])))
    known = parameters(FUNCTIONS[role][name])
    options = {key: value for key, value in VALID.items() if key in known}
    entry = {name: options | data.draw(st.dictionaries(st.sampled_from([*known, "x"]), VALUES, max_size=1))}
    try:
        pipeline = Pipeline.from_dict({"operators": [entry]} if role == "operator" else {role: entry})
    except SpecError:
        return
    assert Pipeline.from_yaml(pipeline.to_yaml()) == pipeline
    assert name in str(pipeline)


@given(
    st.lists(st.sampled_from([*"[]{}:,-?&*!|>'\"#%\n\t 1._e=", ": ", "sink", "source", "---"])).map("".join)
)
def test_any_text_loads_or_is_refused_as_a_spec(text):
    for load in (Pipeline.from_yaml, Pipeline.from_toml):
        try:
            load(text)
        except SpecError as error:
            assert error.why
