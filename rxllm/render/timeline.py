"""A picture of when things happened: a lane for each request, each part and each run of a tool."""

from base64 import b64encode
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from rxllm.render.rows import Row
from rxllm.render.timeline_svg import Lane, draw

_MAX_LANES = 48


@dataclass(frozen=True)
class Timeline:
    """The picture that `sinks.timeline` gives. A notebook shows it.

    Attributes:
        svg: A whole SVG document, with no script and no link.

    Example:
        ```python
        from rxllm import sinks, sources

        timeline = await sources.chat(sources.fake("At noon."), "Tide?").pipe(sinks.timeline())
        assert "<svg" in timeline.svg
        ```
    """

    svg: str = field(repr=False)

    def _repr_svg_(self) -> str:
        return self.svg

    def _repr_html_(self) -> str:
        """JupyterLab shows no SVG output in an untrusted notebook, but does show an image in HTML."""
        return f'<img alt="timeline" src="data:image/svg+xml;base64,{b64encode(self.svg.encode()).decode()}">'


def picture(table: list[Row]) -> Timeline:
    """Draws the rows of a stream."""
    return Timeline(draw(_fitted(_lanes(table))))


def _lanes(table: list[Row]) -> list[Lane]:
    streams: dict[str | None, list[Lane]] = {}
    current: dict[tuple[object, ...], Lane] = {}
    ended: set[tuple[object, ...]] = set()  # the tools whose end is known, though their results come later
    sub_agents: dict[str | None, str] = {}  # the names of tools, by the label that a sub-agent would have
    for position, row in enumerate(table):
        if (subject := _subject(row, position)) is None:
            continue
        kind, which = subject
        label, time = row["label"], row["time"]
        key = (label, row["step"], kind, which)
        if key not in current:
            request = sub_agents.get(label) or label or row["model"] or "request"
            current[key] = Lane(
                kind, request if kind == "request" else row["name"] or "", label, [(time, time)]
            )
            streams.setdefault(label, []).append(current[key])
        lane = current[key]
        if key not in ended:
            lane.spans[0] = lane.spans[0][0], time
        if row["type"] == "tool.start":
            sub_agents[f"{label}/{which}" if label else row["call_id"]] = f"↳ {row['name']}"
        elif row["type"] == "tool.end":
            ended.add(key)
        _annotate(lane, row)
    return [lane for lanes in streams.values() for lane in lanes]


def _annotate(lane: Lane, row: Row) -> None:
    type, lane.failed = row["type"], row["error"] is not None
    if type.endswith((".delta", ".progress")):
        lane.arrivals.append(row["time"])
    elif type == "step.end":
        lane.note = row["reason"] or row["status"]
    elif type == "input":
        lane.name = row["text"]
    elif type in ("content.end", "tool.end", "tool.waiting"):
        lane.name = row["name"] or row["text"] or ""
        lane.note = "failed" if lane.failed else row["status"] or ""
        if row["status"] and lane.kind == "tool":  # it waits or was denied, so this is no run
            lane.kind = "held"


def _subject(row: Row, position: int) -> tuple[str, object] | None:
    """The kind of the row's lane, and a key that is unique among the step's lanes of that kind."""
    if row["type"].startswith("step."):
        return "request", None
    if row["type"] == "input":
        return "input", position
    if row["type"].startswith("tool.") or row["content_type"] == "tool-result":
        return "tool", row["call_id"]
    if row["index"] is not None:
        return row["content_type"] or row["type"].removesuffix(".delta"), row["index"]
    return None


def _fitted(lanes: list[Lane]) -> list[Lane]:
    """If there are too many lanes, merges those of one kind: in each labelled stream, or else across all."""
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
