"""A recording as a source of events, or as a model."""

import asyncio
from collections import deque
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from rxllm.catalog.model import Model
from rxllm.catalog.models import Endpoint, default_models
from rxllm.protocol.errors import ErrorInfo, MisuseError, StreamError, unknown_name
from rxllm.protocol.events import Event, StepEnd
from rxllm.protocol.limits import DEFAULT_LIMITS, Limits
from rxllm.protocol.transcript import Transcript
from rxllm.protocol.transport import Post, Reply, Transport
from rxllm.runtime.forward import forward
from rxllm.runtime.loops import resolve
from rxllm.runtime.stage import Producer
from rxllm.runtime.stream import Stream
from rxllm.sources.attempt import Attempt, Call
from rxllm.sources.options import ChatOptions
from rxllm.sources.recording.format import Exchange, FilePath, Request, read
from rxllm.sources.recording.playback import Pace, play
from rxllm.sources.recording.tap import digest


def replay(
    path: FilePath, *, speed: float | None = 1, include_raw: bool = False, limits: Limits = DEFAULT_LIMITS
) -> Stream[Event]:
    """The steps that `record=` wrote, decoded afresh, one after another. No tool runs: see `recorded`.

    A `speed` of 1 is as it happened, 10 is ten times as fast, and `None` is at once.
    """
    _check(speed)
    file = Path(path).expanduser()
    file.stat()
    return Stream(partial(_Replay, file, speed, ChatOptions(include_raw=include_raw, limits=limits)))


def recorded(path: FilePath, *, speed: float | None = 1, model: str | None = None) -> Model:
    """A model that answers from a recording, so that a loop runs its tools again. It reads the file now.

    `model` picks one "provider/id" from a recording of several.
    """
    _check(speed)
    by_model: dict[str, list[Exchange]] = {}
    for exchange in read(Path(path).expanduser())[1]:
        by_model.setdefault(_model_of(exchange.request).name, []).append(exchange)
    if model is None and len(by_model) > 1:
        raise MisuseError(f"{path} holds several models. Pick one with model=: {', '.join(by_model)}.")
    if model is not None and model not in by_model:
        raise unknown_name("recorded model", model, by_model)
    exchanges = by_model[model or next(iter(by_model))]
    return _model_of(exchanges[0].request, _Answering(exchanges, speed))


def _check(speed: float | None) -> None:
    if speed is not None and not (isinstance(speed, int | float) and speed > 0):
        raise MisuseError(f"speed is a positive number, or None for at once, not {speed!r}.")


def _model_of(request: Request, transport: Transport | None = None) -> Model:
    return Model(
        provider=request.provider,
        id=request.model,
        wire=request.wire,
        context_window=request.context_window,
        rates=request.rates,
        transport=transport,
    )


class _Answering:
    """A request gets the answers that it got when recorded, in turn, and from the first again after the last.

    One that differs, as when a tool now says something else, stands in for the next that nobody has asked.
    """

    def __init__(self, exchanges: list[Exchange], speed: float | None) -> None:
        self._speed = speed
        self._answers: dict[str, deque[Exchange]] = {}
        for exchange in exchanges:
            self._answers.setdefault(exchange.request.digest, deque()).append(exchange)
        self._order = list(self._answers)
        self._position_of = {each: at for at, each in enumerate(self._order)}
        self._next = 0

    async def __call__(self, post: Post) -> Reply:
        position = self._position_of.get(asked := digest(post), self._next)
        if position == len(self._order):
            raise StreamError(ErrorInfo("not-found", "The recording has no answer left for this request."))
        self._position_of[asked], self._next = position, position + 1
        answers = self._answers[self._order[position]]
        answers.rotate(-1)
        return await play(answers[-1], self._speed)


class _Replay(Producer[Event]):
    def __init__(self, path: Path, speed: float | None, options: ChatOptions) -> None:
        self._path, self._speed, self._options = path, speed, options
        self._promised = True  # the grammar asks for a first step, and for one after a step that is retrying

    def start(self) -> None:
        self._stopped: asyncio.Future[None] = self.flow.loop.create_future()
        self.claim_stop(partial(resolve, self._stopped))
        super().start()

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
            await forward(step, self.flow, self.on_next)

    def on_next(self, event: Event) -> None:
        if type(event) is StepEnd:
            self._promised = event.retrying
        self.emit(event)


class _Replayed(Attempt):
    def __init__(self, exchange: Exchange, speed: float | None, options: ChatOptions, retried: bool) -> None:
        super().__init__(Call(default_models, _model_of(exchange.request), Transcript(), options))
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
