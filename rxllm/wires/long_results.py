"""Cuts tool results that would crowd out the context window.

A cut depends only on the results of its own turn and on the limit. So it is the same at every later step,
and the provider's cache still matches.
"""

from msgspec.structs import replace

from rxllm.protocol.parts import Part, ToolResult
from rxllm.protocol.transcript import Transcript

_Turn = dict[tuple[int, int], int]  # the length of each result, by the position of its message and part


def longest_results(transcript: Transcript) -> int:
    """The most characters that the results of one turn hold together."""
    longest = total = 0
    for message in transcript.messages:
        if message.role == "assistant":
            total = 0
            continue
        for part in message.content:
            if type(part) is ToolResult:
                total += len(part.content)
        if total > longest:
            longest = total
    return longest


def with_results_cut(transcript: Transcript, limit: int) -> Transcript:
    """A copy in which the results of each turn hold about `limit` characters at most."""
    messages = list(transcript.messages)
    turns: list[_Turn] = [{}]
    for at, message in enumerate(messages):
        if message.role == "assistant":
            turns.append({})
        for index, part in enumerate(message.content):
            if isinstance(part, ToolResult):
                turns[-1][at, index] = len(part.content)
    for turn in turns:
        share = _fair_share(sorted(turn.values()), limit)
        for at in {at for (at, _), length in turn.items() if length > share}:
            messages[at] = replace(
                messages[at], content=tuple(_cut(part, share) for part in messages[at].content)
            )
    return Transcript(tuple(messages))


def shortened(text: str, limit: int) -> str:
    """The start and the end of a text that is longer than `limit`, around a note that says so."""
    tail = limit // 4
    note = f"\n[{len(text) - limit:,} of {len(text):,} characters were cut here, to fit the context.]\n"
    if len(text) <= limit + len(note):
        return text
    return text[: limit - tail] + note + text[len(text) - tail :]


def _fair_share(lengths: list[int], limit: int) -> int:
    """The length to cut to. What a short result does not use is shared among the longer ones."""
    left = limit
    for done, length in enumerate(lengths):
        if length > (share := left // (len(lengths) - done)):
            return share
        left -= length
    return limit


def _cut(part: Part, share: int) -> Part:
    return replace(part, content=shortened(part.content, share)) if isinstance(part, ToolResult) else part
