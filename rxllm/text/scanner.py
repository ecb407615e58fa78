"""Finds patterns in text that is still arriving, with the result that the whole text would give.

Text is held back only from the first place where more of it could change that result. Each pattern is
matched on its own, and matches that overlap are made one, so no pattern hides a part of another's match.
"""

from functools import reduce
from typing import Literal

from rxllm.text.patterns import Pattern, Span, merged

# "overlap" is more of the last match: the end of one that was decided later, and began inside it.
Stretch = tuple[Literal["plain", "match", "overlap"], str]

_LOOK_BEHIND = 256  # characters kept for patterns that look back
_SHORT = 256  # longer held text is scanned again only when it has grown by an eighth, so the work is linear


class Scanner:
    """Gives back all that it is fed, in stretches."""

    def __init__(self, patterns: list[Pattern]) -> None:
        self._patterns = patterns
        self._inert = reduce(frozenset.intersection, [pattern.inert for pattern in patterns])
        self._holding = False
        self._text = ""  # what is held, after a little of what went before
        self._fresh: list[str] = []
        self._owed = 0  # characters to wait for before the next scan
        self._given = 0
        self._cursors = [0] * len(patterns)  # each pattern is decided up to here
        self._spans: list[Span] = []

    def feed(self, text: str, last: bool = False) -> list[Stretch]:
        if not self._holding and self._inert.issuperset(text):
            return [("plain", text)] if text else []
        self._fresh.append(text)
        self._owed -= len(text)
        if self._owed > 0 and not last:
            return []
        text = self._text = self._text + "".join(self._fresh)
        self._fresh.clear()
        cursors = self._cursors
        for at, pattern in enumerate(self._patterns):
            start = cursors[at]
            cursors[at] = end = len(text) if last else pattern.decided_until(text, start)
            if end > start and pattern.whole.search(text, start):
                self._spans += [span for span in pattern.spans(text, start) if span[0] < end]
        decided = min(cursors)
        stretches = self._give_matches(decided) if self._spans else []
        if decided > self._given:
            stretches.append(("plain", text[self._given : decided]))
            self._given = decided
        held = len(text) - decided
        self._holding = held > 0
        self._owed = held // 8 if held > _SHORT else 0
        if decided > 2 * _LOOK_BEHIND:
            self._forget(decided - _LOOK_BEHIND)
        return stretches

    def _give_matches(self, decided: int) -> list[Stretch]:
        stretches: list[Stretch] = []
        spans, self._spans = merged(self._spans), []
        for start, end in spans:
            given = self._given
            if start > decided:
                self._spans.append((start, end))
            elif end > given:
                if start > given:
                    stretches.append(("plain", self._text[given:start]))
                stretches.append(
                    ("overlap" if start < given else "match", self._text[max(start, given) : end])
                )
                self._given = end
        return stretches

    def _forget(self, count: int) -> None:
        self._text = self._text[count:]
        self._given -= count
        self._cursors = [cursor - count for cursor in self._cursors]
        self._spans = [(start - count, end - count) for start, end in self._spans]
