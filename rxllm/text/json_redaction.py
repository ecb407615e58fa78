"""Takes matches out of JSON text that is still arriving, and leaves it JSON.

Each key, string and number is matched on its own, and strings as they read once unescaped. Whatever does not
match keeps its spelling. From the first thing that is not JSON, the rest is held, and matched as plain text.
"""

import re
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

from rxllm.parsing.json_string import raw_offsets, settled_end, unescape
from rxllm.protocol.json import dumps
from rxllm.text.scanner import Scanner, Stretch

if TYPE_CHECKING:
    from rxllm.text.redaction import Redactor

_MARK = re.compile(r'["{}\[\],:]')
_BETWEEN_MARKS = re.compile(r"\s*+(?:true|false|null|(?P<number>-?\d[-+.\deE]*+))?\s*")


class JsonRedaction:
    def __init__(self, redactor: "Redactor") -> None:
        self._redactor = redactor
        self._replacement = dumps(redactor.replacement).decode()[1:-1]
        self._string: Scanner | None = None
        self._held: list[str] = []  # as it was spelt
        self._waiting = ""  # the start of an escape
        self._broken = False

    def feed(self, fragment: str) -> str:
        text, self._waiting = self._waiting + fragment, ""
        out: list[str] = []
        at = 0
        while at < len(text):
            if self._string:
                end = settled_end(text, at)
                closed = text.startswith('"', end)
                self._held.append(text[at:end])
                out.append(self._respelt(self._string.feed(unescape(text[at:end]), closed)))
                if not closed:
                    self._waiting = text[end:]
                    break
                self._string = None
            elif not self._broken and (mark := _MARK.search(text, at)):
                end = mark.start()
                self._held.append(text[at:end])
                out.append(self._scalar())
                if self._broken:
                    at = end
                    continue
                self._string = Scanner(self._redactor.patterns) if mark[0] == '"' else None
            else:
                self._held.append(text[at:])
                break
            out.append(text[end])
            at = end + 1
        return "".join(out)

    def flush(self) -> str:
        """JSON that stops inside a value was cut short, so the beginning of a match is replaced too."""
        if self._string:
            stretches = self._redactor.cut(self._string)
            ends_in_match = bool(stretches) and stretches[-1][0] != "plain"
            return self._respelt(stretches) + ("" if ends_in_match else self._waiting)
        rest = "".join(self._held)
        return self._redactor.text(rest, is_cut=bool(rest.strip()))

    def _scalar(self) -> str:
        text = "".join(self._held)
        scalar = _BETWEEN_MARKS.fullmatch(text)
        if not scalar:
            self._broken = True
            return ""
        self._held.clear()
        number = scalar["number"]
        if number and (clean := self._redactor.text(number)) != number:
            return text.replace(number, dumps(clean).decode())
        return text

    def _respelt(self, stretches: list[Stretch]) -> str:
        if not stretches:
            return ""
        raw = "".join(self._held)
        cuts = list(raw_offsets(raw, [0, *accumulate(len(text) for _, text in stretches)]))
        self._held = [raw[cuts[-1] :]]
        return "".join(
            raw[start:end] if kind == "plain" else self._replacement
            for (kind, _), (start, end) in zip(stretches, pairwise(cuts), strict=True)
            if kind != "overlap"
        )
