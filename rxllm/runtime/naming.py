"""Lets an operator, source or sink say which call made it, so that a pipeline can be drawn and dumped.

The note is taken once, when the value is made. No event pays for it.
"""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, Literal, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

Origin = tuple[Callable[..., Any], tuple[Any, ...], Mapping[str, Any]]
Role = Literal["source", "operator", "sink", "model", "condition"]

# All that a spec can name, and the options that it may set on our own functions.
FUNCTIONS: dict[Role, dict[str, Callable[..., Any]]] = {role: {} for role in Role.__args__}  # type: ignore[attr-defined]
SPEC_OPTIONS: dict[Callable[..., Any], tuple[str, ...]] = {}


def in_specs(role: Role, *options: str) -> Callable[[F], F]:
    """Lets specs name a function, and set these of its options and no others."""

    def declare(function: F) -> F:
        FUNCTIONS[role][function.__name__], SPEC_OPTIONS[function] = function, options
        return named(function)

    return declare


def named(function: F) -> F:
    """The same function, whose results know their `origin`."""
    function = unnamed(function)

    @wraps(function)
    def noting(*args: Any, **kwargs: Any) -> Any:
        made = function(*args, **kwargs)
        if hasattr(made, "__dict__") and not hasattr(made, "__self__"):  # a bound method's is its function's
            vars(made)["_rxllm_origin"] = function, args, kwargs
        return made

    vars(noting)["_rxllm_named"] = noting  # itself, because `wraps` copies this mark to any outer decorator
    return noting  # type: ignore[return-value]


def unnamed(function: F) -> F:
    """Takes off `named`, and no other decorator."""
    return vars(function)["__wrapped__"] if is_uncalled(function) else function


def is_uncalled(piped: object) -> bool:
    """Whether what stands in a pipe is a function that makes operators."""
    return piped is not None and getattr(piped, "_rxllm_named", None) is piped


def origin(value: object) -> Origin | None:
    found: Origin | None = getattr(value, "_rxllm_origin", None)
    return found
