"""Finds the point at which text that is still arriving has fallen into a cycle.

Only exact repeats count, so rows that differ in one character never do. The text is looked at after fixed
numbers of characters, which keeps the work linear and the result the same however the text arrives.
"""

import re

_LOOK_EVERY = 512  # characters
_LEAST_CHARACTERS = 3000
_LEAST_REPEATS = 4
_LEAST_OF_DATA = 65_536  # real tables hold long runs of one value, as in "0, 0, 0"
_WINDOW = 16_384
_PROBE = _LEAST_CHARACTERS // 2

_CELL = r"(?:[-+]?\.?\d[\w.+-]*+|\\x\w\w|\\\d++|(?i:null|none|nan|nil|true|false|n/?a)\b)"
_A_CELL = re.compile(_CELL)
_SEPARATOR = re.compile(r"[\s,;|\\]")
_ONLY_CELLS = re.compile(rf"(?:{_CELL}|\\[nt]|[\W_])*+")


class CycleFinder:
    def __init__(self) -> None:
        self.period = 0  # the length of the cycle that was found
        self._backwards = ""  # the latest text, last character first
        self._fresh: list[str] = []
        self._until_look = _LOOK_EVERY
        self._run = 0  # characters for which the cycle is known to have lasted

    def feed(self, text: str) -> int | None:
        """How many characters of `text` it takes to be sure of a cycle, or `None` if there is none yet."""
        at = 0
        while len(text) - at >= self._until_look:
            self._fresh.append(text[at : at + self._until_look])
            at += self._until_look
            self._until_look = _LOOK_EVERY
            if self._is_stuck():
                return at
        self._fresh.append(text[at:])
        self._until_look -= len(text) - at
        return None

    def _is_stuck(self) -> bool:
        text = self._backwards = "".join(self._fresh)[::-1] + self._backwards[:_WINDOW]
        self._fresh.clear()
        self.period = period = text.find(text[:_PROBE], 1)
        needed = max(_LEAST_CHARACTERS, _LEAST_REPEATS * period)
        if period < 0 or needed > len(text) or not text.startswith(text[period:needed]):
            self._run = 0
            return False
        self._run = self._run + _LOOK_EVERY if self._run else needed
        return self._run >= _LEAST_OF_DATA or not _is_data(text[:period][::-1])


def _is_data(cycle: str) -> bool:
    """Whether it is values and separators, with no words. One character, or white space, is not data."""
    separator = _SEPARATOR.search(cycle)
    if not separator:
        return False
    row = cycle[separator.start() :] + cycle[: separator.start()]  # the cycle may begin inside a value
    return bool(_ONLY_CELLS.fullmatch(row) and _A_CELL.search(row))
