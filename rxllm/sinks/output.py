from collections.abc import Mapping
from typing import Any, TypeVar, overload

from rxllm.protocol.errors import MisuseError
from rxllm.protocol.events import Event, StepEnd
from rxllm.runtime.flow import Notice, RequestOptions
from rxllm.runtime.naming import in_specs
from rxllm.runtime.sink import ResultSink, message_of
from rxllm.runtime.stream import Operator, operator
from rxllm.tools.output import read_output

T = TypeVar("T")


@overload
def output(kind: type[T]) -> Operator[Event, T]: ...
@overload
def output(kind: Mapping[str, Any]) -> Operator[Event, Any]: ...
@overload
def output() -> Operator[Event, Any]: ...
@in_specs("sink", "kind")
def output(kind: Any = None) -> Operator[Event, Any]:
    """Gives the answer as a validated object.

    Args:
        kind: A type or a JSON Schema. By default it is the request's `output=`, and the result is untyped.

    Raises:
        OutputError: The answer is not whole, or does not fit. The error keeps its text.

    Example:
        ```python
        from rxllm import sinks, sources

        ports = sources.chat(sources.fake('["Orla", "Brisk"]'), "Name two ports.", output=list[str])
        assert await ports.pipe(sinks.output()) == ["Orla", "Brisk"]
        ```
    """
    return operator(lambda: _Validating(kind))


class _Validating(ResultSink[Any]):
    def __init__(self, kind: Any) -> None:
        self._kind = kind

    def notified(self, news: Notice) -> None:
        if self._kind is None and type(news) is RequestOptions:
            self._kind = news.output

    def conclude(self, end: StepEnd) -> Any:
        message = message_of(end)
        if self._kind is None:
            raise MisuseError(
                "sinks.output needs a type or a schema: give it one, or give the request output=."
            )
        return read_output(message, self._kind)
