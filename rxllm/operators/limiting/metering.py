"""The stage that holds a stream to a limit.

It learns of a step in two ways. A request of ours comes to the gate before it is sent, and reports how it
ended, even if its events never get here. Events show a step's progress, and are all that there is of a step
that was decoded from bytes. A step that is seen in both ways is charged once.

Neither way reaches a request behind a sink, or one that a tool makes in its body. Such a request gets a stage
of its own for the same limit, through `Downstream.meters`.
"""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeVar

from msgspec.structs import replace
from reactivex import Observable

from rxllm.operators.limiting.limiter import Limiter
from rxllm.operators.limiting.request import Request
from rxllm.operators.stopping import Stopping
from rxllm.protocol.events import Delta, Event, Nested, StepEnd, StepStart, UsageUpdate, innermost
from rxllm.protocol.tokens import billed_usage, estimated_usage
from rxllm.protocol.usage import Usage
from rxllm.runtime.flow import Downstream, Flow, Gate
from rxllm.runtime.loops import call_on
from rxllm.runtime.stream import Stream

_ESTIMATE_EVERY = 32  # characters of output


class _Step:
    """A step whose events are passing."""

    def __init__(self, start: StepStart) -> None:
        self.start = start
        self.request: Request | None = None
        self.is_gated = True  # until its events show otherwise
        self.usage: Usage | None = None
        self.characters = self.estimated_at = 0


class Metering(Stopping):
    """Charges every step upstream to `limiter`, and makes each request wait for it."""

    follows_output = False  # set it to charge by estimate while a step runs

    def __init__(self, limiter: Limiter) -> None:
        self._limiter = limiter
        self._steps: dict[tuple[str, ...], _Step] = {}  # by lane
        self._unseen: list[Request] = []  # requests that came to the gate ahead of their events

    def start(self) -> None:
        self._emit_delta = self._shortcut_downstream()
        if _has_gate(self.flow, self._limiter):
            # The stage downstream sees these requests too. A second gate would wait for the first.
            self.on_next, self.on_completed = self.emit, self.complete  # type: ignore[method-assign]
            return self.connect()
        self._offer_shortcut(self._on_delta if self.follows_output else self._emit_delta)
        self.on_close(self._end_steps)
        super().start()

    def told(self) -> Downstream:
        downstream = self.flow.downstream
        # Every request passes the gates in the same order, so that two limits cannot deadlock.
        gates = sorted((*downstream.gates, self._gate), key=_gate_order)
        meter = partial(_metered, type(self), self._limiter)
        return downstream._replace(gates=tuple(gates), meters=(*downstream.meters, meter))

    # Requests

    async def _gate(self, start: StepStart, flow: Flow) -> Callable[[StepEnd | None], None]:
        request = Request(start, flow)
        if step := _same_step(start, (step for step in self._steps.values() if step.request is None)):
            step.request = request
        else:
            self._unseen.append(request)
        self._limiter._enter(request)
        if request.state == "waiting":
            await self._wait(request)
        return partial(self._end_request, request)

    async def _wait(self, request: Request) -> None:
        flow, woken = request.flow, asyncio.Event()
        request.wake = partial(call_on, flow.loop, woken.set)
        flow.stop_handlers.append(woken.set)
        try:
            if request.state == "waiting" and not flow.stop:
                await woken.wait()
        except asyncio.CancelledError:
            self._limiter._update(request, None)
            self._limiter._leave(request)
            raise
        finally:
            flow.stop_handlers.remove(woken.set)

    def _end_request(self, request: Request, end: StepEnd | None) -> None:
        limiter, was_charged = self._limiter, request.state == "running"
        try:
            if end:
                limiter._update(request, billed_usage(request.start, end), end)
        finally:
            limiter._leave(request)
        if was_charged and limiter.store is not None:
            # Sinks wait for this task, so a script that exits at once has still been charged.
            call_on(self.flow.loop, lambda: self.flow.spawn(limiter._flush()))

    # Events

    def on_next(self, item: Event, /) -> None:
        lane, event = innermost(item) if isinstance(item, Nested) else ((), item)
        step = self._steps.get(lane)
        if type(event) is StepStart:
            self._start_step(lane, event)
        elif step is None:
            pass
        elif type(event) is StepEnd:
            self.guarded(partial(self._end_step, lane, event))
        elif step.request is None:
            self.guarded(partial(self._start_ungated, step))
        super().on_next(item)
        if step and self.follows_output:
            self._follow(step, event)

    def _on_delta(self, event: Event) -> None:
        self._emit_delta(event)
        if step := self._steps.get(()):
            self._follow(step, event)

    def _follow(self, step: _Step, event: Event) -> None:
        if isinstance(event, Delta):
            step.characters += len(event.delta)
            if step.characters - step.estimated_at >= _ESTIMATE_EVERY:
                self._estimate(step)
        elif type(event) is UsageUpdate:
            step.usage = event.usage
            self._estimate(step)

    def _start_step(self, lane: tuple[str, ...], start: StepStart) -> None:
        if lane in self._steps:  # it never ended, or two streams have been merged
            self._end_step(lane, None)
        has_no_request = start.model is None and start.purpose == "compaction"
        if not (start.cached or has_no_request):
            step = self._steps[lane] = _Step(start)
            if request := _same_step(start, self._unseen):
                self._unseen.remove(request)
                step.request = request

    def _start_ungated(self, step: _Step) -> None:
        step.request, step.is_gated = Request(step.start, self.upstream), False
        self._limiter._enter_ungated(step.request)

    def _estimate(self, step: _Step) -> None:
        if request := step.request:
            step.estimated_at, usage = step.characters, step.usage or request.input
            if not usage.input_tokens:
                usage = replace(usage, input_tokens=request.input.input_tokens)
            self._limiter._update(request, estimated_usage(step.start, usage, step.characters))

    def _end_step(self, lane: tuple[str, ...], end: StepEnd | None) -> None:
        step = self._steps.pop(lane)
        if end and end.usage and end.usage.requests:
            self._forget_continuations(step, len(end.usage.requests) - 1)
        if step.request is None and end and end.sent:
            self._start_ungated(step)
        if step.request and not step.is_gated:
            self._end_request(step.request, end)
        elif step.request and end:
            if self.follows_output:  # the request reports it too, but only after listeners have seen `end`
                self._limiter._update(step.request, billed_usage(step.start, end), end)
            # The limit stopped only this request. Stop the stream too, or a `repeat` would try for ever.
            if (stop := step.request.stopped_by_limit) and not (lane or end.retrying):
                self.stop(stop._replace(gentle=True))

    def _forget_continuations(self, step: _Step, count: int) -> None:
        """`continue_on_length` shows several requests as one step, so no events will come for the rest."""
        ended = [each for each in self._unseen if each.start.model == step.start.model and each.has_ended]
        for continuation in ended[:count]:
            self._unseen.remove(continuation)

    def _end_steps(self) -> None:
        for lane in tuple(self._steps):
            self._end_step(lane, None)


def _metered(
    stage: type[Metering], limiter: Limiter, attempt: Observable[Event], flow: Flow
) -> Observable[Event]:
    """A `Meter`. It refers to the limit and not to the run, so it works on any thread and after the run."""
    return attempt if _has_gate(flow, limiter) else Stream(partial(stage, limiter), attempt)


def _has_gate(flow: Flow, limiter: Limiter) -> bool:
    return any(owner and limiter._is_same_as(owner._limiter) for owner in map(_owner, flow.downstream.gates))


def _owner(gate: Gate) -> Metering | None:
    owner = getattr(gate, "__self__", None)
    return owner if isinstance(owner, Metering) else None


def _gate_order(gate: Gate) -> tuple[int, str, int]:
    owner = _owner(gate)
    return owner._limiter._gate_order if owner else (0, "", 0)


_Started = TypeVar("_Started", _Step, Request)


def _same_step(start: StepStart, candidates: Iterable[_Started]) -> _Started | None:
    """Finds the candidate that `start` belongs to.

    Usually it holds the same object. But an operator such as `redact` passes on a copy, so the first
    candidate with the same model and as many messages will do.
    """
    similar = None
    for each in candidates:
        if each.start is start:
            return each
        if each.start.model == start.model and len(each.start.input or ()) == len(start.input or ()):
            similar = similar or each
    return similar
