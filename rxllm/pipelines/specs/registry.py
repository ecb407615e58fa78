"""All that a spec can name. It is an allow-list: a function that takes an address, say, is not on it."""

from collections.abc import Callable
from inspect import unwrap
from typing import Any, Literal, ParamSpec, TypeVar

from rxllm import operators as ops
from rxllm import sinks, sources
from rxllm.operators.decoding import decode
from rxllm.pipelines.specs.calls import Function
from rxllm.protocol.errors import MisuseError
from rxllm.runtime.naming import named
from rxllm.tools import Tool

P = ParamSpec("P")
T = TypeVar("T")
F = TypeVar("F", bound=Function)

Role = Literal["source", "operator", "sink", "model"]


def _by_name(*functions: Function) -> dict[str, Function]:
    return {function.__name__: unwrap(function) for function in functions}


FUNCTIONS: dict[Role, dict[str, Function]] = {
    "source": _by_name(sources.chat, sources.from_file),
    "operator": _by_name(
        decode,
        ops.accumulate_cost,
        ops.assemble,
        ops.check_protocol,
        ops.fallback,
        ops.parse_wire,
        ops.retry,
        ops.snapshots,
        ops.sse_decode,
        ops.take_until_compaction,
        ops.timeout,
        ops.track_tool_calls,
    ),
    "sink": _by_name(sinks.final_message, sinks.result, sinks.terminal),
    "model": _by_name(sources.fake),
}
TOOLS: dict[str, Tool] = {}

_BUILT_IN = frozenset(name for functions in FUNCTIONS.values() for name in functions)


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
    if name in _BUILT_IN or not name.replace("-", "_").isidentifier():
        raise MisuseError(f"{name!r} is built in, or is not a name. Give another: name=...")
    FUNCTIONS[role][name] = unwrap(function)  # a cell that is run again replaces its own
    return named(function)


def entry_of(function: Any) -> tuple[Role, str] | None:
    for role, functions in FUNCTIONS.items():
        for name, known in functions.items():
            if known is function:
                return role, name
    return None
