"""A recorded exchange as a `Reply`."""

import asyncio
from collections.abc import Mapping
from time import monotonic

from rxllm.catalog.model import Model
from rxllm.protocol.errors import TRUNCATED, MisuseError, StreamError
from rxllm.protocol.events import StepEnd
from rxllm.protocol.transport import Reply, Transport
from rxllm.transport.recording.format import Exchange, Request, Response


class Pace:
    """Turns a recording's times into waits. They run from one origin, so that lateness does not add up."""

    def __init__(self, speed: float | None, origin: float) -> None:
        self._speed, self._origin, self._began = speed, origin, monotonic()

    def seconds_until(self, at: float) -> float:
        return max((at - self._origin) / self._speed - (monotonic() - self._began), 0) if self._speed else 0

    async def until(self, at: float) -> None:
        await asyncio.sleep(self.seconds_until(at))


async def play(exchange: Exchange, speed: float | None) -> Reply:
    """A `speed` of `None` is at once."""
    pace = Pace(speed, exchange.request.at)
    if exchange.response is None:
        await _run_out(exchange, pace)
        raise StreamError(TRUNCATED)
    await pace.until(exchange.response.at)
    return _Playback(exchange, exchange.response, pace)


async def _run_out(exchange: Exchange, pace: Pace) -> None:
    """There is no more. If that is because the step failed, it fails again."""
    if end := exchange.end:
        await pace.until(end.at)
        if end.error:
            raise StreamError(end.error)


class _Playback:
    def __init__(self, exchange: Exchange, response: Response, pace: Pace) -> None:
        self.status = response.status
        self.headers: Mapping[str, str] = response.headers
        self._exchange, self._chunks, self._pace = exchange, iter(exchange.chunks), pace

    async def read(self) -> bytes:
        if chunk := next(self._chunks, None):
            await self._pace.until(chunk.at)
            return chunk.data
        await _run_out(self._exchange, self._pace)
        return b""

    async def close(self, outcome: StepEnd | None) -> None:
        pass


def check_speed(speed: float | None) -> None:
    if speed is not None and not (isinstance(speed, int | float) and speed > 0):
        raise MisuseError(f"speed is a positive number, or None for at once, not {speed!r}.")


def model_of(request: Request, transport: Transport | None = None) -> Model:
    return Model(
        provider=request.provider,
        id=request.model,
        wire=request.wire,
        context_window=request.context_window,
        rates=request.rates,
        transport=transport,
    )
