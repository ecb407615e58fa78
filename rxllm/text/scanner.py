"""Finds patterns in text that is still arriving, with the result that the whole text would give.

Text is held back only from the first place where more of it could change that result. Each pattern is
matched on its own, and matches that overlap are made one, so no pattern hides a part of another's match.
"""

from functools import reduce
from typing import Literal

from rxllm.text.patterns import Pattern, Span, merged
from rxllm.text.sentence_start import starts_sentence

# An "overlap" extends the match before it, so it gets no replacement of its own.
Stretch = tuple[Literal["plain", "match", "overlap"], str]

_LOOK_BEHIND = 256  # characters kept for patterns that look back
_SHORT = 256  # longer held text is scanned again only when it has grown by an eighth, so the work is linear


class Scanner:
    """Returns all the text that it is fed, cut into stretches that are plain or that match."""

    def __init__(self, patterns: list[Pattern]) -> None:
        self._patterns = patterns
        self._inert = reduce(frozenset.intersection, [pattern.inert for pattern in patterns])
        self._holding = False
        self._text = ""  # what is held, after a little of what went before
        self._fresh: list[str] = []
        self._until_scan = 0  # characters to wait for before the next scan
        self._emitted = 0  # how much of `_text` has been returned
        self._cursors = [0] * len(patterns)  # each pattern is decided up to here
        self._part_cursors: list[int] = []  # the same, for matches in the latest part taken alone
        self._part_start = 0
        self._spans: list[Span] = []
        # By pattern: the matches so far, where the last is whole at the end of a part but could go on.
        self._whole_at_edge: dict[int, list[Span]] = {}

    def feed(self, text: str, last: bool = False) -> list[Stretch]:
        if not self._holding and self._inert.issuperset(text):
            return [("plain", text)] if text else []
        self._fresh.append(text)
        self._until_scan -= len(text)
        return [] if self._until_scan > 0 and not last else self._scan(last, last)

    def end_part(self) -> list[Stretch]:
        """Marks the end of a part. A match may cross it, and a match in either part alone counts too.

        A match that is already whole here does not go on into a part that starts a new sentence.
        """
        self._part_cursors = self._part_cursors or self._cursors.copy()
        stretches = self._scan(text_ends=False, part_ends=True)
        edge = self._part_start = len(self._text)
        for at, pattern in enumerate(self._patterns):
            spans = list(pattern.spans(self._text, self._cursors[at])) if self._cursors[at] < edge else []
            if spans and spans[-1][1] == edge:
                self._whole_at_edge[at] = spans
        return stretches

    def undecided(self, following: str = "") -> str:
        """The end of the text, from where a match may have begun. Call `end_part` first.

        `following` is as much as is known of what came after the text.
        """
        if not following:
            return self._text[min(self._cursors) :]
        text, starts = self._text + following, []
        for pattern, cursor in zip(self._patterns, self._cursors, strict=True):
            starts.append(pattern.decided_until(text, cursor))
            starts += [start for start, end in pattern.spans(text, cursor) if end >= len(self._text)]
        return self._text[min(starts) :]

    def cut(self, following: str = "") -> list[Stretch]:
        """Ends a text that was cut short: what may have been the beginning of a match counts as one."""
        stretches = self.end_part()
        if beginning := self.undecided(following):
            self._spans.append((len(self._text) - len(beginning), len(self._text)))
        return stretches + self._scan(text_ends=True, part_ends=True)

    def _advance(self, cursors: list[int], offset: int, ends: bool) -> int:
        """Collects the matches now decided in the text from `offset`, and returns how far that is."""
        text = self._text[offset:]
        for at, pattern in enumerate(self._patterns):
            start = cursors[at] - offset
            end = len(text) if ends else pattern.decided_until(text, start)
            cursors[at] = end + offset
            if end > start and pattern.whole.search(text, start):
                self._spans += [(a + offset, b + offset) for a, b in pattern.spans(text, start) if a < end]
        return min(cursors)

    def _scan(self, text_ends: bool, part_ends: bool) -> list[Stretch]:
        text = self._text = self._text + "".join(self._fresh)
        self._fresh.clear()
        if self._whole_at_edge and not self._settle_edge(part_ends):
            return []
        decided = self._advance(self._cursors, 0, text_ends)
        if self._part_cursors:
            decided = min(decided, self._advance(self._part_cursors, self._part_start, part_ends))
        stretches = self._give_matches(decided) if self._spans else []
        if decided > self._emitted:
            stretches.append(("plain", text[self._emitted : decided]))
            self._emitted = decided
        held = len(text) - decided
        self._holding = held > 0
        self._until_scan = held // 8 if held > _SHORT else 0
        if decided > 2 * _LOOK_BEHIND:
            self._forget(decided - _LOOK_BEHIND)
        return stretches

    def _settle_edge(self, part_ends: bool) -> bool:
        """Ends matches with the last part if this one starts a sentence. False if it is too early to tell."""
        is_new = starts_sentence(self._text, self._part_start, part_ends)
        if is_new is None:
            return False
        if is_new:
            for at, spans in self._whole_at_edge.items():
                self._spans += spans
                self._cursors[at] = self._part_start
        self._whole_at_edge.clear()
        return True

    def _give_matches(self, decided: int) -> list[Stretch]:
        stretches: list[Stretch] = []
        spans, self._spans = merged(self._spans), []
        for start, end in spans:
            given = self._emitted
            if start > decided:
                self._spans.append((start, end))
            elif end > given:
                if start > given:
                    stretches.append(("plain", self._text[given:start]))
                stretches.append(
                    ("overlap" if start < given else "match", self._text[max(start, given) : end])
                )
                self._emitted = end
        return stretches

    def _forget(self, count: int) -> None:
        self._text = self._text[count:]
        self._emitted -= count
        self._cursors = [cursor - count for cursor in self._cursors]
        self._part_cursors = [cursor - count for cursor in self._part_cursors]
        self._part_start = max(self._part_start - count, 0)
        self._spans = [(start - count, end - count) for start, end in self._spans]
