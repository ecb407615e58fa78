from collections.abc import (
    Iterator,
)
from functools import partial
from os import PathLike
from pathlib import Path

from rxllm.runtime.iterables import READ_BYTES, Pulling, chunks_of
from rxllm.runtime.naming import in_specs
from rxllm.runtime.stream import Stream


@in_specs("source", "path")
def from_file(path: str | PathLike[str]) -> Stream[bytes]:
    """A captured response body. A missing file raises at once."""
    Path(path).stat()

    def read() -> Iterator[bytes]:
        with open(path, "rb", buffering=0) as file:
            yield from iter(partial(file.read, READ_BYTES), b"")

    return Stream(partial(Pulling, lambda: chunks_of(read())))
