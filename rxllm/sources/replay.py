"""A recording as a source of events, or as a model."""

import asyncio
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from rxllm.catalog.models import Endpoint, default_models
from rxllm.catalog.options import ChatOptions
from rxllm.protocol.events import Event, StepEnd
from rxllm.protocol.limits import DEFAULT_LIMITS, Limits
from rxllm.protocol.transcript import Transcript
from rxllm.protocol.transport import Reply
from rxllm.runtime.loops import resolve
from rxllm.runtime.naming import in_specs
from rxllm.runtime.stage import Producer
from rxllm.runtime.stream import Stream
from rxllm.runtime.subscriber import forward
from rxllm.sources.attempt import Attempt, ChatRequest
from rxllm.transport.recording.format import Exchange, FilePath, read
from rxllm.transport.recording.playback import Pace, check_speed, model_of, play


@in_specs("source", "path", "speed", "include_raw", "limits")
def replay(
    path: FilePath, *, speed: float | None = 1, include_raw: bool = False, limits: Limits = DEFAULT_LIMITS
) -> Stream[Event]:
    """The steps that `record=` wrote, decoded afresh, one after another. No tool runs: see `recorded`.

    A `speed` of 1 is as it happened, 10 is ten times as fast, and `None` is at once.
    """
    check_speed(speed)
    file = Path(path).expanduser()
    file.stat()
    return Stream(partial(_Replay, file, speed, ChatOptions(include_raw=include_raw, limits=limits)))


class _Replay(Producer[Event]):
    def __init__(self, path: Path, speed: float | None, options: ChatOptions) -> None:
        self._path, self._speed, self._options = path, speed, options
        self._promised = True  # the grammar asks for a first step, and for one after a step that is retrying

    def start(self) -> None:
        self._stopped: asyncio.Future[None] = self.flow.loop.create_future()
        super().start()

    def stopped(self) -> None:
        resolve(self._stopped)

    async def produce(self) -> None:
        _, exchanges = await asyncio.to_thread(read, self._path)
        pace = Pace(self._speed, exchanges[0].request.at)
        for exchange, following in zip(exchanges, [*exchanges[1:], None], strict=True):
            if not self.flow.stop:
                await asyncio.wait([self._stopped], timeout=pace.seconds_until(exchange.request.at))
            if self.flow.stop and not self._promised:
                return
            retried = following is not None and following.request.digest == exchange.request.digest
            step = Stream(partial(_Replayed, exchange, self._speed, self._options, retried))
            await forward(self, step, self.on_next, self.flow.downstream)

    def on_next(self, event: Event) -> None:
        if type(event) is StepEnd:
            self._promised = event.retrying
        self.emit(event)


class _Replayed(Attempt):
    def __init__(self, exchange: Exchange, speed: float | None, options: ChatOptions, retried: bool) -> None:
        super().__init__(ChatRequest(default_models, model_of(exchange.request), Transcript(), options))
        self._recorded, self._speed, self._retried = exchange, speed, retried

    async def open_reply(self, endpoint: Endpoint) -> Reply:
        self._sent = self._recorded.end is None or self._recorded.end.sent
        return await play(self._recorded, self._speed)

    def amend(self, end: StepEnd) -> StepEnd:
        """The bytes alone cannot say that their reader chose to stop, or what it did about a failure."""
        end, then = super().amend(end), self._recorded.end
        if not end.error or not then or self.flow.interrupt:
            return end
        if then.status == "cancelled":
            message = replace(end.message, status=then.status, reason=then.reason)
            return replace(end, status=then.status, reason=then.reason, error=None, message=message)
        return replace(end, error=then.error or end.error, retrying=self._retried and not self.flow.stop)
