"""The bridge to aiostream. That library is GPL-3.0, so it is an extra, and no other module imports it."""

from collections.abc import AsyncGenerator, AsyncIterable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

from reactivex import Observable

from rxllm.protocol.errors import MisuseError, missing_extra
from rxllm.runtime.iterables import Pulling
from rxllm.runtime.stage import Stage
from rxllm.runtime.stopping import StopGuard
from rxllm.runtime.stream import Stream
from rxllm.sinks.iterate import iterate

if TYPE_CHECKING:
    from aiostream.core import Stream as AioStream

In = TypeVar("In")
Out = TypeVar("Out")

# An async iterator has no way to carry a request to stop. So where one of our pipes directly follows one of
# our streams, it is applied to the observable behind that stream.
_observables: WeakKeyDictionary[object, Observable[Any]] = WeakKeyDictionary()


def _import_aiostream(feature: str) -> Any:
    try:
        import aiostream
    except ImportError as error:
        raise missing_extra(feature, "aiostream") from error
    return aiostream


def to_aiostream(source: Observable[Out]) -> "AioStream[Out]":
    """Turns an observable into an aiostream stream.

    Each iteration subscribes anew. A slow reader slows the source, and leaving closes the request.

    Args:
        source: Any observable.

    Example:
        ```python
        from rxllm import pipelines, sources

        last = await pipelines.to_aiostream(sources.chat(sources.fake("Hi."), "Hello."))
        assert last.type == "step.end" and last.message.text == "Hi."
        ```
    """
    stream: AioStream[Out] = _import_aiostream("to_aiostream").core.Stream(iterate(source).__aiter__)
    _observables[stream] = source
    return stream


def from_aiostream(stream: AsyncIterable[Out]) -> Stream[Out]:
    """Turns an async iterable into a source. It is read only as fast as it is consumed.

    Args:
        stream: An aiostream stream, or any async iterable.

    Example:
        ```python
        from aiostream import stream

        from rxllm import pipelines

        assert await pipelines.from_aiostream(stream.range(3)) == 2
        ```
    """
    aiostream = _import_aiostream("from_aiostream")
    if not isinstance(stream, AsyncIterable):
        raise MisuseError(f"from_aiostream takes an async iterable, not a {type(stream).__name__}.")
    if isinstance(stream, aiostream.core.Stream) and stream in _observables:
        return Stream(Stage, _observables[stream])

    async def items() -> AsyncGenerator[Out, None]:
        async with aiostream.stream.iterate(stream).stream() as streamer:
            async for item in streamer:
                yield item

    return Stream(StopGuard, Stream(partial(Pulling, items)))


def aiostream_pipe(
    operator: Callable[[Observable[In]], Observable[Out]],
) -> Callable[[AsyncIterable[In]], "AioStream[Out]"]:
    """Makes an operator fit the right side of aiostream's `|`.

    Args:
        operator: An operator or a sink, ours or RxPY's.

    Example:
        ```python
        from rxllm import pipelines, sinks, sources

        events = pipelines.to_aiostream(sources.chat(sources.fake("Hi."), "Hello."))
        message = await (events | pipelines.aiostream_pipe(sinks.final_message()))
        assert message.text == "Hi."
        ```
    """
    _import_aiostream("aiostream_pipe")
    return lambda stream: to_aiostream(operator(from_aiostream(stream)))
