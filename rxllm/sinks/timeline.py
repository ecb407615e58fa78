"""Draws when things happened in a stream."""

from reactivex import Observable
from reactivex import operators as rx

from rxllm.protocol.events import Event, Labelled
from rxllm.render.timeline import Timeline, picture
from rxllm.runtime.naming import in_specs
from rxllm.runtime.stream import Operator, Stream, as_stream
from rxllm.sinks.rows import rows


@in_specs("sink")
def timeline() -> Operator[Event | Labelled, Timeline]:
    """When each part's tokens arrived, and when tools ran. The picture's size has a bound.

    Example:
        ```python
        from rxllm import sinks, sources

        picture = await sources.chat(sources.fake("At noon."), "High tide?").pipe(sinks.timeline())
        assert picture.svg.startswith("<svg")
        ```
    """

    def apply(source: Observable[Event | Labelled]) -> Stream[Timeline]:
        return as_stream(source.pipe(rows(), rx.map(picture)))

    return apply
