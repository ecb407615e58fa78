"""Cuts text that is still arriving into words or sentences, in the same places however it arrives."""

import re
from typing import Literal

Unit = Literal["word", "sentence"]

# Scripts that put no space between words: Thai, Lao, Tibetan, Myanmar, Khmer, Chinese and Japanese.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff"
_STOP = "[.!?\u2026\u061f\u0964]"
_CLOSER = "[\"'\u201d\u2019\u00bb)\\]*]"
_WIDE_STOP = "[\u3002\uff01\uff1f\uff61]"

# The last character of a unit, and the length at which a unit ends anyway, so that nothing stalls.
UNITS: dict[str, tuple[str, int]] = {
    "word": (rf"(?<=\S)\s|[{_UNSPACED}]", 64),
    "sentence": (rf"(?<={_STOP})\s|(?<={_STOP}{_CLOSER})\s|(?<=\S)\n|{_WIDE_STOP}", 400),
}


class UnitCutter:
    def __init__(self, unit: Unit) -> None:
        ending, self._longest = UNITS[unit]
        self._find_end = re.compile(ending).search
        self._held = ""

    def feed(self, text: str) -> list[str]:
        searched, text = len(self._held), self._held + text
        units: list[str] = []
        start = 0
        while True:
            limit = start + self._longest
            last = self._find_end(text[start:limit], searched)
            end = start + last.end() if last else limit
            if end > len(text):
                self._held = text[start:]
                return units
            if not last:  # a piece that is judged alone should not end inside a word
                end = text.rfind(" ", end - self._longest // 4, end) + 1 or end
            units.append(text[start:end])
            start, searched = end, 0

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held
