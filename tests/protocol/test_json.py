from hypothesis import given
from hypothesis import strategies as st

from rxllm.protocol.json import dumps, dumps_in_pieces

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
