from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rxllm.parsing.sse import SseFramer
from rxllm.protocol.fragments import End, Frame
from tests.parsing.sse_oracle import check, read
from tests.support.streams import split

BOM = b"\xef\xbb\xbf"
FAILS = "invalid-response"
RULES = {
    "LF, CR and CRLF": (b"data: a\n\ndata: b\r\rdata: c\r\n\r\n", [Frame("a"), Frame("b"), Frame("c")]),
    "mixed line ends": (b"data: a\r\ndata: b\n\rdata: c\r\r\n", [Frame("a\nb"), Frame("c")]),
    "no other line ends": ("data: a\u2028b\x85c\x0cd\n\n".encode(), [Frame("a\u2028b\x85c\x0cd")]),
    "a leading BOM": (BOM + b"data: a\n\n", [Frame("a")]),
    "only one BOM": (BOM + BOM + b"data: a\n\ndata: b\n\n", [Frame("b")]),
    "a later BOM": (b"data: " + BOM + b"\n\n" + BOM + b"data: b\n\n", [Frame("\ufeff")]),
    "comments": (b": hi\n\ndata: a\n:data: b\ndata: c\n\n", [Frame("a\nc")]),
    "no colon": (b"data\n\ndata\ndata\n\n", [Frame(""), Frame("\n")]),
    "one space is dropped": (b"data:a\n\ndata:  b: c \n\n", [Frame("a"), Frame(" b: c ")]),
    "unknown fields": (b"Data: a\ndata : b\n data: c\nfoo\ndata: d\n\n", [Frame("d")]),
    "the last event name": (b"event: x\ndata: a\nevent: y\n\ndata: b\n\n", [Frame("a", "y"), Frame("b")]),
    "an empty event name": (b"event: x\nevent:\ndata: a\n\nevent:\ndata: b\n\n", [Frame("a"), Frame("b")]),
    "a block with no data": (b"event: x\nid: 1\n\ndata: a\n\n", [Frame("a", id="1")]),
    "an id with NUL": (b"id: 1\n\nid: 2\0\ndata: a\n\n", [Frame("a", id="1")]),
    "an empty id": (b"id: 1\n\nid\ndata: a\n\n", [Frame("a", id="")]),
    "retry": (
        "retry: 5\n\nretry: 6x\nretry: -1\nretry: ²\nretry:\ndata: a\n\n".encode(),
        [Frame("a", retry=5)],
    ),
    "an error field": (b"error: a\nerror: b\n\n", [Frame("a\nb", "error")]),
    "a cut event": (b'data: a\n\ndata: {"b\n', [Frame("a")]),
    "a cut character": (b"data: a\n\ndata: \xe2\x82", [Frame("a")]),
    "no last blank line": (b"data: [DONE]\n", [End(unterminated=Frame("[DONE]"))]),
    "plain JSON": (BOM + b'{\r\n\r\n"data": 1}', [Frame('{\r\n\r\n"data": 1}', whole_body=True)]),
    "HTML": (b"<p>\n\ndatabase: down\n", [Frame("<p>\n\ndatabase: down\n", whole_body=True)]),
    "keep-alives, then JSON": (b": wait\n\n: wait\n\n{}", [Frame("{}", whole_body=True)]),
    "only comments": (b": wait\n\n", []),
    "a cut first field": (b"dat", []),
    "nothing": (b"", []),
    "invalid UTF-8": (b"data: a\n\ndata: \xff\n\ndata: b\n\n", [Frame("a"), FAILS]),
    "an invalid whole body": (b"\x1f\x8b\x08", [FAILS]),
}


@pytest.mark.parametrize(("body", "frames"), RULES.values(), ids=RULES)
def test_rule(body, frames):
    assert read(*split(body, 1)) == frames
    for cut in range(len(body) + 1):
        assert read(body[:cut], b"", body[cut:]) == frames


@pytest.mark.parametrize("ending", [b"\n\n", b"\r\r", b"\r\n\r", b"\n\r"])
def test_the_read_that_completes_an_event_delivers_it(ending):
    framer = SseFramer()
    assert framer.feed(b"data: a" + ending[:-1]) == []
    assert framer.feed(ending[-1:]) == [Frame("a")]


@pytest.mark.parametrize("size", [1, 2, 3, 100])
def test_the_limit_is_exact_however_the_reads_fall(size):
    body = BOM + b"data: 1234\n\n\ndata: 1234\r\n\r\ndata: 12345\n\n"
    assert read(*split(body, size), limit=10) == [Frame("1234"), Frame("1234"), FAILS]


@pytest.mark.parametrize("endless", [b"data: x", b"data: x\n", b": ping\n", b": ping\n\n", b"<p>\n\n", b"x"])
def test_endless_input_fails_at_the_limit(endless):
    framer = SseFramer(100)
    assert framer.feed(endless * (100 // len(endless))) == []
    (end,) = framer.feed(endless * 2)
    assert end.error.message == "One event is larger than the limit of 100 bytes (Limits.event_bytes)."


def test_keep_alives_between_events_do_not_add_up():
    assert read(b"data: a\n\n", *[b": ping\n\n"] * 100, b"data: b\n\n", limit=20) == [Frame("a"), Frame("b")]


def test_invalid_utf8_is_named():
    (end,) = SseFramer().feed(b"data: \xff\n\n")
    assert end.error.message == "The response is not valid UTF-8: it has a stray byte 0xff."


def test_a_large_event_in_small_reads():
    (frame,) = read(b"data: ", *[b"x" * 1000] * 60_000, b"\n\n", limit=64 << 20)
    assert len(frame.data) == 60_000_000


TOKENS = [b"data: ", b"data", b"event: ", b"id:", b"retry: ", b"error: ", b":", b" ", b"7", b"}", b"\0", BOM]
TOKENS += [b"\n", b"\n", b"\n\n", b"\n\n", b"\r", b"\r\n", "é".encode(), b"\xff", b"\ndata: x\n"]


@given(st.lists(st.sampled_from(TOKENS), max_size=40), st.sets(st.integers(0, 120)), st.integers(1, 60))
def test_any_split_agrees_with_the_reference(tokens, cuts, limit):
    body = b"".join(tokens)
    chunks = [body[start:end] for start, end in pairwise([0, *sorted(cuts), None])]
    check(chunks, limit)
    check(chunks, 1000)


LONG = b"x" * 70_000


@pytest.mark.parametrize(
    "event",
    [
        b"data: " + LONG,
        b"event: big\ndata: " + LONG,
        b"data: a\ndata: " + LONG,
        b"data: " + LONG + b"\nid: 1",
        b"data: \xff" + LONG,
    ],
    ids=["data", "named", "two lines", "a field after", "not UTF-8"],
)
@pytest.mark.parametrize("ending", [b"\n\n", b"\r\n\r\n", b"\r\r"])
def test_a_large_event_agrees_with_the_reference(event, ending):
    body = b"data: first\n\n" + event + ending + b"data: b\r\ndata: c\r\n\r\n"
    for cut in range(len(body) - 32, len(body)):
        for limit in (70_005, 70_006, 10**6):
            check([body[:69_000], body[69_000:cut], body[cut:]], limit)


@pytest.mark.parametrize(
    "odd", [b"data: a", b"data: a\ndata: b", b"data: \xff", b": ping", b"id: 1\ndata: a"]
)
def test_a_burst_agrees_with_the_reference(odd):
    usual = b"data: x\n\n" * 20
    check([usual + odd + b"\n\n" + usual, usual], 1000)
