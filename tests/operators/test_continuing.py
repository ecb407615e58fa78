import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rxllm import Budget, MisuseError, Model, Rates, Text, pipelines, sinks, sources
from rxllm import operators as ops
from rxllm.text.seam import Seam
from tests.operators.text_streams import cut_texts
from tests.support import bodies
from tests.support.streams import _Reply, collect, of_type, result, split


def reply(text, finish="length", tokens=(100, 10)):
    end = {"choices": [{"delta": {}, "finish_reason": finish}]}
    end["usage"] = {"prompt_tokens": tokens[0], "completion_tokens": tokens[1]}
    return bodies.words(*split(text, 3)) + f"data: {json.dumps(end)}\n\ndata: [DONE]\n\n".encode()


def scripted(*replies, **fields):
    """A model, and the bodies of the requests that it gets."""
    sent = []

    async def transport(post):
        sent.append(json.loads(post.body))
        return _Reply([replies[min(len(sent), len(replies)) - 1]], 200, {})

    return Model(provider="test", id="m", wire="openai-chat", transport=transport, **fields), sent


def continued(model, *before, **options):
    return sources.chat(model, "Hi", **options).pipe(*before, ops.continue_on_length())


def test_a_model_is_asked_and_sinks_see_one_message():
    model, sent = scripted(reply("The tide is hi"), reply("tide is high at"), reply("high at noon.", "stop"))
    events = collect(continued(model, tools=[{"name": "f", "parameters": {}}], tool_choice="none"))
    (end,) = of_type(events, "step.end")
    assert (end.status, end.message.content) == ("completed", (Text("The tide is high at noon."),))
    assert [each["role"] for each in sent[2]["messages"]] == ["user", "assistant", "user"]
    assert (sent[2]["messages"][1]["content"], sent[2]["tool_choice"]) == ("The tide is high at", "none")


def test_a_prefill_goes_without_its_last_space():
    model, sent = scripted(reply("At "), reply(" noon.", "stop"), prefill=True)
    assert result(continued(model)).message.text == "At noon."
    assert sent[1]["messages"][-1] == {"role": "assistant", "content": "At"}


@pytest.mark.parametrize(
    ("before", "after", "is_prefill", "joined"),
    [
        ("It is inter", "international.", False, "It is international."),
        ("It is so", "\nIt is so late.", False, "It is so late."),
        ("Hel", "lo", False, "Hello"),
        ("It is 100", "0 m", False, "It is 1000 m"),
        ("It is very", " very late", True, "It is very very late"),
        ("It is ", "It is late", True, "It is late"),
        ("x = [" + "0, " * 9, " " + "0, " * 9 + "]", True, "x = [" + "0, " * 18 + "]"),
        ("Well, the tide is high", "the tide is high now", True, "Well, the tide is high now"),
    ],
)
def test_the_seam(before, after, is_prefill, joined):
    seam = Seam(before, is_prefill)
    assert before + "".join(map(seam.feed, after)) + seam.flush() == joined


@given(cut_texts("ab", "a", " ", "\n", "cdefgh"), cut_texts("ab", "a", " ", "\n", "cdefgh"), st.booleans())
def test_the_cuts_do_not_matter(before, deltas, is_prefill):
    cut, whole = Seam("".join(before), is_prefill), Seam("".join(before), is_prefill)
    assert "".join(map(cut.feed, deltas)) + cut.flush() == whole.feed("".join(deltas)) + whole.flush()


@pytest.mark.parametrize("costed_first", [True, False])
def test_each_request_is_priced_by_itself(costed_first):
    rates = Rates(input=10**6, output=0, request=1, tiers=[Rates(above=150, input=10**7, output=0)])
    model, _ = scripted(reply("a"), reply(" b", "stop"), rates=rates)
    cost = ops.accumulate_cost()
    end = result(continued(model, cost) if costed_first else continued(model).pipe(cost))
    assert (end.cost.total, end.usage.input_tokens, end.usage.context_tokens) == (202, 200, 110)


def test_there_is_a_limit():
    model, sent = scripted(reply("1"), reply("2"), reply("3"), reply("4"), reply("5"))
    end = result(continued(model))
    assert (end.reason, end.message.text, len(sent)) == ("length", "1234", 4)


@pytest.mark.parametrize(
    "cut",
    [
        bodies.words("So") + bodies.call(0, "c1", "f", '{"a": "x') + reply(""),
        reply('So <tool_call>{"name": "f", "arguments": {"a": "x'),
    ],
)
def test_a_cut_call_is_never_continued(cut):
    model, sent = scripted(cut, reply('"}}</tool_call>', "stop"))
    end = result(continued(model, ops.parse_tool_calls(), tools=[{"name": "f", "parameters": {}}]))
    assert (end.reason, end.message.tool_calls[0].arguments, len(sent)) == ("length", None, 1)


def test_a_continuation_that_fails_keeps_all_that_came():
    model, _ = scripted(reply("At"), bodies.words(" no"))
    end = result(continued(model))
    assert (end.status, end.message.text, end.usage.estimated) == ("failed", "At no", True)


@pytest.mark.parametrize(("broken", "steps"), [(bodies.words(" dusk"), 2), (b"", 1)])
def test_a_retry_repeats_only_the_continuation(broken, steps):
    model, sent = scripted(reply("At"), broken, reply(" noon.", "stop"))
    ends = of_type(collect(continued(model, ops.retry(delay=0))), "step.end")
    assert (len(ends), ends[-1].message.content, sent[1]) == (steps, (Text("At noon."),), sent[2])
    assert sum(len(end.usage.requests) or 1 for end in ends) == 3


def test_a_spent_budget_allows_no_continuation():
    model, sent = scripted(reply("At"), reply(" noon.", "stop"))
    budget = Budget(tokens=105)
    end = result(continued(model).pipe(ops.budget(budget)))
    assert (end.message.text, len(sent), budget.spent) == ("At", 1, 110)


def test_a_budget_charges_each_request_once():
    calling = bodies.call(0, "c1", "f", "{}") + reply("", "tool_calls")
    model, _ = scripted(reply("At"), calling, reply("At"), reply(" noon.", "stop"))
    budget = Budget(tokens=10**6)
    loop = pipelines.loop(model, "Hi", each_step=[ops.continue_on_length()])
    assert (result(loop.pipe(ops.budget(budget))).message.text, budget.spent) == ("At noon.", 440)


def test_a_json_answer_is_continued_as_text():
    model, sent = scripted(reply('{"a": [1, '), reply("2]}", "stop"))
    assert continued(model, output=dict[str, list[int]]).pipe(sinks.output()).run() == {"a": [1, 2]}
    assert "response_format" not in sent[1]


def test_a_secret_across_the_seam_is_redacted():
    model, _ = scripted(reply("It is sk-ABC"), reply("DEF.", "stop"))
    assert result(continued(model).pipe(ops.redact("sk-ABCDEF"))).message.text == "It is [redacted]."


def test_in_a_loop_it_belongs_in_each_step():
    model, _ = scripted(reply("At"), reply(" noon.", "stop"))
    end = collect(pipelines.loop(model, "Hi", each_step=[ops.continue_on_length()]))[-1]
    assert ([each.text for each in end.transcript], end.usage.input_tokens) == (["Hi", "At noon."], 200)
    with pytest.raises(MisuseError, match="each_step"):
        result(pipelines.loop(model, "Hi").pipe(ops.continue_on_length()))


def test_saved_bytes_cannot_be_asked_again():
    source = sources.from_bytes(reply("At")).pipe(pipelines.decode("openai-chat"), ops.continue_on_length())
    assert result(source).reason == "length"
