"""What `redact` hides where a part ends, and where `stop_at` cuts the text."""

import re

import pytest

from rxllm import ErrorInfo, Message, Reasoning, pipelines, sources
from rxllm.operators.redact import redact
from rxllm.operators.stop_at import stop_at
from rxllm.protocol.errors import TRUNCATED
from rxllm.protocol.fragments import End, Piece
from tests.operators.text_streams import assembled, deltas_of, saying, through
from tests.support.streams import collect, of_type, result, split

KEY = "sk-ABCDEF0123456789SECRET"


def in_parts(texts, size):
    return [each for text in texts for each in (*split(text, size), Piece("reasoning", "Hm."))]


@pytest.mark.parametrize("size", [1, 3, 100])
@pytest.mark.parametrize(
    ("pattern", "texts", "expected"),
    [
        (r"sk-\w+", ["It is sk-abc", "Next, the tide."], "It is #Next, the tide."),
        (r"sk-\w+", ["sk-abc", "Done"], "#Done"),
        (r"sk-\w+", ["sk-abc", "I'll look."], "#I'll look."),
        (r"sk-\w+", ["sk-abc", "Über uns"], "#Über uns"),
        (r"sk-\w+", ["sk-abc", "接下来查询潮汐" * 9], "#" + "接下来查询潮汐" * 9),
        (r"sk-\w+", ["s", "k-a", "bc", "Now sk-d", "Then."], "#Now #Then."),
        (r"sk-\S+", ["sk-abc.", "**Note:** done"], "#**Note:** done"),
        (r"sk-\S+", ["sk-abc", "## Tides"], "### Tides"),
        (r"pin: .*", ["pin: 12", "That is all.\nBye"], "#That is all.\nBye"),
        (r"[0-9a-fA-F]{6,}", ["c0ffee", "Before noon"], "#Before noon"),
        (r"[A-Z]\w+", ["Ann", "Bob is"], "## is"),
        # The rest of a secret goes with it.
        (r"sk-\w+", ["sk-abc", "def is it"], "# is it"),
        (r"sk-\w+", ["sk-abc", "DEF is it"], "# is it"),
        (r"sk-\w+", ["sk-abc", "Def9 is it"], "# is it"),
        (r"sk-\w+", ["sk-", "Next one"], "# one"),
        (r"sk-[\w-]+", ["sk-abc", "De-f9 is it"], "# is it"),
        (r"pin: .*", ["pin: red ", "Horse"], "#"),
        (r"pin: .*", ["pin: red", " Horse"], "#"),
        (r"密码\w+", ["密码是", "芝麻 好"], "# 好"),
        ([r"sk-\w+", "abcNext one"], ["sk-abc", "Next one."], "#."),
    ],
)
def test_a_whole_match_leaves_a_new_sentence_alone(pattern, texts, expected, size):
    operator = redact(pattern, replacement="#")
    events = through(operator, assembled(*in_parts(texts, size)))
    assert events[-1].message.text == "".join(deltas_of(events)) == expected
    sent = collect(sources.chat(sources.fake("."), Message.user(*texts)).pipe(operator))[0].input
    assert sent[0].text == expected


def test_a_new_sentence_that_is_cut_short_stays():
    events = assembled(*in_parts(["pin: 12"], 9), "That is p", end=End(TRUNCATED))
    assert through(redact("pin: .*", replacement="#"), events)[-1].message.text == "#That is #"


@pytest.mark.parametrize("size", [1, 100])
@pytest.mark.parametrize("at", range(1, len(KEY) - 2))
@pytest.mark.parametrize("pattern", [KEY, r"sk-\w{22}"])
def test_a_stop_inside_a_secret_shows_none_of_it(pattern, at, size):
    events = collect(saying(*split(f"It is {KEY}.", size)).pipe(stop_at(KEY[at : at + 3]), redact(pattern)))
    assert events[-1].message.text == "".join(deltas_of(events)) == "It is [redacted]"


@pytest.mark.parametrize("text", ["cats", "cats ", "It is 42", "Action: calculator", "sk-ABCDEF01"])
def test_a_stop_outside_a_secret_loses_nothing(text):
    hiding = redact(KEY, r"\d{16}", re.compile(r"\w+@\w+"))
    assert result(saying(f"{text}\nSeen: x").pipe(stop_at("\nSeen:"), hiding)).message.text == text


def test_a_stop_in_a_step_or_a_compared_stream_is_known_further_down():
    model, stop = sources.fake([Reasoning("Hm."), f"It is {KEY}"]), stop_at("BCD")
    looped = pipelines.loop(model, "Key?", each_step=[stop]).pipe(redact("other"), redact(KEY))
    compared = sources.compare({"a": sources.chat(model, "Key?").pipe(stop)}).pipe(redact(KEY))
    assert "sk-" not in repr([*collect(looped), *compared])


@pytest.mark.parametrize("lead", ["", "It is "])
@pytest.mark.parametrize("ending", ["BCD", ErrorInfo("network", "Cut.")])
def test_the_result_of_a_sub_agent_shows_no_short_beginning(lead, ending):
    def ask():
        return sources.chat(sources.fake([f"{lead}sk-A", ending]), "Key?").pipe(stop_at("BCD"))

    run = pipelines.loop(sources.fake(sources.fake_call("ask"), "Done."), "Hi", tools=[ask])
    events = collect(run.pipe(redact(KEY)))
    assert of_type(events, "tool.end") and "sk-" not in repr(events)


@pytest.mark.parametrize(("text", "expected"), [(KEY[:8], "[redacted]"), ("cats", "cats")])
def test_where_the_stop_is_unknown_only_a_long_beginning_goes(text, expected):
    stopped = Message("assistant", text, status="completed", provider_reason="stop_sequence")
    events = collect(sources.chat(sources.fake("."), ["Key?", stopped, "Go on."]).pipe(redact(KEY)))
    assert events[0].input[1].text == expected
