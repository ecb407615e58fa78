import pytest
from hypothesis import given

from rxllm import MisuseError, sources
from rxllm.operators.think_tags import split_think_tags
from rxllm.protocol.errors import TRUNCATED
from rxllm.protocol.fragments import Annotation, End, Piece
from rxllm.protocol.parts import Citation, Reasoning, Text
from rxllm.protocol.tokens import estimate_tokens
from rxllm.protocol.usage import Usage
from tests.operators.text_streams import assembled, cut_texts, saying, shown_after_each, through
from tests.support.streams import collect, result


@pytest.mark.parametrize(
    ("text", "options", "parts"),
    [
        ("\n<think>\nHm.\n</think>\n\nYes.", {}, [Reasoning("Hm.\n"), Text("Yes.")]),
        ("<think>\n\n</think>\n\nYes.", {}, [Text("Yes.")]),
        ("a<think>b</think>\nc", {}, [Text("a"), Reasoning("b"), Text("\nc")]),
        ("<think>a<think>b</thi", {}, [Reasoning("a<think>b</thi")]),
        ("\n a < b </think> <thin", {}, [Text("\n a < b </think> <thin")]),
        (" ", {}, [Text(" ")]),
        ("Hm.</think>Yes.", {"starts_open": True}, [Reasoning("Hm."), Text("Yes.")]),
        ("<think>Hm.</think>Yes.", {"starts_open": True}, [Reasoning("Hm."), Text("Yes.")]),
        ("<r>Hm.</r><think>", {"tag": "r"}, [Reasoning("Hm."), Text("<think>")]),
    ],
)
def test_parts(text, options, parts):
    for deltas in ([text], text):
        assert list(result(saying(*deltas).pipe(split_think_tags(**options))).message.content) == parts


@given(cut_texts("<think>", "</think>", "<", "think>", "a", " ", "\n"))
def test_the_cuts_do_not_matter(deltas):
    cut, whole = (through(split_think_tags(), assembled(*each)) for each in (deltas, ["".join(deltas)]))
    assert cut[-1].message == whole[-1].message


def test_only_what_may_be_a_tag_is_held():
    assert shown_after_each(split_think_tags(), "a <t", "hi", "s") == ["a ", "", "<this"]


def test_later_parts_are_renumbered_and_the_count_of_tokens_stands():
    model = sources.fake(["<think>Hm.</think> Look.", sources.fake_call("look", at=1), Usage(700, 70)])
    events = collect(sources.chat(model, "Hi").pipe(split_think_tags()))
    assert [(event.index, event.content_type) for event in events if event.type == "content.start"] == [
        (0, "reasoning"),
        (1, "text"),
        (2, "tool-call"),
    ]
    assert estimate_tokens(events[0].input + events[-1].message) == 770


def test_a_failure_while_thinking():
    end = through(split_think_tags(), assembled("<think>Hm</", end=End(TRUNCATED)))[-1]
    assert (end.status, end.message.content) == ("failed", (Reasoning("Hm</"),))


def test_each_step_starts_afresh():
    events = through(split_think_tags(), assembled("<think>a") + assembled("b"))
    assert events[-1].message.content == (Text("b"),)


def test_a_server_that_has_split_it_already():
    events = through(split_think_tags(starts_open=True), assembled(Piece("reasoning", "Hm."), "Yes."))
    assert events[-1].message.content == (Reasoning("Hm."), Text("Yes."))


def test_citations_follow_their_text():
    cited = Annotation("text", citations=(Citation(url="u", start=19, end=22),))
    events = through(split_think_tags(), assembled("<think>Hm</think>a sky", cited))
    assert events[-1].message.content[1] == Text("a sky", (Citation(url="u", start=2, end=5),))


def test_a_tag_is_a_name():
    with pytest.raises(MisuseError, match="bare name"):
        split_think_tags("<think>")
