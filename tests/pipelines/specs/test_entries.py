"""What the built-in entries do when a spec names them."""

import re
from decimal import Decimal
from pathlib import Path

import pytest

from rxllm import MisuseError, sources
from rxllm import operators as ops
from rxllm.operators.budget import Budget
from rxllm.operators.redact import redact
from rxllm.pipelines.agent.compaction import Compaction
from rxllm.pipelines.agent.conditions import step_limit
from rxllm.pipelines.agent.loop import loop
from rxllm.pipelines.pipeline import Pipeline
from rxllm.pipelines.specs import registry
from rxllm.pipelines.specs.location import SpecError
from rxllm.runtime.naming import named
from tests.support.streams import collect, text_of

FIXTURES = Path(__file__).with_name("fixtures")


def add(a: int, b: int) -> int:
    return a + b


@pytest.fixture(autouse=True)
def tools():
    registry.register_tool(add)


def load(spec):
    pipeline = Pipeline.from_yaml(spec)
    assert Pipeline.from_yaml(pipeline.to_yaml()) == pipeline
    return pipeline


def test_a_version_1_loop_runs_its_tools_afresh_each_time():
    pipeline = load((FIXTURES / "v1-loop.yaml").read_text())
    assert Pipeline.from_toml(pipeline.to_toml()) == pipeline
    for _ in range(3):  # one run uses 600 of its 1,000 tokens
        transcript = pipeline.run("What is 2 + 3?")
        assert [message.role for message in transcript] == ["user", "assistant", "tool", "assistant"]
        assert transcript[2].tool_results[0].content == "5"
        assert transcript[3].text == "It is 5, says [redacted]."


def test_a_loop_built_in_python_dumps():
    source = named(loop)(
        "openai/x",
        "Hi",
        tools=[add],
        stop_when=named(step_limit)(3),
        each_step=[named(ops.retry)()],
        compact=Compaction(keep_tokens=500),
    )
    pipeline = Pipeline(named(ops.budget)(Budget(dollars=0.25)), source=source)
    assert pipeline.to_dict() == {
        "version": 1,
        "source": {
            "loop": {
                "model": "openai/x",
                "input": "Hi",
                "stop_when": {"step_limit": {"steps": 3}},
                "each_step": ["retry"],
                "compact": {"keep_tokens": 500},
                "tools": ["add"],
            }
        },
        "operators": [{"budget": {"allowance": {"dollars": 0.25}}}],
    }
    assert Pipeline.from_dict(pipeline.to_dict()) == pipeline


def test_compared_streams_have_labels_and_operators_of_their_own_and_share_the_input():
    ends = load("""
        source:
          compare:
            chat: {chat: {model: {fake: A}, input: Hello}}
            priced:
              pipe:
                source: {chat: {model: {fake: [[B, {usage: {input_tokens: 1000, output_tokens: 0}}]]}}}
                operators: [{accumulate_cost: {rates: {input: 2, output: 2}}}]
        sink: results
    """).run()
    assert {label: end.message.text for label, end in ends.items()} == {"chat": "A", "priced": "B"}
    assert (ends["chat"].cost, ends["priced"].cost.total) == (None, Decimal("0.002"))


def test_an_input_that_would_not_reach_every_stream_is_refused():
    chat, model = named(sources.chat), sources.fake("A")
    spare = chat(model, "old").pipe(ops.retry())
    with pytest.raises(MisuseError, match="already bound to its input"):
        Pipeline(named(ops.fallback)(spare), source=chat(model, "old")).run("new")


def test_text_operators():
    pipeline = load("""
        source: {chat: {model: {fake: "<think>Hm.</think>One two 33 four"}, input: Hi}}
        operators: [split_think_tags, {stop_at: [{regex: ' \\d+'}, END]}, smooth, {coalesce: 0.01}]
    """)
    assert text_of(collect(pipeline.stream())) == "One two"


def test_a_schema_validates_the_output():
    spec = """
        source: {chat: {model: {fake: '{"password": 1}'}, input: Hi}}
        sink: {output: {type: object, properties: {password: {type: integer}}}}
    """
    assert load(spec).run() == {"password": 1}


def test_what_one_spec_records_and_caches_others_replay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = "source: {chat: {model: {fake: Kept.}, input: Hi, record: runs/a.jsonl, cache: .cache}}"
    assert [load(first).run().sent for _ in range(2)] == [True, False]
    assert (
        load("source: {replay: {path: runs/a.jsonl, speed: null}}\nsink: result").run().message.text
        == "Kept."
    )
    assert (
        load("source: {chat: {model: {recorded: runs/a.jsonl}}}\nsink: final_message").run("Hi").text
        == "Kept."
    )


@pytest.mark.parametrize(
    ("spec", "says"),
    [
        ("source: {compare: [{chat: openai/x}]}\nsink: result", "sink: .*gives labelled events. Give each"),
        ("source: {compare: {chatt: {model: openai/x}}}", "Did you mean 'chat'"),
        ("source: {loop: {model: openai/x, each_step: [snapshots]}}", r"each_step\[0\]: .*takes events"),
        ("source: {loop: {model: openai/x, stop_when: {step_limit: 0}}}", "stop_when: A step limit cannot"),
        ("source: {loop: {model: openai/x, compact: {model: openai/..}}}", "compact.model: .*not a model's"),
        ("operators: [{step_limit: 3}]", 'belongs under "stop_when"'),
        ("operators: [{budget: {dolars: 1}}]", r"operators\[0\].dolars: .*Did you mean 'dollars'"),
        ("operators: [{stop_at: [{regex: (}]}]", r"operators\[0\].patterns\[0\]: missing \)"),
        ("operators: [{run_tools: [ad]}]", "Did you mean 'add'"),
        ("operators:\n- redact:\n  - a\n  - 5", r"line 4, operators\[0\].patterns\[1\]"),
    ],
)
def test_mistakes(spec, says):
    with pytest.raises(SpecError, match=says):
        Pipeline.from_yaml(spec)


def test_what_is_to_be_redacted_is_not_drawn_and_a_literal_key_is_not_dumped():
    described = Pipeline(named(redact)(r"sk-\w+", re.compile("hunter2")))
    assert repr(described) == "<Pipeline redact(patterns=...)>"
    assert described.to_dict()["operators"] == [{"redact": {"patterns": [r"sk-\w+", {"regex": "hunter2"}]}}]
    with pytest.raises(SpecError, match="may be a key"):
        Pipeline(named(redact)("sk-0123456789abcdefghij")).to_dict()
