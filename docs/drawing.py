"""The shapes of the manual's diagrams, as SVG."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape

WIDTH, MARGIN, LANE_HEIGHT, LINE_HEIGHT = 800, 14, 84, 15

# A picture has its own background, so it stays readable on a page of the other colour scheme.
STYLE = """
svg { --paper: #fff; --ink: #1f2328; --line: #768390 }
svg { --grey: #eef1f4; --blue: #d5e8ff; --amber: #ffe7b0 }
@media (prefers-color-scheme: dark) {
  svg { --paper: #161b22; --ink: #f0f3f6; --line: #9198a1 }
  svg { --grey: #2d333b; --blue: #1b4070; --amber: #5e4310 }
}
text { font: 11.5px ui-monospace, Menlo, Consolas, monospace; fill: var(--ink) }
text { text-anchor: middle; white-space: pre }
.label { font: 13px system-ui, sans-serif; text-anchor: start }
.strong { font-weight: 700 }
rect, path { stroke: var(--line); fill: none }
path { stroke-width: 1.5 }
.paper { fill: var(--paper) } .grey { fill: var(--grey) }
.blue { fill: var(--blue) } .amber { fill: var(--amber) }
"""


@dataclass
class Marble:
    """One item of a stream, as a few short lines."""

    lines: Sequence[str]
    colour: str = "grey"


@dataclass
class Lane:
    """One stream: its marbles by column, and the column after which it completed."""

    label: str
    marbles: dict[int, Marble] = field(default_factory=dict)
    end: int | None = None


def marbles(operator: str, lanes: list[Lane]) -> str:
    """Draws the input, then the operator, then each output."""
    width = (WIDTH - 2 * MARGIN - 24) / (1 + max(column for lane in lanes for column in lane.marbles))
    operator_height = 46
    shapes = [pill(WIDTH / 2, LANE_HEIGHT + 28, WIDTH - 2 * MARGIN, Marble([operator], "paper"))]
    for row, lane in enumerate(lanes):
        y = 60 + row * LANE_HEIGHT + (operator_height if row else 0)
        shapes += [text(MARGIN, y - 36, lane.label, "label"), arrow(f"M{MARGIN} {y}H{WIDTH - MARGIN}")]
        for column, marble in lane.marbles.items():
            shapes.append(pill(MARGIN + (column + 0.5) * width, y, width - 10, marble))
        if lane.end is not None:
            shapes.append(
                f'<path d="M{MARGIN + (lane.end + 1) * width + 3:g} {y - 12}v24" style="stroke-width: 3"/>'
            )
    return picture(operator, len(lanes) * LANE_HEIGHT + operator_height + MARGIN, shapes)


def pill(x: float, y: float, width: float, marble: Marble) -> str:
    height = len(marble.lines) * LINE_HEIGHT + 12
    top = y - height / 2
    place = f'x="{x - width / 2:g}" y="{top:g}" width="{width:g}" height="{height}"'
    box = f'<rect class="{marble.colour}" {place} rx="12"/>'
    lines = (
        text(x, top + 17.5 + row * LINE_HEIGHT, line, "" if row else "strong")
        for row, line in enumerate(marble.lines)
    )
    return box + "".join(lines)


def text(x: float, y: float, content: str, style: str) -> str:
    return f'<text class="{style}" x="{x:g}" y="{y:g}">{escape(content, quote=False)}</text>'


def arrow(path: str) -> str:
    """The path must end heading right."""
    return f'<path d="{path}m-6 -4l6 4l-6 4"/>'


def picture(title: str, height: int, shapes: list[str]) -> str:
    size = f'width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size}>',
        f"<title>{escape(title)}</title><style>{STYLE}</style>",
        f'<rect class="paper" x="0.5" y="0.5" width="{WIDTH - 1}" height="{height - 1}" rx="8"/>',
        *shapes,
        "</svg>\n",
    ]
    return "\n".join(lines)
