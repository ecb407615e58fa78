"""What a spec can name, apart from our own functions, which each say so with `in_specs`."""

from collections.abc import Callable, Mapping
from inspect import isbuiltin, ismethod
from operator import eq, is_
from typing import Any, ParamSpec, TypeVar

from reactivex import Observable

from rxllm.operators.event_target import TextEventTarget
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
L = TypeVar("L", bound=TextEventTarget | Function)


@in_specs("source", "source", "operators")
def pipe(
    source: Observable[Event | bytes], operators: list[Callable[[Observable[Any]], Observable[Any]]]
) -> Observable[Event]:
    """A source with operators of its own, such as one stream of a `compare`."""
    piped: Observable[Event] = source.pipe(*operators)
    return piped


def tool_call(name: str, arguments: Mapping[str, Any] | None = None) -> ToolCall:
    """A tool call in a reply of `fake`."""
    return ToolCall("", name, dict(arguments or {}))


TOOLS: dict[str, Tool] = {}

LISTENERS: dict[str, TextEventTarget | Function] = {}

# What a reply of `fake` can hold, apart from text.
SCRIPTED: dict[str, Function] = {
    "reasoning": Reasoning,
    "refusal": Refusal,
    "tool_call": tool_call,
    "usage": Usage,
    "error": ErrorInfo,
}


def settings_options(kind: object) -> tuple[str, ...] | None:
    """The options that a spec may set, if `kind` is a class that specs give as a mapping.

    Such a class lists them in its `spec_options`. So that it can be dumped, it keeps each argument in an
    attribute of the same name.
    """
    return getattr(kind, "spec_options", None) if isinstance(kind, type) else None


def register_operator(function: Callable[P, T], name: str | None = None) -> Callable[P, T]:
    """Lets specs name a function that returns an operator. Its parameters are the options.

    Use it as a decorator, or build pipelines with what it returns, so that they can be dumped.

    Args:
        function: Returns an operator. It is called on loading, to check its options, and for each run.
        name: What specs call it. By default, the function's own name.

    Example:
        ```python
        from reactivex import operators as rx

        from rxllm import Event, pipelines

        @pipelines.register_operator
        def only(type: str):
            def is_wanted(event: Event) -> bool:
                return event.type == type

            return rx.filter(is_wanted)

        pipeline = pipelines.Pipeline.from_dict({"operators": [{"only": "text.delta"}]})
        ```
    """
    return _register("operator", function, name)


def register_sink(function: Callable[P, T], name: str | None = None) -> Callable[P, T]:
    """Lets specs name a function that returns a sink. It works as `register_operator` does.

    Args:
        function: Returns a sink.
        name: What specs call it. By default, the function's own name.

    Example:
        ```python
        from reactivex import operators as rx

        from rxllm import pipelines

        pipelines.register_sink(lambda: rx.count(), name="event_count")
        pipeline = pipelines.Pipeline.from_dict({"sink": "event_count"})
        ```
    """
    return _register("sink", function, name)


def register_tool(function: F) -> F:
    """Lets specs list a function or a `Tool` under `tools`, by its name.

    Args:
        function: A function or a `Tool`. It is returned as it is.

    Example:
        ```python
        from rxllm import pipelines

        @pipelines.register_tool
        def double(number: int) -> int:
            return 2 * number

        pipeline = pipelines.Pipeline.from_dict({"operators": [{"run_tools": ["double"]}]})
        ```
    """
    tool = function if isinstance(function, Tool) else Tool(function)
    TOOLS[tool.name] = tool
    return function


def register_listener(listener: L, name: str | None = None) -> L:
    """Lets specs name an event target, or a function that an operator calls, such as a handler of `demux`.

    Args:
        listener: A `TextEventTarget`, or a function. It is returned as it is.
        name: What specs call it. By default, a function's own name. A target needs one.

    Example:
        ```python
        from rxllm import TextEventTarget, pipelines

        screen = pipelines.register_listener(TextEventTarget(), "screen")
        screen.on("text.delta", lambda event: print(event.delta, end=""))

        spec = {"source": {"chat": {"model": {"fake": "Hi there."}}}, "sink": {"dispatch": "screen"}}
        await pipelines.Pipeline.from_dict(spec).stream("Hi")
        ```
    """
    if not (isinstance(listener, TextEventTarget) or callable(listener)):
        raise MisuseError(f"A listener is a TextEventTarget or a function, not a {type(listener).__name__}.")
    name = name or getattr(listener, "__name__", "")
    if not _is_name(name):
        raise MisuseError('Give this listener a name: register_listener(listener, "my_name").')
    LISTENERS[name] = listener
    return listener


def _is_name(name: object) -> bool:
    return isinstance(name, str) and name.replace("-", "_").isidentifier()


def _register(role: Role, function: Callable[P, T], name: str | None) -> Callable[P, T]:
    name = name or getattr(function, "__name__", "")
    if name in {each.__name__ for each in SPEC_OPTIONS} or not _is_name(name):
        raise MisuseError(f"{name!r} is built in, or is not a name. Give another: name=...")
    FUNCTIONS[role][name] = unnamed(function)  # a cell that is run again replaces its own
    return named(function)


def entry_of(function: Any) -> tuple[Role, str] | None:
    """The role and the name by which specs know a function."""
    for role, functions in FUNCTIONS.items():
        for name, known in functions.items():
            if known is function:
                return role, name
    return None


def listener_name(value: object) -> str | None:
    """The name that a listener was registered under."""
    # Each reading of `self.method` makes a new object, so a method is compared by equality.
    same = eq if ismethod(value) or isbuiltin(value) else is_
    return next((name for name, listener in LISTENERS.items() if same(value, listener)), None)
