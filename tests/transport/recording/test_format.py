from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rxllm import MisuseError
from rxllm import operators as ops
from rxllm.sources.replay import replay
from rxllm.transport.recording.format import Chunk, Request, Response, encode, encode_header, read
from tests.support.streams import collect, of_type, result, text_of

VERSION_1 = Path(__file__).with_name("version-1.jsonl")  # never edit it: such files must open for ever
LINES = VERSION_1.read_text().splitlines()


def saved(tmp_path, content):
    path = tmp_path / "run.jsonl"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def test_version_1_opens():
    events = collect(replay(VERSION_1, speed=None).pipe(ops.accumulate_cost()))
    refused, answered = of_type(events, "step.end")
    assert (refused.error.kind, refused.error.request_id, refused.retrying) == ("rate-limit", "req-1", True)
    assert (answered.message.text, answered.message.model) == ("Grüß Café", "test/model")
    assert answered.total_cost.total == Decimal("0.00002")
    assert events[0].context_window == 8000


@pytest.mark.parametrize(
    "text",
    [
        "\r\n".join(LINES) + "\r\n",
        "\r".join(LINES),
        "\ufeff" + "\n".join(LINES),
        " \n\n".join(LINES) + "\n\n",
    ],
    ids=["crlf", "cr", "bom", "blank-lines"],
)
def test_what_editors_do_changes_nothing(tmp_path, text):
    assert read(saved(tmp_path, text)) == read(VERSION_1)


@given(st.lists(st.binary() | st.text().map(str.encode)))
def test_bytes_are_exact_in_an_ascii_file(tmp_path_factory, chunks):
    lines = [Request(0, 0, "p", "m", "w", ""), Response(0, 0, 200, {}), *(Chunk.of(0, 0, c) for c in chunks)]
    content = encode_header() + encode(lines)
    assert content.isascii()
    _, [exchange] = read(saved(tmp_path_factory.getbasetemp(), content))
    assert [chunk.data for chunk in exchange.chunks] == chunks


def test_a_file_cut_anywhere_opens_as_far_as_it_goes(tmp_path):
    whole = "\n".join([LINES[0], *LINES[6:]])
    outcomes = {}
    for size in range(len(LINES[0] + LINES[6]) + 1, len(whole), 7):
        end = result(replay(saved(tmp_path, whole[:size]), speed=None))
        outcomes[end.message.text, end.error and end.error.kind] = None
    assert list(outcomes) == [
        ("", "truncated-stream"),
        ("Grüß ", "truncated-stream"),
        ("Grüß Café", "truncated-stream"),
        ("Grüß Café", None),
    ]


def test_a_cut_file_that_an_editor_has_ended_with_a_line_break_opens(tmp_path):
    path = saved(tmp_path, "\n".join([*LINES[:9], LINES[9][:20], ""]))
    assert text_of(collect(replay(path, speed=None))) == "Grüß "


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([], "first line does not say"),
        (["data: {}"], "sources.from_file"),
        ([LINES[0].replace(": 1", ": 2"), *LINES[1:]], "its version is 2, and this rxllm reads 1"),
        (LINES[:1], "holds no request"),
        ([*LINES[:3], "<<<<<<< HEAD", *LINES[3:]], "line 4: JSON is malformed"),
        ([*LINES, *LINES], "line 14: Object missing required field `type`"),
        ([*LINES, LINES[1]], "line 14: exchange 0 begins twice"),
        ([*LINES, LINES[3]], "line 14: it is out of order"),
        ([LINES[0], *LINES[2:]], "line 2: exchange 0 has no request"),
        ([*LINES[:3], '{"type": "chunk", "id": 0, "at": 1}'], "line 4: a chunk has either"),
    ],
)
def test_damage_is_named(tmp_path, lines, message):
    with pytest.raises(MisuseError, match=f"run.jsonl: .*{message}"):
        collect(replay(saved(tmp_path, "\n".join(lines))))
