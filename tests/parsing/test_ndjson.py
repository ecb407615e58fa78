import pytest
from hypothesis import given
from hypothesis import strategies as st

from rxllm.parsing.machine import event_too_large
from rxllm.parsing.ndjson import NdjsonFramer
from rxllm.protocol.fragments import End, Frame
from tests.support.streams import split


def frames(chunks, limit=1000):
    """Nothing is read after an `End`."""
    framer, found = NdjsonFramer(limit), []
    for chunk in chunks:
        for frame in framer.feed(chunk):
            found.append(frame)
            if isinstance(frame, End):
                return found
    return found + framer.flush()


def whole(text):
    return [Frame(text, whole_body=True)]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("", []),
        ("\ufeff\r\n \n", []),
        ('{"a":1}\n{"b":"é😀"}\n', [Frame('{"a":1}'), Frame('{"b":"é😀"}')]),
        ('\ufeff{"a":1}\r\n\r\n{"b":2}\r\n', [Frame('{"a":1}'), Frame('{"b":2}')]),
        ('\n\n{"a":"x\u2028y"}\n', [Frame('{"a":"x\u2028y"}')]),
        ('{"a":1}\n{"b":2}', [Frame('{"a":1}'), End(unterminated=Frame('{"b":2}'))]),
        ('{"a":1}\n{"b":', [Frame('{"a":1}')]),
        ('{"a":1}\nBad Gateway\n', [Frame('{"a":1}'), Frame("Bad Gateway")]),
        ('\ufeff{"a":1}', whole('{"a":1}')),
        ('{\n  "a": [\n{"b":2}\n]}\n', whole('{\n  "a": [\n{"b":2}\n]}')),
        ('{"a":{"b":2}\n}', whole('{"a":{"b":2}\n}')),
        ("\n<html>\n{}\n</html>\n", whole("<html>\n{}\n</html>")),
    ],
)
def test_frames_however_the_bytes_are_split(body, expected):
    body = body.encode()
    for size in range(1, len(body) + 2):
        assert frames(split(body, size)) == expected


def test_a_line_is_given_as_soon_as_it_ends():
    assert NdjsonFramer().feed(b'{"a":1}\n{"b') == [Frame('{"a":1}')]


def test_a_cut_inside_a_character_is_only_a_cut():
    assert frames(['{}\n{"a":"é'.encode()[:-1]]) == [Frame("{}")]


def test_a_stray_byte_fails_after_the_lines_before_it():
    first, end = frames([b'{}\n{"a":"\xff"}\n{}\n'])
    assert (first, end.error.kind) == (Frame("{}"), "invalid-response")
    assert "0xff" in end.error.message


@pytest.mark.parametrize("size", [1, 100])
def test_the_limit_is_for_one_line_or_a_whole_body(size):
    assert frames(split(b'{"a":1}\n' * 3, size), limit=7) == [Frame('{"a":1}')] * 3
    assert frames(split(b'{}\n{"a":12}\n', size), limit=7) == [Frame("{}"), event_too_large(7)]
    assert frames(split(b'{"a":12}\n', size), limit=7) == [event_too_large(7)]
    assert frames(split(b"<p>\n<p>\n<p>\n", size), limit=7) == [event_too_large(7)]


PIECES = st.sampled_from(
    [b"{", b"}", b"{}", b'"', b"\n", b"\r\n", b" ", b"\xef\xbb\xbf", b"\xc3\xa9", b"\xff"]
)


@given(st.lists(PIECES, max_size=20).map(b"".join), st.integers(1, 9), st.integers(2, 30))
def test_any_bytes_give_the_same_frames_however_split(body, size, limit):
    assert frames(split(body, size), limit) == frames([body], limit)
