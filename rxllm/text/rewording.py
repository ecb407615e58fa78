"""Changes the text of a finished part, and keeps what else it holds true."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar, cast

from msgspec.structs import replace

from rxllm.parsing.logprobs import tokens_outside
from rxllm.protocol.part_facts import Citation, Logprob
from rxllm.protocol.parts import Part, Reasoning, Refusal, Text

AnyPart = TypeVar("AnyPart", bound=Part)


class Splice(NamedTuple):
    """The old text from `start` to `end` gave way to `length` characters."""

    start: int
    end: int
    length: int = 0


def reworded(part: AnyPart, text: str, splices: Sequence[Splice] = ()) -> AnyPart:
    if not isinstance(part, Text | Reasoning | Refusal) or text == part.text:
        return part
    if isinstance(part, Text):
        moved = tuple(filter(None, (_moved(citation, splices) for citation in part.citations)))
        return cast(AnyPart, replace(part, text=text, citations=moved, logprobs=_kept(part, splices)))
    # The signature no longer fits, and encrypted content and provider data may hold the old text. Only the
    # boolean flags are kept: one of them marks a compaction's summary.
    flags = {key: value for key, value in (part.provider_data or {}).items() if isinstance(value, bool)}
    return cast(AnyPart, type(part)(text, provider_data=flags or None, timing=part.timing))


def _kept(part: Text, splices: Sequence[Splice]) -> tuple[Logprob, ...]:
    """The tokens left after one deletion. After any other change they would no longer spell the text."""
    if not part.logprobs or len(splices) != 1 or splices[0].length:
        return ()
    return tokens_outside(part.text, part.logprobs, splices[0].start, splices[0].end)


def _moved(citation: Citation, splices: Sequence[Splice]) -> Citation | None:
    """`None` if all of the text that it cites is gone."""
    if citation.start is None or citation.end is None:
        return citation
    start, end = citation.start, citation.end
    for splice in reversed(splices):
        growth = splice.length - (splice.end - splice.start)
        start = start + growth if start >= splice.end else min(start, splice.start)
        end = max(end, splice.end) + growth if end > splice.start else end
    is_gone = start == end and citation.start != citation.end
    return None if is_gone else replace(citation, start=start, end=end)
