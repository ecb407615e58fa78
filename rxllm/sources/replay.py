"""A recording as a source of events."""

import asyncio
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from rxllm.catalog.models import default_models
from rxllm.protocol.events import Event, StepEnd
from rxllm.protocol.limits import DEFAULT_LIMITS, Limits
from rxllm.protocol.tokens import fingerprint
from rxllm.protocol.transcript import Transcript
from rxllm.protocol.transport import PushingReply, pushing
from rxllm.requesting.step import Opening, Step
from rxllm.runtime.flow import Flow
from rxllm.runtime.loops import resolve
from rxllm.runtime.naming import in_specs
from rxllm.runtime.stage import Producer
from rxllm.runtime.stream import Stream
from rxllm.runtime.subscriber import forward
from rxllm.runtime.threads import in_thread
from rxllm.transport.recording.format import Exchange, FilePath, read
from rxllm.transport.recording.playback import Pace, check_speed, model_of, play


@in_specs("source", "path", "speed", "include_raw", "limits")
def replay(
    path: FilePath, *, speed: float | None = 1, include_raw: bool = False, limits: Limits = DEFAULT_LIMITS
) -> Stream[Event]:
    """The steps that `record=` wrote, decoded afresh, one after another. No tool runs: see `recorded`.

    Args:
        path: The recording.
        speed: 1 is as it happened, 10 is ten times as fast, and `None` is at once.
        include_raw: Whether to emit each of the provider's payloads as a `raw` event too.
        limits: How much of a response to accept.

    Example:
        ```python
        from rxllm import pipelines, sinks, sources

        await pipelines.complete(sources.fake("Hi!"), "Hello.", record="hello.jsonl")
        message = await sources.replay("hello.jsonl", speed=None).pipe(sinks.final_message())
        assert message.text == "Hi!"
        ```
    """
    check_speed(speed)
    file = Path(path).expanduser()
    file.stat()
    return Stream(partial(_Replay, file, speed, limits, include_raw))


class _Replay(Producer[Event]):
    def __init__(self, path: Path, speed: float | None, limits: Limits, include_raw: bool) -> None:
        self._path, self._speed, self._limits, self._include_raw = path, speed, limits, include_raw
        # A stream has at least one step, and one after each `retrying=True`, even if it is stopped.
        self._step_expected = True

    def start(self) -> None:
        self._stopped: asyncio.Future[None] = self.flow.loop.create_future()
        super().start()

    def stopped(self) -> None:
        resolve(self._stopped)

    async def produce(self) -> None:
        _, exchanges = await in_thread(partial(read, self._path))
        pace = Pace(self._speed, exchanges[0].request.at)
        for exchange, following in zip(exchanges, [*exchanges[1:], None], strict=True):
            if not self.flow.stop:
                await asyncio.wait([self._stopped], timeout=pace.seconds_until(exchange.request.at))
            if self.flow.stop and not self._step_expected:
                return
            retried = following is not None and following.request.digest == exchange.request.digest
            call = _RecordedCall(exchange, self._speed, retried)
            step = Stream(partial(Step, call, self._limits, self._include_raw))
            await forward(self, step, self.on_next, self.flow.downstream)

    def on_next(self, event: Event) -> None:
        if type(event) is StepEnd:
            self._step_expected = event.retrying
        self.emit(event)


class _RecordedCall:
    writes_files = False

    def __init__(self, exchange: Exchange, speed: float | None, retried: bool) -> None:
        self._recorded, self._speed, self._retried = exchange, speed, retried
        self._sent = False

    async def begin(self, flow: Flow) -> Opening:
        self._flow = flow
        endpoint = default_models.resolve(model_of(self._recorded.request))
        return Opening(endpoint.wire, replace(endpoint.step_start(), input=Transcript()))

    async def send(self) -> PushingReply:
        self._sent = self._recorded.end is None or self._recorded.end.sent
        return pushing(await play(self._recorded, self._speed))

    async def close(self, outcome: StepEnd | None) -> None:
        pass

    def amend(self, end: StepEnd) -> StepEnd:
        """Adds what the recorded bytes do not show: whether the step was cancelled, or was retried."""
        counted = fingerprint((end.message,)) if end.usage else None
        end = replace(end, message=replace(end.message, fingerprint=counted), sent=self._sent)
        recorded = self._recorded.end
        if not end.error or not recorded or self._flow.interrupt:
            return end
        if recorded.status == "cancelled":
            message = replace(end.message, status=recorded.status, reason=recorded.reason)
            return replace(end, status=recorded.status, reason=recorded.reason, error=None, message=message)
        return replace(end, error=recorded.error or end.error, retrying=self._retried and not self._flow.stop)
