import pytest
from msgspec.structs import replace

from rxllm import File, Image, Message, ToolSpec, Transcript, Usage, estimate_tokens, normalize, sources
from tests.support.bodies import answer
from tests.support.streams import model_answering, result

SEVEN = "1234567"
TOOLS = [ToolSpec("tide", "x" * 700, {})]


@pytest.fixture
def counted():
    """Three messages of seven characters. The provider counted them as 1,050 tokens."""
    asked = normalize([Message.system(SEVEN), SEVEN])
    return asked + result(sources.chat(model_answering([answer(SEVEN, tokens=(1000, 50))]), asked)).message


@pytest.mark.parametrize(
    ("input", "tokens"),
    [
        ([], 0),
        (SEVEN, 2),
        ("12345678", 3),
        (Message.user(Image(b"x")), 1372),
        (Message.user(File(b"1234567", "text/csv")), 2),
    ],
)
def test_estimates(input, tokens):
    assert estimate_tokens(input) == tokens


def test_only_what_follows_a_reported_count_is_estimated(counted):
    assert (estimate_tokens(counted), estimate_tokens(counted + SEVEN)) == (1050, 1052)
    assert estimate_tokens(Transcript.from_json(counted.to_json())) == 1050


def test_a_reported_count_includes_the_tools(counted):
    assert (estimate_tokens(counted, TOOLS), estimate_tokens(SEVEN, TOOLS)) == (1050, 216)


def test_a_count_does_not_outlive_an_edit(counted):
    system, question, reply = counted
    assert estimate_tokens([system, "7654321", reply]) == 6
    assert estimate_tokens([question, reply]) == 4
    assert estimate_tokens([system, SEVEN, question, reply]) == 8
    assert estimate_tokens([system, question, replace(reply, content=("7654321",))]) == 6


def test_an_earlier_count_outlives_a_later_edit(counted):
    later = result(sources.chat(model_answering([answer(SEVEN, tokens=(2000, 1))]), counted + SEVEN)).message
    assert estimate_tokens([*counted, SEVEN, later]) == 2001
    assert estimate_tokens([*counted, "7654321", later]) == 1054


def test_an_estimated_usage_is_no_count():
    assert estimate_tokens(replace(Message.assistant(SEVEN), usage=Usage(900, 9, estimated=True))) == 2
