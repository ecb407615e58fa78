"""The bridge to aiostream. That library is GPL-3.0, so it is an extra, and no other module imports it."""

from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Iterable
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
    from aiostream.core import Streamer

In = TypeVar("In")
Out = TypeVar("Out")

# An async iterator has no way to carry a request to stop. So where one of our pipes directly follows one of
# our streams, it is applied to the observable behind that stream.
_observables: WeakKeyDictionary[object, Observable[Any]] = WeakKeyDictionary()


def require_aiostream(feature: str) -> Any:
    try:
        import aiostream
    except ImportError as error:
        raise missing_extra(feature, "aiostream") from error
    return aiostream


def to_aiostream(source: Observable[Out]) -> "AioStream[Out]":
    """Each iteration subscribes anew. A slow reader slows the source, and leaving closes the request."""
    stream: AioStream[Out] = require_aiostream("to_aiostream").core.Stream(iterate(source).__aiter__)
    _observables[stream] = source
    return stream


def from_aiostream(stream: AsyncIterable[Out]) -> Stream[Out]:
    """An aiostream stream, or any async iterable, as a source. It is read only as fast as it is consumed."""
    aiostream = require_aiostream("from_aiostream")
    if not isinstance(stream, AsyncIterable):
        raise MisuseError(f"from_aiostream takes an async iterable, not a {type(stream).__name__}.")
    if isinstance(stream, aiostream.core.Stream) and stream in _observables:
        return Stream(Stage, _observables[stream])

    async def items() -> AsyncGenerator[Out, None]:
        async with each(stream) as streamer:
            async for item in streamer:
                yield item

    return Stream(StopGuard, Stream(partial(Pulling, items)))


def aiostream_pipe(
    operator: Callable[[Observable[In]], Observable[Out]],
) -> Callable[[AsyncIterable[In]], "AioStream[Out]"]:
    """An operator or a sink, ours or RxPY's, for the right of aiostream's `|`."""
    require_aiostream("aiostream_pipe")
    return lambda stream: to_aiostream(operator(from_aiostream(stream)))


def each(items: Iterable[In] | AsyncIterable[In]) -> "Streamer[In]":
    """For `async with`, which closes the iterator."""
    from aiostream import stream

    return stream.iterate(items).stream()


async def for_each(
    items: AsyncIterable[In], work: Callable[[int, In], Awaitable[None]], concurrency: int
) -> None:
    """Awaits `work(position, item)` for every item, taking one only when there is room for it."""
    from aiostream import stream

    async def call(numbered: tuple[int, In], *_: object) -> None:
        await work(*numbered)

    async with each(stream.map(stream.enumerate(items), call, ordered=False, task_limit=concurrency)) as done:
        async for _ in done:
            pass
