"""Spreads the pieces of a display over several outputs of a cell, and redraws only those that changed.

A front end replaces all of an output when it is updated, which shuts its folds and clears any selection.
Ideally each piece has its own output. But JupyterLab hides a cell's outputs after the 50th, so
only the first ones hold one piece each. The rest share a few outputs, which are merged as they run out.
"""

import re
from itertools import accumulate, pairwise
from math import comb
from typing import Any

from rxllm.render.notebook.cell import CellOutput
from rxllm.render.notebook.markup import QUIET, div, page

_SINGLE_OUTPUTS = 20
_MOST_OUTPUTS = 36  # the rest of the 50 are for whatever else the cell shows
_LARGE_PICTURE = re.compile(r"<img [^>]{20000,}+>")
_PICTURE_TO_COME = div(f"margin:8px 0 0;{QUIET}", "[an image, shown when the stream ends]")


class Layout:
    """The outputs of one display, in order."""

    def __init__(self, shell: Any, first: str) -> None:
        self._shell = shell
        self._outputs = [CellOutput(shell, page(first))]
        self._shown = [[first]]

    def draw(self, pieces: list[str], plain: str | None = None) -> int:
        """Shows the pieces. Gives the number of characters that had to be replaced.

        The last frame of a stream has its `plain` text, which goes in the last output.
        """
        groups = self._grouped(pieces, may_grow=plain is None and self._outputs[-1].is_latest)
        if plain is None:  # the last output is redrawn at every frame if it has to hold all that is new
            groups[-1] = [_LARGE_PICTURE.sub(_PICTURE_TO_COME, piece) for piece in groups[-1]]
        last = len(groups) - 1
        groups += [[]] * (len(self._outputs) - len(groups))
        replaced = 0
        for at, group in enumerate(groups):
            own_plain = plain if at == last else None
            if at == len(self._outputs):
                self._outputs.append(CellOutput(self._shell, _html(group)))
            elif group != self._shown[at] or own_plain:
                self._outputs[at].redraw(html := _html(group), own_plain or "")
                replaced += min(len(html), sum(map(len, self._shown[at])))
        self._shown = groups
        return replaced

    def stands_for(self, value: object) -> None:
        """Keeps `value` from being shown a second time, as the result of the cell."""
        self._outputs[0].stands_for(value)

    def _grouped(self, pieces: list[str], may_grow: bool) -> list[list[str]]:
        """The last two pieces are kept apart, since they are the growing text and the line of facts."""
        first = self._outputs[0].number
        room = max(_MOST_OUTPUTS - first if may_grow else 0, len(self._outputs))
        finished = max(len(pieces) - 2, 0)
        singles = min(max(_SINGLE_OUTPUTS - first, 0), finished)
        shared = _shares(finished - singles, _MOST_OUTPUTS - max(first, _SINGLE_OUTPUTS) - 2)
        starts = [*range(singles), *accumulate(shared, initial=singles), finished, len(pieces) - 1]
        starts = sorted(set(starts))[:room]
        return [pieces[start:end] for start, end in pairwise([*starts, len(pieces)])]


def _shares(count: int, outputs: int) -> list[int]:
    """How many of `count` pieces go in each output, so that each is sent few times as the count grows.

    The sizes are the count's digits in the combinatorial number system. Like a carry, one more piece changes
    only the last few. With 14 outputs, none of 3,000 pieces is sent over 4 times, nor of 100,000 over 7.
    """
    sizes = []
    for left in range(outputs, 0, -1):
        if count:
            top = left
            while comb(top + 1, left) <= count:
                top += 1
            sizes.append(comb(top, left))
            count -= sizes[-1]
    return sizes


def _html(group: list[str]) -> str:
    return page("".join(group)) if group else ""
