"""Drops the beginning of a continuation where it repeats the end of the text before it."""

from itertools import starmap, takewhile
from operator import eq

_SURELY_REPEATED = 12  # characters; a shorter overlap may be chance


class Seam:
    """Holds the continuation back only while all of it could still be such a repeat.

    Args:
        before: The text so far.
        is_prefill: Whether the model was handed `before` to go on from, without its last white space.
            Otherwise it was asked to begin by repeating the last words.
    """

    def __init__(self, before: str, is_prefill: bool) -> None:
        self._before, self._is_prefill = before, is_prefill
        self._held: list[str] | None = []
        self._start = self._end = 0  # where the held text first occurs in `before`
        self.dropped = 0

    def feed(self, text: str) -> str:
        if self._held is None:
            return text
        self._held.append(text)
        text = text if self._end else text.lstrip()
        if self._before.startswith(text, self._end):
            self._end += len(text)
        else:
            words = "".join(self._held).lstrip()
            self._start = self._before.find(words, self._start)
            self._end = self._start + len(words)
        return self.flush() if self._start < 0 else ""

    def flush(self) -> str:
        held, self._held = self._held, None
        if held is None:
            return ""
        text = "".join(held)
        self.dropped = self._repeated(text)
        return text[self.dropped :]

    def _repeated(self, text: str) -> int:
        """How many characters at the start of `text` repeat the end of the text before."""
        before, words = self._before, text.lstrip()
        overlap = _overlap(before, words)
        if overlap and self._is_a_repeat(words[:overlap]):
            return len(text) - len(words) + overlap
        # The model may write the last white space again, having never been sent it.
        pairs = zip(before[len(before.rstrip()) :], text, strict=False)
        return len(list(takewhile(bool, starmap(eq, pairs))))

    def _is_a_repeat(self, overlap: str) -> bool:
        rest = self._before[: -len(overlap)]
        if self._is_prefill:
            # Some servers echo the prefill. Rows that are all alike only look like an overlap.
            came_twice = rest.rstrip().endswith(overlap.strip())
            is_periodic = came_twice or _overlap(overlap[1:], overlap) * 2 >= len(overlap)
            return not rest.strip() or (len(overlap) >= _SURELY_REPEATED and not is_periodic)
        begins_a_word = not rest[-1:].isalnum() and sum(map(str.isalpha, overlap)) > 1
        return len(overlap) >= _SURELY_REPEATED or begins_a_word or not rest.strip()


def _overlap(before: str, after: str) -> int:
    """The length of the longest end of `before` that `after` begins with, by Knuth, Morris and Pratt."""
    size = min(len(before), len(after))
    text = [*after[:size], None, *before[len(before) - size :]]
    borders = [0] * len(text)
    for at in range(1, len(text)):
        border = borders[at - 1]
        while border and text[at] != text[border]:
            border = borders[border - 1]
        borders[at] = border + (text[at] == text[border])
    return borders[-1]
