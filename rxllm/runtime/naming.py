"""Lets an operator, source or sink say which call made it, so that a pipeline can be drawn and dumped.

The note is taken once, when the value is made. No event pays for it.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

Origin = tuple[Callable[..., Any], tuple[Any, ...], Mapping[str, Any]]


def named(function: Callable[P, T]) -> Callable[P, T]:
    """The same function, whose results know their `origin`."""

    function = unnamed(function)

    @wraps(function)
    def noting(*args: P.args, **kwargs: P.kwargs) -> T:
        made = function(*args, **kwargs)
        if hasattr(made, "__dict__") and not hasattr(made, "__self__"):  # a bound method's is its function's
            vars(made)["_rxllm_origin"] = function, args, kwargs
        return made

    vars(noting)["_rxllm_named"] = noting  # itself, because `wraps` copies this mark to any outer decorator
    return noting


def unnamed(function: Callable[P, T]) -> Callable[P, T]:
    """Takes off `named`, and no other decorator."""
    ours = getattr(function, "_rxllm_named", None) is function
    return vars(function)["__wrapped__"] if ours else function


def is_uncalled(piped: object) -> bool:
    """Whether what stands in a pipe is a function that makes operators. `sinks.iterate` is used as it is."""
    return getattr(piped, "_rxllm_named", None) is piped and getattr(piped, "__name__", "") != "iterate"


def name_exports(namespace: dict[str, Any], names: Iterable[str]) -> None:
    """Applies `named` to these functions of a package. Type checkers go on seeing the originals."""
    for name in names:
        if not isinstance(namespace[name], type):
            namespace[name] = named(namespace[name])


def origin(value: object) -> Origin | None:
    found: Origin | None = getattr(value, "_rxllm_origin", None)
    return found
