"""Takes matches out of the parts of one kind in a message, which readers join into one text.

A match may begin in one part and end in a later one. So a part whose end could begin a match stays open until
the next part of its kind, or the end of the message, decides that.
"""

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from rxllm.protocol.messages import Message
from rxllm.protocol.parts import Part, Reasoning, Refusal, Text
from rxllm.text.rewording import Splice, reworded
from rxllm.text.scanner import Scanner, Stretch

if TYPE_CHECKING:
    from rxllm.text.redaction import Redactor


class Segment:
    """One part of a passage. `show` gets its clean text as that is decided, and `close` the clean part."""

    def __init__(self, show: Callable[[str], None], close: Callable[[Part], None]) -> None:
        self.show, self.close = show, close
        self.unscanned: list[str] = []  # it arrived while an earlier part was still open
        self.scanned = self.decided = 0  # characters
        self.shown: list[str] = []
        self.splices: list[Splice] = []
        self.part: Text | Reasoning | Refusal | None = None  # once it has ended


class Passage:
    def __init__(self, redactor: "Redactor") -> None:
        self._redactor = redactor
        self._scanner = Scanner(redactor.patterns)
        self._arriving: deque[Segment] = deque()  # the scanner reads the first of these
        self._open: deque[Segment] = deque()  # and gives its stretches to the first of these

    def add(self, show: Callable[[str], None], close: Callable[[Part], None]) -> Segment:
        segment = Segment(show, close)
        self._arriving.append(segment)
        self._open.append(segment)
        return segment

    def feed(self, segment: Segment, text: str) -> None:
        if segment is self._arriving[0]:
            segment.scanned += len(text)
            self._distribute(self._scanner.feed(text))
        else:
            segment.unscanned.append(text)

    def end(self, segment: Segment, part: Text | Reasoning | Refusal) -> None:
        segment.part = part
        while self._arriving and self._arriving[0].part:
            self._next_part()

    def finish(self, message: Message | None) -> None:
        """Gives out all that is held. `message` tells how the text ended; `None` is a broken stream."""
        while self._arriving:
            self._next_part()
        self._distribute(self._redactor.last_stretches(self._scanner, message))
        self._close_decided()

    def _next_part(self) -> None:
        self._arriving.popleft()
        self._distribute(self._scanner.end_part())
        self._close_decided()
        if self._arriving:
            self.feed(self._arriving[0], "".join(self._arriving[0].unscanned))

    def _distribute(self, stretches: list[Stretch]) -> None:
        """Gives each stretch to the part that it came from. One that crosses parts is split."""
        for kind, text in stretches:
            while text:
                segment = self._open[0]
                start = segment.decided
                room = segment.scanned - start
                shown, text = text[:room], text[room:]
                segment.decided += len(shown)
                if kind != "plain":  # the replacement goes in the part where the match begins
                    shown = self._redactor.replacement if kind == "match" else ""
                    kind = "overlap"
                    segment.splices.append(Splice(start, segment.decided, len(shown)))
                segment.shown.append(shown)
                segment.show(shown)
                if len(self._open) > len(self._arriving):
                    self._close_decided()

    def _close_decided(self) -> None:
        while len(self._open) > len(self._arriving) and self._open[0].decided == self._open[0].scanned:
            segment = self._open.popleft()
            if segment.part:
                part = reworded(segment.part, "".join(segment.shown), segment.splices)
                segment.close(self._redactor.annotations(part))
