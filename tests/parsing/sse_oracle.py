"""A plain reading of the event-stream rules, line by line, for the tests and for the fuzzer."""

import re
from codecs import BOM_UTF8, getincrementaldecoder

from rxllm.parsing.sse import SseFramer
from rxllm.protocol.fragments import End, Frame

FIELDS = (b"data", b"event", b"id", b"retry", b"error")


def read(*chunks, limit=1000):
    """The frames, up to the first failure, which is given as its kind."""
    framer, frames = SseFramer(limit), []
    for chunk in [*chunks, None]:
        for frame in framer.flush() if chunk is None else framer.feed(chunk):
            if isinstance(frame, End) and frame.error:
                return [*frames, frame.error.kind]
            frames.append(frame)
    return frames


def reference(body, limit):
    """`None` for a body that is not SSE, and is small enough to be handed on whole."""
    *whole, cut = lines_of(body[: limit + 1])
    if not any(line.partition(b":")[0] in FIELDS for line in [*whole, cut if b":" in cut else b""]):
        return ["invalid-response"] if len(body) > limit else None
    *lines, cut = lines_of(body)
    frames, block, kept = [], [], {}
    try:
        for line in lines:
            if line:
                block.append(line)
            else:
                frames += dispatch(within(limit, block).decode(), kept)
                block = []
        tail = within(limit, [*block, cut] if cut else block) + (b"" if cut else b"\n")
        last = dispatch(getincrementaldecoder("utf-8")().decode(tail), kept)
    except ValueError:
        return [*frames, "invalid-response"]
    return frames + [End(unterminated=each) for each in last if re.search(r"(}|\[DONE])\s*\Z", each.data)]


def lines_of(body):
    return re.split(rb"\r\n|\r|\n", body.removeprefix(BOM_UTF8))


def within(limit, lines):
    if len(block := b"\n".join(lines)) > limit:
        raise ValueError
    return block


def dispatch(block, kept):
    values = {"data": [], "error": [], "event": [""]}
    for line in block.split("\n"):
        field, value = re.fullmatch(r"([^:]*):? ?(.*)", line).groups()
        if field in values:
            values[field].append(value)
        elif field == "id" and "\0" not in value:
            kept["id"] = value
        elif field == "retry" and re.fullmatch(r"[0-9]{1,99}", value):
            kept["retry"] = int(value)
    named = [(values["data"], values["event"][-1] or None), (values["error"], "error")]
    return [Frame("\n".join(data), event, **kept) for data, event in named if data]


def check(chunks, limit):
    body = b"".join(chunks)
    frames, expected = read(*chunks, limit=limit), reference(body, limit)
    assert frames == read(body, limit=limit)
    if expected is None:
        assert frames in ([], ["invalid-response"]) or [frame.whole_body for frame in frames] == [True]
    else:
        assert frames == expected
