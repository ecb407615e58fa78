import asyncio
import json
import pickle
import re
import sys
from dataclasses import dataclass
from itertools import accumulate, count, pairwise

import pytest
import reactivex as rx
from hypothesis import given
from hypothesis import strategies as st
from reactivex import operators as stock

from rxllm import ErrorInfo, MisuseError, ToolSpec, pipelines, sinks, sources
from rxllm.operators.redact import redact
from rxllm.operators.smoothing import coalesce
from rxllm.protocol.errors import TRUNCATED
from rxllm.protocol.events import (
    Labelled,
    LoopEnd,
    Raw,
    StepEnd,
    StepStart,
    ToolEnd,
    ToolEvent,
    ToolProgress,
    ToolStart,
    ToolWaiting,
    UserInput,
    whole_part,
)
from rxllm.protocol.fragments import Annotation, End, Finish, Piece, WholePart
from rxllm.protocol.messages import Message, WaitingCall
from rxllm.protocol.parts import Citation, File, Image, ProviderPart, Reasoning, Text, ToolCall, ToolResult
from rxllm.protocol.transcript import Transcript
from rxllm.text.patterns import merged
from tests.operators.text_streams import assembled, cut_texts, deltas_of, saying, shown_after_each, through
from tests.support import bodies
from tests.support.streams import acollect, collect, decoding, of_type, on, result, split

KEYS = redact(r"sk-\w+", replacement="#")


def arguments_through(operator, *fragments, ending=None):
    body = bodies.call(0, "c1", "f") + b"".join(bodies.call(0, arguments=each) for each in fragments)
    events = collect(decoding(body + (bodies.answer() if ending is None else ending)).pipe(operator))
    return events[-1].message.tool_calls[0], deltas_of(events, "tool-call.delta")


KEY = "sk-ABCDEF0123456789SECRET"
CUTS = [[End(TRUNCATED)], [End(cancelled="cancelled")], [Finish("length"), End()]]
TEXTS = cut_texts("sk-", "s", "k", "abc", " ", "-")


def in_parts(deltas):
    """Each delta is a text part of its own, and reasoning lies between them."""
    return [each for delta in deltas for each in (delta, Piece("reasoning", "Hm."))]


@given(TEXTS, st.booleans())
def test_a_finished_answer_loses_only_its_matches(deltas, apart):
    events = through(KEYS, assembled(*(in_parts(deltas) if apart else deltas)))
    text, key = "".join(deltas), re.compile(r"sk-\w+")
    stretches = [(0, len(text)), *(pairwise([0, *accumulate(map(len, deltas))]) if apart else ())]
    for start, end in reversed(
        merged(match.span() for each in stretches for match in key.finditer(text, *each))
    ):
        text = f"{text[:start]}#{text[end:]}"
    assert events[-1].message.text == text


@given(TEXTS, st.sampled_from(CUTS))
def test_a_cut_answer_also_loses_the_beginning_of_a_match(deltas, end):
    expected = re.sub(r"sk-\w+|s(k-?)?$", "#", "".join(deltas))
    events = through(
        redact(re.compile(r"sk-\w+"), replacement="#"), assembled(*deltas, *end[:-1], end=end[-1])
    )
    assert events[-1].message.text == expected


@pytest.mark.parametrize("at", [1, 12, len(KEY) - 1])
@pytest.mark.parametrize("between", [Reasoning("Hm."), sources.fake_call("f")])
def test_a_secret_that_spans_parts(at, between):
    script = [f"It is {KEY[:at]}", between, f"{KEY[at:]}."]
    events = collect(sources.chat(sources.fake(script), Message.user(*script[::2])).pipe(redact(KEY)))
    assert (
        "".join(deltas_of(events))
        == events[-1].message.text
        == events[0].input[0].text
        == "It is [redacted]."
    )


def test_parts_that_are_open_together_are_matched_in_the_order_of_the_message():
    events = through(
        KEYS, assembled(Piece("text", "a ", 1), Piece("text", "-b c", 2), Piece("text", "sk", 1))
    )
    assert events[-1].message.text == "".join(deltas_of(events)) == "a # c"


def test_a_match_that_a_part_has_on_its_own_still_counts():
    events = through(redact(r"\b\d{4}\b", replacement="#"), assembled(*in_parts(["pin", "1234", "ok"])))
    assert events[-1].message.text == "pin#ok"


def test_a_part_with_nothing_held_ends_at_once():
    events = assembled(*in_parts(["Fine."]))
    assert through(KEYS, events) == events


def test_a_stream_that_breaks_off_shows_no_beginning():
    cut = saying("It is ", KEY[:-1]).pipe(stock.take(4))
    assert cut.pipe(redact(KEY), sinks.result()).run().message.text == "It is [redacted]"


@pytest.mark.parametrize(
    "text", [f'{{"a": "{KEY[:-1]}', f'{{"a": "{KEY[:-1]}\\u00', f"{{a: {KEY[:-1]}", '{"a": 41111111']
)
def test_arguments_that_are_cut_show_no_beginning(text):
    call, deltas = arguments_through(redact(KEY, r"\d{16}"), *split(text, 5), ending=b"")
    assert call.arguments_text == "".join(deltas) == re.sub(r"sk-.*|\d+$", "[redacted]", text)


def test_a_cut_message_in_the_history_shows_no_beginning():
    history = ["Key?", Message("assistant", KEY[:-1], status="cancelled"), "Go on."]
    assert (
        collect(sources.chat(sources.fake("No."), history).pipe(redact(KEY)))[0].input[1].text == "[redacted]"
    )


def test_the_result_of_a_sub_agent_that_was_cut_shows_no_beginning():
    events = [
        *collect(decoding(bodies.calling(("c1", "f", {})))),
        ToolStart("c1"),
        *(ToolEvent("c1", event) for event in assembled(KEY[:9], KEY[9:-1], end=End(TRUNCATED))),
        ToolEnd("c1", "f", 1),
        *whole_part(0, ToolResult("c1", KEY[:-1])),
    ]
    assert "sk-" not in repr(through(redact(KEY), events))


def test_nothing_survives_in_calls_that_wait_or_in_steering():
    rewritten = ToolCall("c1", "sk-LEAK", {"signature": "sk-" + "LEAK" * 20}, "{}")
    said = Message("user", File(b"sk-LEAK", name="a.csv"), name="sk-LEAK")
    tools = Message.system(add_tools=[ToolSpec("f", "sk-LEAK", {"default": "sk-LEAK"})])
    waiting = (WaitingCall(rewritten, "sub-agent", (said,)),)
    message = Message("assistant", rewritten, waiting=waiting, provider_reason="sk-LEAK")
    events = [
        StepStart(input=Transcript((tools, message)), purpose="resume"),
        *whole_part(0, rewritten),
        StepEnd("completed", message, purpose="resume", compacted=Transcript((said,))),
        ToolWaiting(rewritten, "approval"),
        UserInput(said),
        LoopEnd("waiting", compacted=Transcript((said,)), pending=(rewritten,), undelivered=(said,)),
    ]
    assert b"LEAK" not in pickle.dumps(through(KEYS, events))
    assert b"LEAK" not in pickle.dumps(
        list(sinks.iterate(rx.from_iterable(Labelled("a", e) for e in events).pipe(KEYS)))
    )


def test_a_declared_tool_keeps_its_name():
    def tide2() -> str:
        return "Noon."

    model = sources.fake([sources.fake_call("tide2"), sources.fake_call("pin7")], "Done.")
    transcript = collect(pipelines.loop(model, "Hi", tools=[tide2], each_step=[redact(r"\d")]))[-1].transcript
    assert [call.name for call in transcript[1].tool_calls] == ["tide2", "pin[redacted]"]
    assert transcript[2].tool_results[0].content == "Noon."


async def test_a_long_history_gives_the_event_loop_turns(monkeypatch):
    monkeypatch.setattr(sys.modules[redact.__module__], "monotonic", count(step=0.001).__next__)
    turns, seen = count(), []

    def turn():
        if not seen:
            next(turns)
            asyncio.get_running_loop().call_soon(turn)

    turn()
    model = sources.fake(lambda sent: f"{len(seen)} seen")
    events = await acollect(sources.chat(model, ["sk-a"] * 500).pipe(KEYS, on("step.start", seen.append)))
    assert next(turns) > 50
    assert {message.text for message in events[0].input} == {"#"}
    assert events[-1].message.text == "1 seen"  # the request waited for step.start to be delivered


def test_only_what_may_be_a_match_is_held():
    assert shown_after_each(KEYS, "a s", "ky", " sk-a", "b", ". c") == ["a ", "sky", " ", "", "#. c"]


@pytest.mark.parametrize(
    ("patterns", "text", "expected"),
    [
        (["p4$$w0rd+"], "a p4$$w0rd+ b", "a [redacted] b"),
        ([re.escape("a(b")], "a(b", "[redacted]"),
        ([re.compile("key", re.IGNORECASE)], "KEY", "[redacted]"),
        (["abc", r"sk-\w+"], "sk-abcdef abc", "[redacted] [redacted]"),
        ([["abcd", "cdef"]], "abcdef!", "[redacted]!"),
        (["x", "red"], "x", "[redacted]"),
    ],
)
def test_patterns(patterns, text, expected):
    for deltas in ([text], text):
        assert result(saying(*deltas).pipe(redact(*patterns))).message.text == expected


def test_the_replacement_is_literal():
    assert result(saying("a").pipe(redact("(a)", replacement=r"\1"))).message.text == r"\1"
    with pytest.raises(MisuseError, match="is a string"):
        redact("a", replacement=str.upper)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r'{"a": "x\nsk-ab\u0063\n\u00e9"}', r'{"a": "x\n<\">\n\u00e9"}'),
        (r'{"a": "\ud83d\ude00 \u0073k-a", "sk-b": [true]}', r'{"a": "\ud83d\ude00 <\">", "<\">": [true]}'),
        (r'{"a": "p\"w\/d", "b": "C:\src"}', r'{"a": "<\">", "b": "C:\src"}'),
        ('{"a": [ 4111111 , 12]}', r'{"a": [ "<\">" , 12]}'),
    ],
)
@pytest.mark.parametrize("size", [1, 2, 5, 100])
def test_arguments_stay_json(text, expected, size):
    operator = redact(r"sk-\w+", 'p"w/d', r"\d{7}", replacement='<">')
    call, deltas = arguments_through(operator, *split(text, size))
    assert call.arguments_text == "".join(deltas) == expected
    assert call.arguments == json.loads(expected.replace(r"\src", r"\\src"))


def test_arguments_still_stream():
    assert arguments_through(KEYS, '{"a": "one ', "two sk-", 'x"}')[1] == ['{"a": "one ', "two ", '#"}']


@given(cut_texts(*'{}[]":, \\1', '{"a":"', "sk-x", "\\ud83d", "\\n"))
def test_no_match_survives_in_broken_arguments(fragments):
    call, deltas = arguments_through(KEYS, *fragments, ending=b"")
    assert "sk-x" not in repr(call) + "".join(deltas)
    assert arguments_through(redact("absent"), "".join(fragments), ending=b"")[0].arguments_text in "".join(
        fragments
    )


@pytest.mark.parametrize("ending", [None, b""])
def test_cumulative_arguments_show_no_beginning_of_a_secret(ending):
    fragments = ['{"a": "hun', '{"a": "hunter', '{"a": "hunter2"}']
    call, deltas = arguments_through(redact("hunter2"), *fragments, ending=ending)
    assert call.arguments_text == "".join(deltas) == '{"a": "[redacted]"}'


@pytest.mark.parametrize("ending", [None, b""])
@pytest.mark.parametrize("lead", [[], ["{"], [" ", "{}"]])
def test_coalescing_first_lets_no_beginning_of_a_secret_through(lead, ending):
    def both(source):
        return source.pipe(coalesce(60), redact("hunter2"))

    fragments = [*lead, '{"a": "h', '{"a": "hun', '{"a": "hunter', '{"a": "hunter2"}']
    call, deltas = arguments_through(both, *fragments, ending=ending)
    assert "hun" not in repr(call) + "".join(deltas)
    assert call.arguments_text == '{"a": "[redacted]"}'


def test_coalescing_still_joins_nested_objects():
    fragments = ['{"a": [', '{"b": 1},', '{"b": 2}', "]}"]
    assert arguments_through(coalesce(60), *fragments)[1] == ['{"a": [', '{"b": 1},{"b": 2}]}']


def test_only_changed_reasoning_loses_its_signature():
    def thought(text, key):
        facts = Annotation("reasoning", key, signature="sig", encrypted_content="x", provider_data={"id": 1})
        return Piece("reasoning", text, key), facts

    events = through(KEYS, assembled(*thought("sk-a", 1), *thought(" fine", 2)))
    assert events[-1].message.content == (Reasoning("#"), Reasoning(" fine", "sig", "x", {"id": 1}))


def test_citations_are_cleaned_and_follow_their_text():
    citation = Citation(url="http://a/?sk-a", title="sk-a", cited_text="sk-a", start=7, end=10)
    events = through(KEYS, assembled("sk-abc sky", Annotation("text", citations=(citation,))))
    assert events[-1].message.content == (
        Text("# sky", (Citation(url="http://a/?#", title="#", cited_text="#", start=2, end=5),)),
    )


def test_signatures_and_binary_data_are_left_alone():
    parts = (ProviderPart("x", {"thought_signature": "A" * 64 + "1234"}), Image(b"1234", "image/png"))
    assert through(redact(r"\d{4}"), assembled(*map(WholePart, parts)))[-1].message.content == parts


@dataclass
class Progress:
    line: str


def test_nothing_survives_in_any_event():
    data = {"deep": [{"sk-LEAK": "sk-LEAK"}]}
    call = ToolCall("c1", "f", data, provider_data=data)
    first = assembled(
        *(Piece(kind, text) for kind in ("reasoning", "refusal", "text") for text in ("sk-LE", "AK")),
        Annotation("text", citations=(Citation(provider_data=data),), provider_data=data),
        Raw({"delta": "LEAK"}),
        WholePart(ProviderPart("search", data)),
        WholePart(Image(url="http://a/sk-LEAK")),
    )
    calling = collect(decoding(bodies.calling(("c1", "f", data))))
    failed = assembled(end=End(ErrorInfo("auth", "Bad key sk-LEAK.")))
    attached = File(b"sk-LEAK", "text/plain", name="sk-LEAK")
    answer = ToolResult("c1", r'{"a": "\u0073k-LEAK"}', attachments=(attached,))
    history = Transcript(
        (
            Message.system("sk-LEAK", sections={"a": "sk-LEAK"}),
            Message.user("sk-LEAK"),
            first[-1].message,
            Message.assistant(call),
            Message.tool(answer),
        )
    )
    values = ("sk-LEAK", data, Progress("sk-LEAK"), KeyError("sk-LEAK"), b"sk-LEAK", {"sk-LEAK"})
    events = [
        *first,
        *calling,
        ToolStart("c1"),
        *(ToolProgress("c1", value) for value in values),
        *whole_part(0, answer),
        StepStart(input=history),
        *failed[1:],
        LoopEnd("failed", "sk-LEAK", history),
    ]
    clean = through(KEYS, events)
    assert not re.search("LE|AK", repr(clean))
    assert of_type(clean, "tool.progress")[2].value == {"line": "#"}
    assert clean[-1].transcript[2] == of_type(clean, "step.end")[0].message


def test_a_value_with_no_match_is_passed_as_it_is():
    value = {"a": (Progress("fine"), 1.5, b"\xff", object())}
    events = [*collect(decoding(bodies.calling(("c1", "f", {})))), ToolStart("c1"), ToolProgress("c1", value)]
    assert through(KEYS, events)[-1].value is value
