from collections.abc import Iterator
from functools import partial
from os import PathLike
from pathlib import Path

from rxllm.runtime.iterables import READ_BYTES, Pulling, chunks_of
from rxllm.runtime.naming import in_specs
from rxllm.runtime.stream import Stream


@in_specs("source", "path")
def from_file(path: str | PathLike[str]) -> Stream[bytes]:
    """The bytes of a captured response body.

    Args:
        path: The file. If it is missing, this raises at once.

    Example:
        ```python
        from pathlib import Path

        from rxllm import pipelines, sinks, sources

        body = b'data: {"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]}\\n\\n'
        Path("reply.sse").write_bytes(body)
        source = sources.from_file("reply.sse")
        message = await source.pipe(pipelines.decode("openai-chat"), sinks.final_message())
        assert message.text == "Hi"
        ```
    """
    Path(path).stat()

    def read() -> Iterator[bytes]:
        with open(path, "rb", buffering=0) as file:
            yield from iter(partial(file.read, READ_BYTES), b"")

    return Stream(partial(Pulling, lambda: chunks_of(read())))
