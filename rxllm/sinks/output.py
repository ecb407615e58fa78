from collections.abc import Mapping
from typing import Any, TypeVar, overload

from rxllm.protocol.events import Event, StepEnd
from rxllm.runtime.naming import in_specs
from rxllm.runtime.sink import ResultSink, message_of
from rxllm.runtime.stream import Operator, operator
from rxllm.tools.output import read_output

T = TypeVar("T")


@overload
def output(kind: type[T]) -> Operator[Event, T]: ...
@overload
def output(kind: Mapping[str, Any]) -> Operator[Event, Any]: ...
@in_specs("sink", "kind")
def output(kind: Any) -> Operator[Event, Any]:
    """The answer as a validated object of the type or JSON Schema that the request had as `output=`.

    Raises `OutputError`, which keeps the raw text, if the answer is anything else.
    """
    return operator(lambda: _Validating(kind))


class _Validating(ResultSink[Any]):
    def __init__(self, kind: Any) -> None:
        self._kind = kind

    def conclude(self, end: StepEnd) -> Any:
        return read_output(message_of(end), self._kind)
