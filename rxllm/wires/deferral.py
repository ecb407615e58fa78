"""What a wire must know if its provider can keep a response running with no connection open."""

from typing import NamedTuple, Protocol

from rxllm.protocol.fragments import Frame


class Progress(NamedTuple):
    """What one frame says about such a response."""

    event: Frame | None  # for the translator; `None` if the frame only says that the work goes on
    response_id: str | None = None
    sequence: int | None = None  # its place in the stream, from which another connection can go on
    is_last: bool = False


class Deferral(Protocol):
    """The requests about a response that runs in the background. Paths are joined to the base URL."""

    def stream_path(self, response_id: str, after: int | None) -> str:
        """A GET of its events after this sequence number, or of all of them."""

    def status_path(self, response_id: str) -> str:
        """A GET of the response as one document."""

    def cancel_path(self, response_id: str) -> str:
        """A POST that stops it."""

    def read(self, frame: Frame, max_depth: int) -> Progress:
        """Reads an event, or that document. A frame that it cannot read is passed on as it is."""
