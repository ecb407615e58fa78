import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rxllm.parsing.json_patches import Patch
from rxllm.parsing.partial_json import PartialJson
from tests.parsing.json_oracle import check_any_text, check_prefixes
from tests.support import shared
from tests.support.streams import split

TRICKY = st.text(st.sampled_from('a"\\/\n\té😀u0{]:, \u2028'), max_size=6)
DOCUMENTS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TRICKY,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TRICKY, inner, max_size=4),
    max_leaves=12,
)


def read(*fragments, **options):
    parser = PartialJson(**options)
    for fragment in fragments:
        parser.feed(fragment)
    return parser


def test_patches():
    parser = PartialJson()
    assert parser.feed('{"pa') == [Patch("set", (), {})]
    assert parser.feed('th": "a.') == [Patch("set", ("path",), ""), Patch("append", ("path",), "a.")]
    assert parser.feed("py") == [Patch("append", ("path",), "py")]
    assert parser.feed("") == []
    assert parser.feed('", "at": [1') == [Patch("set", ("at",), [])]
    assert parser.feed("2, null]") == [Patch("set", ("at", 0), 12), Patch("set", ("at", 1), None)]
    assert not parser.done
    assert parser.feed("}") == []
    assert (parser.value, parser.done, parser.error) == ({"path": "a.py", "at": [12, None]}, True, None)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("", None),
        ('{"a', {}),
        ('{"a":', {}),
        ('{"a": "', {"a": ""}),
        ("[1", []),
        ("[1.5e", []),
        ("[tru", []),
        ('["a\\', ["a"]),
        ('["a\\\\', ["a\\"]),
        ('["a\\u00e', ["a"]),
        ('["a\\ud83d', ["a"]),
        ('["a\\ud83d\\ude0', ["a"]),
        ('["a\\ud83d\\ude00', ["a😀"]),
        ('["a\ud83d', ["a"]),
        ('["a\ud83d\ude00', ["a😀"]),
        ('["a\\ud83d"', ["a\ufffd"]),
        ('["\\ude00\\ud83d\\n', ["\ufffd\ufffd\n"]),
        ('["\\\\ud83d', ["\\ud83d"]),
        ('["C:\\src\\users', ["C:\\src\\users"]),
        ('["a\nb\x00', ["a\nb\x00"]),
    ],
    ids=ascii,
)
def test_what_is_shown(text, value):
    assert read(text).value == read(*text).value == value


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[1,]", [1]),
        ('{"a":1]', {"a": 1}),
        ("{a", {}),
        ('{"a" 1', {}),
        ("[01]", []),
        ("[nul]", []),
        ("{} x", {}),
    ],
)
def test_a_fault_stops_reading(text, value):
    parser = read(text)
    assert parser.error
    assert parser.feed('"more", 2]') == []
    assert parser.value == value


def test_depth_limit():
    assert read("[[[]]]", max_depth=3).done
    assert read("[" * 100_000).error == "JSON is nested deeper than the limit of 200 (Limits.json_depth)"


def test_values_never_change_and_share_what_is_finished():
    parser, seen = PartialJson(), []
    for character in '{"a": [1, {"b": "xy"}], "c": [2, 3]}':
        parser.feed(character)
        seen.append((len(parser.patches), parser.value, copy.deepcopy(parser.value)))
    assert seen[-1][1]["a"] is seen[-8][1]["a"]
    for count, value, as_it_was in reversed(seen):
        assert value == as_it_was == parser.history.after(count)


def test_a_reader_may_fill_the_containers_of_patches():
    parser = PartialJson()
    parser.feed("[")[0].value.append("mine")
    assert parser.value == []


@pytest.mark.parametrize("path", shared.files("corpus/json/*.json"))
def test_every_prefix_of_the_corpus(path):
    text = path.read_text("utf-8")
    check_prefixes(text, repeats_keys="duplicated_key" in path.name)


@given(DOCUMENTS, st.booleans(), st.sampled_from([None, 1]))
def test_every_prefix_of_generated_documents(document, ascii_only, indent):
    check_prefixes(json.dumps(document, ensure_ascii=ascii_only, indent=indent))


@given(
    st.lists(st.sampled_from([*'"\\{}[]:,1-.eu\n', "\\ud83d", "\\ude00", "\ud83d", '["', '"]', "true"])),
    st.integers(1, 5),
)
def test_any_text_agrees_with_the_final_parse(tokens, size):
    check_any_text(split("".join(tokens), size))


@pytest.mark.parametrize("text", ['"' + "line\\n" * 100_000 + '"', "[" + "1," * 100_000 + "1]"], ids=len)
def test_large_documents(text):
    assert read(*split(text, 8)).value == json.loads(text)
