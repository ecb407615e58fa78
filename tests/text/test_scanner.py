import re

import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

from rxllm import MisuseError
from rxllm.text.patterns import as_literal, as_literal_and_regex, compile_patterns, merged
from rxllm.text.scanner import Scanner
from tests.support.streams import split

SOURCES = [
    *(
        "ab",
        "a+",
        "ab(ca)?",
        "a.*c|b",
        "(?s)a.*?c",
        r"\bab\b",
        r"a\B",
        "b$",
        "(?m)^a+$",
        r"c\Z",
        "^a",
        "[$)]+",
    ),
    *(
        "(?<=a)b+",
        "(?<!a)b",
        "a(?!bc)",
        "a(?=bc)",
        "(?:[ab]{2})+",
        r"(\w)\1",
        "(?i)AB",
        "(?x) a b # c",
        r"(?a)\w",
    ),
]


def spans(patterns, chunks):
    scanner, found, text = Scanner(compile_patterns(patterns, as_literal)), [], ""
    for kind, piece in [each for chunk in chunks for each in scanner.feed(chunk)] + scanner.feed("", True):
        if kind != "plain":
            found.append((len(text) if kind == "match" else found.pop()[0], len(text + piece)))
        text += piece
    assert text == "".join(chunks)
    return found


@given(chunks=st.lists(st.text("abc é\n", max_size=3), max_size=10), other=st.sampled_from(["x", *SOURCES]))
def test_any_cut_gives_the_matches_of_the_whole_text(chunks, other):
    for source in SOURCES:
        patterns = [re.compile(source), re.compile(other)]
        expected = merged(match.span() for each in patterns for match in each.finditer("".join(chunks)))
        assert spans(patterns, chunks) == expected


def test_a_repeated_group_that_ends_with_a_chunk():
    assert spans([re.compile("(?:[ab]{2})+")], ["abab", "ab"]) == [(0, 6)]


def test_context_outlasts_the_text_that_is_forgotten():
    assert spans([regex.compile(r"^.|(?<=k=)\d")], split("k=1 22 " * 300, 1)) == [
        (0, 1),
        *((at, at + 1) for at in range(2, 2100, 7)),
    ]


def test_a_long_match_is_not_scanned_for_each_chunk():
    assert spans([re.compile(r"(?s)<.*?>")], split("a<" + "x\n" * 500_000 + ">b", 4)) == [(1, 1_000_003)]


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ([], "at least one"),
        ([""], "not an empty string"),
        ([None], "not NoneType"),
        ([re.compile(b"a")], "of text"),
        ([r"\d*"], "matches the empty string"),
        (["hunter(2"], r"not a valid regular expression.*re\.escape"),
    ],
)
def test_bad_patterns(given, complaint):
    with pytest.raises(MisuseError, match=complaint) as raised:
        compile_patterns(given, as_literal_and_regex)
    assert "hunter" not in str(raised.value)
