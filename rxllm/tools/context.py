"""What the program gives a tool, beside the model's arguments."""

from dataclasses import dataclass, field
from types import UnionType
from typing import Any, Generic, TypeVar, Union, get_args, get_origin

from rxllm.tools.hints import Scope
from rxllm.tools.metadata import split_annotated

T = TypeVar("T", covariant=True)


@dataclass(frozen=True)
class ToolContext(Generic[T]):
    """A parameter of this type is supplied by the program. The model can neither see nor set it.

    Args:
        value: What the run was given as `context=`.
        call_id: The id of the call that is being answered.

    Example:
        ```python
        from rxllm import ToolContext, tool

        @tool
        def price(item: str, context: ToolContext[dict[str, int]]) -> int:
            return context.value[item]

        assert list(price.spec.parameters["properties"]) == ["item"]
        assert price("rope", ToolContext({"rope": 12}, "call_1")) == 12
        ```
    """

    value: T = field(repr=False)  # it often holds secrets
    call_id: str


class _Placeholder(type):
    """Stands in for a name that only a type checker knows, however an annotation goes on to use it."""

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _placeholder(name)

    def __getitem__(cls, _arguments: object) -> Any:
        return cls


def _placeholder(name: str) -> Any:
    return ToolContext if name == "ToolContext" else _Placeholder(name, (), {})


def asks_for_context(annotation: Any, scope: Scope) -> bool:
    """Whether an annotation names `ToolContext`. Nothing is imported to find out."""
    try:
        return is_context(scope.evaluate(annotation, _placeholder))
    except (NameError, TypeError, SyntaxError, AttributeError):  # reading the schema reports these
        return False


def is_context(kind: Any) -> bool:
    """Whether a type is `ToolContext`, with or without an argument, `Annotated` or `| None`."""
    kind = split_annotated(kind)[0]
    base = get_origin(kind) or kind
    if base in (Union, UnionType):
        return any(map(is_context, get_args(kind)))
    return isinstance(base, type) and issubclass(base, ToolContext)
