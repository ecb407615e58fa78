"""What a spec can name, apart from our own functions, which each say so with `in_specs`."""

from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

from reactivex import Observable

from rxllm.operators.budget import Budget
from rxllm.pipelines.agent.compaction import Compaction
from rxllm.pipelines.specs.calls import Function
from rxllm.protocol.errors import ErrorInfo, MisuseError
from rxllm.protocol.events import Event
from rxllm.protocol.parts import Reasoning, Refusal, ToolCall
from rxllm.protocol.usage import Usage
from rxllm.runtime.naming import FUNCTIONS, SPEC_OPTIONS, Role, in_specs, named, unnamed
from rxllm.tools import Tool

P = ParamSpec("P")
T = TypeVar("T")
F = TypeVar("F", bound=Function)


@in_specs("source", "source", "operators")
def pipe(
    source: Observable[Event | bytes], operators: list[Callable[[Observable[Any]], Observable[Any]]]
) -> Observable[Event]:
    """A source with operators of its own, such as one stream of a `compare`."""
    piped: Observable[Event] = source.pipe(*operators)
    return piped


def tool_call(name: str, arguments: Mapping[str, Any] | None = None) -> ToolCall:
    return ToolCall("", name, dict(arguments or {}))


TOOLS: dict[str, Tool] = {}

# The classes, apart from structs, that a spec gives as a mapping of their options.
SETTINGS = (Budget, Compaction)

# What a reply of `fake` can hold, apart from text.
SCRIPTED: dict[str, Function] = {
    "reasoning": Reasoning,
    "refusal": Refusal,
    "tool_call": tool_call,
    "usage": Usage,
    "error": ErrorInfo,
}


def register_operator(function: Callable[P, T], name: str | None = None) -> Callable[P, T]:
    """Lets specs name a function that returns an operator. Its parameters are the options.

    Use it as a decorator, or build pipelines with what it returns, so that they can be dumped.
    """
    return _register("operator", function, name)


def register_sink(function: Callable[P, T], name: str | None = None) -> Callable[P, T]:
    """As `register_operator`, for a spec's `sink`."""
    return _register("sink", function, name)


def register_tool(function: F) -> F:
    """Lets specs list a function or a `Tool` under `tools`, by its name."""
    tool = function if isinstance(function, Tool) else Tool(function)
    TOOLS[tool.name] = tool
    return function


def _register(role: Role, function: Callable[P, T], name: str | None) -> Callable[P, T]:
    name = name or getattr(function, "__name__", "")
    if name in {each.__name__ for each in SPEC_OPTIONS} or not name.replace("-", "_").isidentifier():
        raise MisuseError(f"{name!r} is built in, or is not a name. Give another: name=...")
    FUNCTIONS[role][name] = unnamed(function)  # a cell that is run again replaces its own
    return named(function)


def entry_of(function: Any) -> tuple[Role, str] | None:
    for role, functions in FUNCTIONS.items():
        for name, known in functions.items():
            if known is function:
                return role, name
    return None
