from collections.abc import Callable
from typing import Any, TypeVar

from rxllm.runtime.flow import Flow
from rxllm.runtime.stage import Receiver, Stage
from rxllm.runtime.stream import Stream

T = TypeVar("T")


class Deferred(Stream[T]):
    """A stream that is built anew for each subscription, knowing its flow. It adds no cost to an event."""

    def __init__(self, build: Callable[[Flow], Stream[T]]) -> None:
        super().__init__(Stage)
        self._build = build

    def attach(self, receiver: Receiver[T], flow: Flow) -> Stage[Any, T]:
        return self._build(flow).attach(receiver, flow)
