from typing import TypeVar

from reactivex import Observable

from rxllm.runtime.pull import Items

T = TypeVar("T")


def iterate(source: Observable[T]) -> Items[T]:
    """Makes any observable fit for `async for` and `for`. Leaving the loop closes the request.

    Args:
        source: The observable. It is read no faster than the loop asks for items.

    Example:
        ```python
        from rxllm import sinks, sources

        async for event in sinks.iterate(sources.chat(sources.fake("At noon."), "Tide?")):
            if event.type == "text.delta":
                print(event.delta, end="")
        ```
    """
    return Items(source)
