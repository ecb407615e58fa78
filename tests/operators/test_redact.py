import json
import re
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rxllm import ErrorInfo, MisuseError
from rxllm.operators.redact import redact
from rxllm.operators.smoothing import coalesce
from rxllm.protocol.errors import TRUNCATED
from rxllm.protocol.events import LoopEnd, Raw, StepStart, ToolProgress, ToolStart, whole_part
from rxllm.protocol.fragments import Annotation, End, Piece, WholePart
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import Citation, File, Image, ProviderPart, Reasoning, Text, ToolCall, ToolResult
from rxllm.protocol.transcript import Transcript
from tests.operators.text_streams import assembled, cut_texts, deltas_of, saying, shown_after_each, through
from tests.support import bodies
from tests.support.streams import collect, decoding, of_type, result, split

KEYS = redact(r"sk-\w+", replacement="#")


def arguments_through(operator, *fragments, ending=None):
    body = bodies.call(0, "c1", "f") + b"".join(bodies.call(0, arguments=each) for each in fragments)
    events = collect(decoding(body + (bodies.answer() if ending is None else ending)).pipe(operator))
    return events[-1].message.tool_calls[0], deltas_of(events, "tool-call.delta")


@given(
    cut_texts("sk-", "s", "k", "abc", " ", "-"), st.sampled_from([End(), End(TRUNCATED), End(cancelled="x")])
)
def test_any_cut_and_any_ending(deltas, end):
    assert through(KEYS, assembled(*deltas, end=end))[-1].message.text == re.sub(
        r"sk-\w+", "#", "".join(deltas)
    )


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

    events = through(KEYS, assembled(*thought("sk-a", 1), *thought("fine", 2)))
    assert events[-1].message.content == (Reasoning("#"), Reasoning("fine", "sig", "x", {"id": 1}))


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
