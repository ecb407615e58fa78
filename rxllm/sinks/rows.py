"""Collects a stream as a table."""

from rxllm.protocol.events import Event, Labelled
from rxllm.render.rows import Row, Tabulating
from rxllm.runtime.naming import in_specs
from rxllm.runtime.stream import Operator, operator


@in_specs("sink")
def rows() -> Operator[Event | Labelled, list[Row]]:
    """A dict for each event, for `pandas.DataFrame` or `polars.DataFrame`. docs/recording.md has the columns.

    `time` is the seconds from subscription to the event's arrival. Values are strings, numbers or `None`.

    Example:
        ```python
        from rxllm import sinks, sources

        table = await sources.chat(sources.fake("At noon."), "High tide?").pipe(sinks.rows())
        assert [row["text"] for row in table if row["type"] == "text.delta"] == ["At", " noon."]
        ```
    """
    return operator(Tabulating)
