"""The text operators together, and with the loop."""

import re

import pytest
import reactivex as rx
from hypothesis import given
from hypothesis import strategies as st
from reactivex.subject import Subject

from rxllm import ErrorInfo, pipelines, sources
from rxllm import operators as ops
from rxllm.operators.redact import redact
from rxllm.operators.smoothing import coalesce, smooth
from rxllm.operators.stop_at import stop_at
from rxllm.operators.think_tags import split_think_tags
from rxllm.protocol.parts import Reasoning, Text
from tests.support.streams import collect, of_type, on

OPERATORS = [
    smooth(),
    smooth("sentence", delay=1e-4),
    coalesce(1e-3),
    stop_at("END"),
    redact(r"sk-\w+"),
    split_think_tags(),
    split_think_tags(starts_open=True),
]
TEXTS = st.lists(st.sampled_from(["<think>", "</think>", "END", "sk-a", "a. ", " "]), max_size=5).map("".join)
ITEMS = st.one_of(
    TEXTS,
    TEXTS.map(Reasoning),
    TEXTS.map(lambda text: sources.fake_call("echo", text=text)),
    st.just(ErrorInfo("network", "sk-a was reset", retryable=True)),
)
CHAINS = st.lists(st.sampled_from(OPERATORS), max_size=3)


def echo(text: str) -> str:
    return text


def looping(*replies, **options):
    return pipelines.loop(sources.fake(*replies), "Hi", tools=[echo], max_retries=0, **options)


@given(st.lists(st.lists(ITEMS, max_size=4), max_size=3), CHAINS, CHAINS, st.integers(0, 40), st.booleans())
def test_any_chain_keeps_the_grammar_and_the_transcript(replies, inside, after, cancel_at, retries):
    signal, counter = Subject(), iter(range(10_000))
    source = looping(*replies, "Done.", each_step=[ops.retry(delay=0)] * retries + inside).pipe(
        *after,
        ops.cancel_on(signal),
        rx.operators.do_action(lambda _: next(counter) == cancel_at and signal.on_next(None)),
    )
    events = collect(source)
    shown = [end.message.content for end in of_type(events, "step.end")]
    for ending in of_type(events, "loop.end"):
        assert all(each.content in shown for each in ending.transcript if each.role == "assistant")
        calls = [call.id for each in ending.transcript for call in each.tool_calls]
        assert {result.call_id for each in ending.transcript for result in each.tool_results} <= set(calls)
    if after and after[-1] is OPERATORS[4]:
        assert not re.search(r"sk-\w", repr(events))


def test_redact_in_each_step_comes_before_tools_and_history():
    source = looping(
        sources.fake_call("echo", text="sk-a"),
        lambda sent: sent[-1].tool_results[0].content,
        each_step=[redact(r"sk-\w+", replacement="#")],
    )
    assert collect(source)[-1].transcript[-1].text == "#"


def test_redact_after_a_loop_leaves_the_loop_itself_alone():
    source = looping(
        sources.fake_call("echo", text="sk-a"), lambda sent: sent[-1].tool_results[0].content.upper()
    )
    events = collect(source.pipe(redact(r"sk-\w+")))
    assert "sk-a" not in repr(events)
    assert events[-1].transcript[-1].text == "SK-A"


@pytest.mark.parametrize("inside", [True, False])
def test_stop_at_ends_a_loop_before_a_later_call(inside):
    reply, stop = ["a END", sources.fake_call("echo", text="x")], stop_at(re.compile("END$"))
    events = collect(looping(reply, each_step=[stop]) if inside else looping(reply).pipe(stop))
    assert of_type(events, "tool.start") == []
    assert events[-1].reason == "stop"
    assert [each.content for each in events[-1].transcript] == [(Text("Hi"),), (Text("a "),)]


def test_think_tags_after_a_loop_reach_its_transcript():
    source = looping(["<think>a</think>", sources.fake_call("echo", text="x")], "<think>b</think>c")
    transcript = collect(source.pipe(split_think_tags()))[-1].transcript
    assert [(each.reasoning, each.text) for each in transcript] == [
        ("", "Hi"),
        ("a", ""),
        ("", ""),
        ("b", "c"),
    ]


def test_a_message_that_one_operator_left_alone_is_rewritten_by_the_next():
    assert collect(looping("a END").pipe(redact("absent"), stop_at("END")))[-1].transcript[-1].text == "a "


def test_a_paced_reader_can_stop_a_loop_before_its_next_request():
    signal = Subject()
    source = looping(["a b c d", sources.fake_call("echo", text="x")]).pipe(smooth(delay=0.005))
    events = collect(source.pipe(ops.cancel_on(signal), on("step.end", signal.on_next)))
    assert (len(of_type(events, "step.start")), events[-1].reason) == (1, "cancelled")


def test_a_redacted_summary_still_serves_for_compaction():
    history = [{"role": role, "content": "word " * 100} for role in ("user", "assistant") * 3] + ["Go on."]
    compaction = pipelines.Compaction(model=sources.fake("It is sk-a."), context_window=800, reserve=100)
    model = sources.fake(lambda sent: sent[0].text.splitlines()[-1])
    events = collect(pipelines.loop(model, history, compact=compaction, each_step=[redact(r"sk-\w+")]))
    assert events[-1].transcript[-1].text == "It is [redacted]."
