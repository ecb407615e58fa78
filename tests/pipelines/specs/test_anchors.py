import pytest
import yaml

from rxllm import SpecError
from rxllm.pipelines import Pipeline
from rxllm.pipelines.specs.location import SpecLocation
from rxllm.pipelines.specs.text import parse_yaml

SHARED = """\
defaults: &defaults
  system: &rules Be brief.
  max_tokens: 100
source:
  chat:
    <<: *defaults
    model: {fake: Noon.}
    max_tokens: 50
operators:
  - fallback:
      - chat: {model: {fake: Six.}, system: *rules}
sink: final_message
"""


def test_a_spec_shares_values():
    pipeline = Pipeline.from_yaml(SHARED)
    options = pipeline.to_dict()["source"]["chat"]
    assert (options["system"], options["max_tokens"]) == ("Be brief.", 50)
    assert pipeline.run("Tide?").text == "Noon."
    assert Pipeline.from_yaml(pipeline.to_yaml()) == pipeline


@pytest.mark.parametrize(
    "source",
    [
        "[&a [x, 1], *a, &b '1', *b]",
        "[&a {x: 1, y: 1}, &b {y: 2, z: 2}, {x: 0, <<: [*a, *b]}]",
        "[&a {x: 1}, &b {<<: *a, y: 2}, {<<: *b}, {<<: {z: 3}}]",
        "[{&key x: 1}, {*key : 2}, *key]",
        "{'<<': {x: 1}}",
    ],
)
def test_aliases_and_merges_mean_what_they_do_to_pyyaml(source):
    text = f"source: {source}"
    assert parse_yaml(text, SpecLocation())[0] == yaml.safe_load(text)


def test_an_alias_means_the_latest_anchor_before_it():
    data, _ = parse_yaml("[&a 1, &b [*a], &a 2, *a, *b]", SpecLocation())
    assert data == [1, [1], 2, 2, [1]]


def test_one_key_may_hold_several_definitions():
    spec = "shared:\n  a: &model {fake: Noon.}\n  b: &rules Be brief.\nsource: {chat: {model: *model}}"
    assert Pipeline.from_yaml(spec) == Pipeline.from_yaml("source: {chat: {model: {fake: Noon.}}}")


@pytest.mark.parametrize(
    ("spec", "line", "says"),
    [
        (SHARED.replace("max_tokens: 100", "max_token: 100"), 3, "Did you mean 'max_tokens'"),
        (SHARED.replace("*rules", "*defaults"), 11, "Expected"),
        (SHARED.replace("*rules", "*rule"), 11, "No anchor &rule"),
        (SHARED.replace("<<: *defaults", "<<: *rules"), 6, "takes a mapping"),
        (SHARED.replace("max_tokens: 50", "stop: &END"), 8, "has no value"),
        (SHARED.replace("source:", "sorce: &main"), 4, "Did you mean 'source'"),
        (SHARED + "other: *defaults", 13, "Unknown key 'other'"),
    ],
    ids=range(7),
)
def test_a_mistake_names_the_line_to_change(spec, line, says):
    with pytest.raises(SpecError, match=says) as raised:
        Pipeline.from_yaml(spec)
    assert raised.value.line == line


def chain(first, link, count):
    links = [f"a{n + 1}: &a{n + 1} {link.replace('*', f'*a{n}')}" for n in range(count)]
    return "\n".join([f"a0: &a0 {first}", *links, f"source: *a{count}"])


@pytest.mark.parametrize(
    ("spec", "says"),
    [
        (chain("x", "[*, *, *, *, *, *, *, *, *]", 12), "20,000 values"),
        (chain("x", "[*]", 60), "40 deep"),
        (chain("x" * 20_000, "[*, *, *, *]", 3), "1 MiB"),
        (chain(f"{{{'k' * 1000}: 1}}", "[*, *, *, *]", 6), "1 MiB"),
        (chain(str({f"k{n}": 1 for n in range(200)}), "{<<: [*, *, *, *]}", 30), "20,000 values"),
        (f"a: &a {'k' * 2000}\nsource: {{*a : 1}}", "1,024 characters"),
    ],
    ids=["values", "depth", "text", "keys", "merges", "aliased-key"],
)
def test_the_limits_hold_after_expansion(spec, says):
    with pytest.raises(SpecError, match=says) as raised:
        Pipeline.from_yaml(spec)
    assert raised.value.line
