from rxllm.protocol.events import Event
from rxllm.protocol.limits import check_seconds
from rxllm.protocol.store import Store
from rxllm.runtime.stream import Stream
from rxllm.stores.stored_stream import StoredStream


def from_store(store: Store, id: str, *, after: str | int | None = None, wait: float = 1) -> Stream[Event]:
    """A published stream, from its beginning or `after` a `Last-Event-ID`, and then as it is written.

    An unknown id gets `wait` seconds to appear. Whatever goes wrong, it ends with a failed `step.end`.
    Piped straight into `sinks.serve`, it is served with event ids and resumes by itself.
    """
    check_seconds(wait=wait, may_be_zero=True)
    return StoredStream(store, id, str(after or 0), wait)
