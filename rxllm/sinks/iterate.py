from typing import TypeVar

from reactivex import Observable

from rxllm.runtime.pull import Items

T = TypeVar("T")


def iterate(source: Observable[T]) -> Items[T]:
    """Any observable, for `async for` and `for`. Leaving the loop closes the request."""
    return Items(source)
