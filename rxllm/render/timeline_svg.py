"""Draws lanes as SVG. Marks are gathered by column, so the size does not grow with the number of events.

Notebooks show an SVG as an image, which cannot know the page's theme. So there is no background, and every
colour is a middle tone that reads on both white and black.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import floor, log10

from rxllm.protocol.json import well_formed
from rxllm.render.terminal import printable

_LEFT, _PLOT, _RIGHT = 250, 520, 175
_LANE, _AXIS, _COLUMN = 22, 26, 2
_INK, _FAILED = "#777d87", "#e0474c"
_COLOURS = {
    "text": "#2f81e0",
    "reasoning": "#9466e0",
    "refusal": "#d9558f",
    "tool-call": "#bd7412",
    "tool": "#1f9461",
}
_TITLES = {"request": "", "tool-call": "call", "tool": "run", "held": "tool"}


@dataclass
class Lane:
    """One line of the picture."""

    kind: str  # "request", "input", "tool", "held" (a call that waits or was denied), or a content type
    name: str
    label: str | None
    spans: list[tuple[float, float]]
    arrivals: list[float] = field(default_factory=list)
    note: str = ""
    failed: bool = False


def draw(lanes: list[Lane]) -> str:
    """The lanes on one axis of time, as an SVG document."""
    duration = max([0.001, *(end for lane in lanes for _, end in lane.spans)])
    width, bottom = _LEFT + _PLOT + _RIGHT, _LANE * len(lanes) + 4
    height = bottom + _AXIS
    return "".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" ',
            f'viewBox="0 0 {width} {height}" role="img" font-family="system-ui,sans-serif" font-size="12" ',
            f'fill="{_INK}"><title>When each part of the stream arrived</title>',
            *_axis(duration, bottom),
            *(_lane(lane, _LANE * at + 2, _PLOT / duration) for at, lane in enumerate(lanes)),
            "</svg>",
        ]
    )


def _axis(duration: float, bottom: int) -> Iterator[str]:
    unit = 10.0 ** floor(log10(duration / 6))
    step = next(unit * times for times in (1, 2, 5, 10) if duration / (unit * times) <= 8)
    for count in range(int(duration / step) + 1):
        x, seconds = _LEFT + round(count * step / duration * _PLOT), count * step
        reading = f"{seconds:g} s" if duration >= 1 else f"{seconds * 1000:g} ms"
        yield f'<path d="M{x} 0v{bottom + 4}" stroke="{_INK}" opacity=".25"/>'
        yield f'<text x="{x}" y="{bottom + 18}" text-anchor="middle">{reading}</text>'


def _lane(lane: Lane, top: int, scale: float) -> str:
    colour = _FAILED if lane.failed else _COLOURS.get(lane.kind, _INK)
    is_request = lane.kind == "request"
    title = _TITLES.get(lane.kind, lane.kind)
    bar_top, bar_height = (9, 4) if is_request else (4, 14)
    bars = "".join(
        f"M{left} {bar_top}h{right - left}v{bar_height}H{left}z" for left, right in _stretches(lane, scale)
    )
    opacity = 0.25 if lane.arrivals and lane.kind != "tool" else 0.7
    took = _seconds(lane.spans[0][1] - lane.spans[0][0]) if len(lane.spans) == 1 else ""
    return (
        f'<g transform="translate(0 {top})">'
        f'<svg width="{_LEFT - 10}" height="{_LANE}">'  # clips a name whose letters are wide
        f'<text x="{4 if is_request else 16}" y="15" font-weight="{600 if is_request else 400}">'
        f'<tspan fill="{colour}" font-weight="600">{title}</tspan> {_text(lane.name, 32 - len(title))}</text>'
        f'</svg><path d="{bars}" fill="{colour}" opacity="{opacity}"/>'
        f'<path d="{_ticks(lane, scale)}" stroke="{colour}" stroke-width="1.5"/>'
        f'<text x="{_LEFT + _PLOT + 12}" y="15">{took} <tspan fill="{colour}">{_text(lane.note, 16)}</tspan>'
        "</text></g>"
    )


def _stretches(lane: Lane, scale: float) -> list[tuple[int, int]]:
    """The lane's spans in pixels, joined where they touch."""
    joined: list[tuple[int, int]] = []
    for start, end in sorted(lane.spans):
        left, right = _x(start, scale), _x(end, scale) + _COLUMN
        if joined and left <= joined[-1][1]:
            earlier = joined.pop()
            left, right = earlier[0], max(right, earlier[1])
        joined.append((left, right))
    return joined


def _ticks(lane: Lane, scale: float) -> str:
    """A tick for each column in which something arrived, taller where more did."""
    counts = Counter(_x(time, scale) for time in lane.arrivals)
    most = max(counts.values(), default=1)
    return "".join(f"M{x + 1} 18v-{6 + round(8 * count / most)}" for x, count in counts.items())


def _x(time: float, scale: float) -> int:
    return _LEFT + int(time * scale / _COLUMN) * _COLUMN


def _seconds(seconds: float) -> str:
    return f"{seconds:,.1f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"


def _text(untrusted: str, limit: int) -> str:
    from html import escape

    words = " ".join(printable(well_formed(untrusted.lstrip()[: limit * 8])).split())
    words = re.sub("[\ufffe\uffff]", "\ufffd", words)  # XML has no way to write these two
    return escape(words if len(words) <= limit else words[: limit - 1] + "…")
