"""Looks through what wraps a tool's function: `partial`, methods, callable objects and decorators."""

import inspect
from collections.abc import Iterator
from functools import partial
from types import FunctionType, MethodType, MethodWrapperType
from typing import Any, NamedTuple


class Binding(NamedTuple):
    """The arguments that the program has supplied already, which the model may neither see nor set."""

    positional: int = 0
    keywords: frozenset[str] = frozenset()


def layers(function: Any) -> Iterator[Any]:
    """`function`, then what it wraps, and so on. The last one has the parameters."""
    yield function
    if type(function) is FunctionType and not function.__dict__:
        return  # a plain function, which is the usual case
    if isinstance(function, partial):
        yield from layers(function.func)
    elif isinstance(function, MethodType | staticmethod | classmethod):
        yield from layers(function.__func__)
    elif "__signature__" in getattr(function, "__dict__", ()):
        return  # a decorator has changed the parameters
    elif hasattr(function, "__wrapped__"):
        yield from layers(function.__wrapped__)
    elif _is_callable_object(function):
        yield from layers(function.__call__)


def _is_callable_object(function: Any) -> bool:
    """Whether it is an instance of a class that defines `__call__` in Python."""
    is_instance = callable(function) and not isinstance(function, type)
    return is_instance and not isinstance(function.__call__, MethodWrapperType)


def binding_of(chain: list[Any]) -> Binding:
    """The arguments that the `partial`s and bound methods among these layers supply."""
    positional, keywords = 0, frozenset[str]()
    for layer in chain:
        if isinstance(layer, partial):
            positional, keywords = positional + len(layer.args), keywords.union(layer.keywords)
        elif isinstance(layer, MethodType):
            positional += 1
    return Binding(positional, keywords)


def name_of(chain: list[Any]) -> str:
    """The name of the outermost layer that has one. A callable object goes by the name of its class."""
    if isinstance(outer := chain[0], partial) and not hasattr(outer, "__name__"):
        return name_of(chain[1:])
    return str(getattr(outer, "__name__", type(outer).__name__))


def docstring_of(chain: list[Any]) -> str:
    """For a callable object, the docstrings of both its class and its `__call__`."""
    own = [layer for layer in chain if not isinstance(layer, partial) or "__doc__" in vars(layer)]
    texts = [own[0].__doc__, own[-1].__doc__] if _is_callable_object(own[0]) else [inspect.getdoc(own[0])]
    return "\n\n".join(dict.fromkeys(inspect.cleandoc(text) for text in texts if text))


def class_of(function: Any) -> str | None:
    """The qualified name of the class in whose body a function was defined."""
    parent = str(getattr(function, "__qualname__", "")).rpartition(".")[0]
    return parent if parent and not parent.endswith("<locals>") else None
