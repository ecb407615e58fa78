"""The seam between a request and whatever answers it: the network, a recording, a script."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from rxllm.protocol.events import StepEnd


@dataclass(frozen=True, slots=True)
class Post:
    """An HTTP POST. The names of `headers` are in lower case."""

    url: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)
    wire: str


class Reply(Protocol):
    """An open response. `headers` can be read by lower-case names."""

    @property
    def status(self) -> int: ...

    @property
    def headers(self) -> Mapping[str, str]: ...

    def read(self) -> Awaitable[bytes]:
        """The next bytes of the body, or none at its end."""

    async def close(self, outcome: StepEnd | None) -> None:
        """Called once. `outcome` is how the step ended, or `None` if its reader left before that."""


# A transport fails the step by raising `StreamError`, or a network library's own error.
Transport = Callable[[Post], Awaitable[Reply]]
