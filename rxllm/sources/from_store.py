from rxllm.protocol.events import Event
from rxllm.protocol.limits import check_seconds
from rxllm.protocol.store import Store
from rxllm.runtime.stream import Stream
from rxllm.stores.stored_stream import StoredStream


def from_store(store: Store, id: str, *, after: str | int | None = None, wait: float = 1) -> Stream[Event]:
    """Reads a stream that `sinks.publish` wrote, and follows it while it is still being written.

    If anything goes wrong, it ends with a failed `step.end`. Piped straight into `sinks.serve`, it is served
    with event ids, so a browser that reconnects goes on where it was.

    Args:
        store: The store that it was published to.
        id: The publication's id.
        after: A `Last-Event-ID`. Only later events are emitted.
        wait: Seconds to wait for an unknown id to appear.

    Example:
        ```python
        from rxllm import MemoryStore, sinks, sources

        store = MemoryStore()
        publication = await sources.chat(sources.fake("Hello."), "Hi").pipe(sinks.publish(store))
        message = await sources.from_store(store, publication.id).pipe(sinks.final_message())
        assert message.text == "Hello."
        ```
    """
    check_seconds(wait=wait, may_be_zero=True)
    return StoredStream(store, id, str(after or 0), wait)
