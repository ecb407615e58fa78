"""A picture of when things happened: a lane for each request, each part and each run of a tool."""

from base64 import b64encode
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from rxllm.render.rows import Row
from rxllm.render.timeline_svg import Lane, draw

_MAX_LANES = 48


@dataclass(frozen=True)
class Timeline:
    """A notebook shows it. `svg` is a whole SVG document, with no script and no link."""

    svg: str = field(repr=False)

    def _repr_svg_(self) -> str:
        return self.svg

    def _repr_html_(self) -> str:
        """JupyterLab shows no SVG output in an untrusted notebook, but does show an image in HTML."""
        return f'<img alt="timeline" src="data:image/svg+xml;base64,{b64encode(self.svg.encode()).decode()}">'


def picture(table: list[Row]) -> Timeline:
    return Timeline(draw(_fitted(_lanes(table))))


def _lanes(table: list[Row]) -> list[Lane]:
    streams: dict[str | None, list[Lane]] = {}
    current: dict[tuple[object, ...], Lane] = {}
    for row in table:
        if (subject := _subject(row)) is None:
            continue
        kind, which = subject
        label, time, type = row["label"], row["time"], row["type"]
        key = (label, row["step"], kind, which)
        if key not in current:
            name = (label or row["model"] or "request") if kind == "request" else row["name"] or ""
            current[key] = Lane(kind, name, label, [(time, time)])
            streams.setdefault(label, []).append(current[key])
        lane = current[key]
        lane.spans[0] = lane.spans[0][0], time
        if type.endswith((".delta", ".progress")):
            lane.arrivals.append(time)
        elif type == "step.end":
            lane.note = row["reason"] or row["status"]
        elif type == "content.end":
            lane.name = row["name"] or row["text"] or ""
            lane.note = "failed" if row["error"] is not None else ""
        lane.failed = row["error"] is not None
    return [lane for lanes in streams.values() for lane in lanes]


def _subject(row: Row) -> tuple[str, object] | None:
    """The kind of the row's lane, and what tells it from the step's other lanes of that kind."""
    if row["type"].startswith("step."):
        return "request", None
    if row["type"].startswith("tool.") or row["content_type"] == "tool-result":
        return "tool", row["call_id"]
    if row["index"] is not None:
        return row["content_type"] or row["type"].removesuffix(".delta"), row["index"]
    return None


def _fitted(lanes: list[Lane]) -> list[Lane]:
    """Too many lanes share one for each kind: within each labelled stream if that is enough, else overall."""
    if len(lanes) <= _MAX_LANES:
        return lanes
    by_stream = _merged(lanes, lambda lane: lane.label)
    return by_stream if len(by_stream) <= _MAX_LANES else _merged(lanes, lambda _: None)


def _merged(lanes: Iterable[Lane], label_of: Callable[[Lane], str | None]) -> list[Lane]:
    shared: dict[tuple[str | None, str], Lane] = {}
    for lane in lanes:
        label = label_of(lane)
        name = (label or "requests") if lane.kind == "request" else ""
        into = shared.setdefault((label, lane.kind), Lane(lane.kind, name, label, []))
        into.spans += lane.spans
        into.arrivals += lane.arrivals
        into.note = f"{len(into.spans):,} in all" if len(into.spans) > 1 else lane.note
    return list(shared.values())
