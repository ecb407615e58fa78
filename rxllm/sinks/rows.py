from rxllm.protocol.events import (
    Event,
    Labelled,
)
from rxllm.render.rows import Row, Tabulating
from rxllm.runtime.naming import in_specs
from rxllm.runtime.stream import Operator, operator


@in_specs("sink")
def rows() -> Operator[Event | Labelled, list[Row]]:
    """A dict for each event, for `pandas.DataFrame` or `polars.DataFrame`. docs/recording.md has the columns.

    `time` is the seconds from subscription to the event's arrival. Values are strings, numbers or `None`.
    """
    return operator(Tabulating)
