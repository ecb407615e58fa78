import re
from itertools import chain, repeat

import pytest
from hypothesis import given

from rxllm import ErrorInfo, sources
from rxllm import operators as ops
from rxllm.operators.stop_at import stop_at
from rxllm.protocol.errors import TRUNCATED
from rxllm.protocol.fragments import Annotation, End, Piece
from rxllm.protocol.parts import Citation, Reasoning, Text
from tests.operators.text_streams import assembled, cut_texts, saying, shown_after_each, through
from tests.support import bodies
from tests.support.streams import collect, decoding, model_answering, result


@given(cut_texts("END", "EN", "E", "a.b", "axb", " ", "12", "3"))
def test_the_text_is_cut_before_the_first_match(deltas):
    expected = re.split(r"END|a\.b|\d{3}\b", "".join(deltas))[0]
    operator = stop_at("END", ["a.b", re.compile(r"\d{3}\b")])
    for end in (result(saying(*deltas).pipe(operator)), through(operator, assembled(*deltas))[-1]):
        assert (end.status, end.reason, end.message.text) == ("completed", "stop", expected)
        assert (end.message.status, end.message.reason) == ("completed", "stop")


def test_only_what_may_be_a_match_is_held():
    assert shown_after_each(stop_at("END"), "a E", "N", "E", "x EN", "D b") == ["a ", "", "EN", "Ex ", ""]


def test_an_endless_source_is_stopped():
    model = model_answering(chain([bodies.words("one END")], repeat(bodies.words("more"))))
    assert result(sources.chat(model, "Hi").pipe(stop_at("END"))).message.text == "one "


def test_no_later_part_survives():
    body = bodies.words("a END") + bodies.calling(("c1", "delete", {}))
    for events in (
        collect(decoding(body, include_raw=True).pipe(stop_at(re.compile("END$")))),
        through(stop_at("END"), collect(decoding(body))),
    ):
        assert (events[-1].reason, events[-1].message.content) == ("stop", (Text("a "),))


def test_a_call_that_was_open_is_cut_off():
    body = bodies.call(0, "c1", "delete", "{}") + bodies.answer("END", finish="tool_calls")
    (call,) = result(decoding(body).pipe(stop_at("END"))).message.tool_calls
    assert (call.arguments, call.arguments_text) == (None, "{}")


def test_reasoning_is_not_searched():
    signed = Annotation("reasoning", signature="sig")
    events = through(stop_at("END"), assembled(Piece("reasoning", "END"), signed, "aEND"))
    assert events[-1].message.content == (Reasoning("END", "sig"), Text("a"))


def test_citations_of_what_was_cut_go():
    citations = (Citation(url="kept", start=0, end=9), Citation(url="gone", start=6, end=9))
    events = through(
        stop_at(re.compile("END.*")), assembled("ab END cd", Annotation("text", None, citations))
    )
    assert events[-1].message.content == (Text("ab ", (Citation(url="kept", start=0, end=3),)),)


@pytest.mark.parametrize("end", [End(TRUNCATED), End(cancelled="cancelled")])
def test_with_no_match_the_ending_stands(end):
    events = assembled("a EN", end=end)
    assert through(stop_at("END"), events)[-1] == events[-1]


def test_a_step_that_matched_is_not_retried():
    model = sources.fake(["a END", ErrorInfo("network", "reset", retryable=True)], "b")
    retried = sources.chat(model, "Hi").pipe(ops.retry(delay=0))
    recorded = collect(retried)
    assert [event.type for event in through(stop_at(re.compile("END$")), recorded)] == [
        "step.start",
        "content.start",
        "text.delta",
        "text.delta",
        "content.end",
        "step.end",
    ]
