import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rxllm.protocol.json import JsonError, check_depth, dumps, dumps_in_pieces

values = st.recursive(
    st.none() | st.integers(-9, 9) | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2) | st.integers(0, 9), inner)
    ),
    max_leaves=20,
)


@given(st.dictionaries(st.text(max_size=3), values, max_size=3))
def test_a_body_encoded_in_pieces_is_the_same(body):
    assert dumps_in_pieces(body) == dumps(body)


def depth_of(value):
    items = value.values() if isinstance(value, dict) else value
    return 1 + max(map(depth_of, items), default=0) if isinstance(value, dict | list) else 0


TRICKY_TEXT = st.text('[]{}"\\é\x01\xff', max_size=6)


@given(
    st.recursive(TRICKY_TEXT, lambda inner: st.lists(inner) | st.dictionaries(TRICKY_TEXT, inner)),
    st.booleans(),
)
def test_the_depth_limit_is_exact_whatever_the_strings_hold(value, only_ascii):
    text, depth = json.dumps([value], ensure_ascii=only_ascii), depth_of([value])
    check_depth(text, depth)
    with pytest.raises(JsonError, match="deeper"):
        check_depth(text, depth - 1)
