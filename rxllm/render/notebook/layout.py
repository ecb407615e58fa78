"""Spreads the pieces of a display over several outputs of a cell, and redraws only those that changed.

A front end replaces all of an output when it is updated, which shuts its folds and clears any selection.
Ideally each piece has its own output. But JupyterLab hides a cell's outputs after the 50th, so
only the first ones hold one piece each. Each later one holds twice as much as the one before.
"""

import re
from itertools import pairwise
from typing import Any

from rxllm.render.notebook.cell import CellOutput
from rxllm.render.notebook.markup import QUIET, div, page

_SINGLE_OUTPUTS = 20
_MOST_OUTPUTS = 36  # the rest of the 50 are for whatever else the cell shows
_FIRST_SHARED_SIZE = 1500  # characters
# A shared output is sent again whenever it gains a piece. So while a large one fills, its newest pieces wait
# in smaller ones after it, and move up only when they have reached these sizes.
_BATCH_SIZES = (64_000, 4000)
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
        starts, size, tail = [0], 0, max(len(pieces) - 2, 0)
        batches: dict[int, int] = {}  # where the last whole batch of each size ends
        for end, piece in enumerate(pieces[:tail], 1):
            size += len(piece)
            number = first + len(starts) - 1
            is_full = number < _SINGLE_OUTPUTS or size >= _FIRST_SHARED_SIZE << (number - _SINGLE_OUTPUTS)
            if is_full and number < _MOST_OUTPUTS - 3 - len(_BATCH_SIZES):
                starts.append(end)
                size, batches = 0, {}
            for batch in _BATCH_SIZES:
                if size and size % batch < len(piece):
                    batches[batch] = end
        starts = sorted({*starts, *batches.values(), tail, len(pieces) - 1})[:room]
        return [pieces[start:end] for start, end in pairwise([*starts, len(pieces)])]


def _html(group: list[str]) -> str:
    return page("".join(group)) if group else ""
