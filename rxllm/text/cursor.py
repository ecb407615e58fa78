"""Lets a parser read text that is still arriving as if all of it were there.

The parser is a generator. Where it needs more text it yields, and it is resumed when some has come. So it
reads each character once, and decides the same however the text was cut.
"""

import re
from collections.abc import Generator
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")
Reading = Generator[None, None, T]


@cache
def _compiled(pattern: str) -> Any:
    import regex

    return regex.compile(pattern)


class Cursor:
    def __init__(self) -> None:
        self._text, self._at = "", 0
        self.has_ended = False
        self.ran_out = False  # the text ended inside something that `peek` was looking for
        self.taken: list[str] = []  # for the parser to clear

    def add(self, text: str) -> None:
        self._text, self._at = self._text[self._at :] + text, 0

    def take(self, count: int | None = None) -> str:
        """Consumes `count` characters, or by default all that have arrived."""
        text = self._text[self._at : None if count is None else self._at + count]
        self._at += len(text)
        self.taken.append(text)
        return text

    def next_character(self) -> Reading[str]:
        """Waits for the next character, and does not consume it. At the end of the text it is empty."""
        while self._at == len(self._text) and not self.has_ended:
            yield
        return self._text[self._at : self._at + 1]

    def take_arrived(self, characters: re.Pattern[str]) -> str:
        """Consumes a run of these characters, without waiting for more text."""
        match = characters.match(self._text, self._at)
        return self.take(match.end() - self._at) if match else ""

    def take_run(self, characters: re.Pattern[str]) -> Reading[str]:
        """Consumes a run of these characters, and waits until the run has ended."""
        pieces = []
        while (yield from self.next_character()) and (piece := self.take_arrived(characters)):
            pieces.append(piece)
        return "".join(pieces)

    def peek(self, pattern: str) -> Reading[re.Match[str] | None]:
        """Waits until it is known whether the pattern matches here, and consumes nothing.

        The pattern's length must be bounded, and no match of it may be the beginning of another.
        """
        while (match := _compiled(pattern).match(self._text, self._at, partial=True)) and match.partial:
            if self.has_ended:
                self.ran_out = True
                return None
            yield
        found: re.Match[str] | None = match
        return found

    def accept(self, pattern: str) -> Reading[re.Match[str] | None]:
        """As `peek`, but consumes the match."""
        if match := (yield from self.peek(pattern)):
            self.take(len(match[0]))
        return match
