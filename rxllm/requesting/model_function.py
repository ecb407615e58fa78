"""A function that stands in for a model: it gets the transcript, and returns a stream of events."""

from collections.abc import AsyncGenerator, Callable, Mapping
from functools import partial
from inspect import Parameter, signature
from typing import Any

from msgspec.structs import replace
from reactivex import Observable

from rxllm.catalog.model import Model
from rxllm.operators.stopping import Stopping
from rxllm.protocol.errors import TRUNCATED, MisuseError
from rxllm.protocol.events import Event, StepStart
from rxllm.protocol.step_tracker import StepTracker
from rxllm.protocol.transcript import Transcript
from rxllm.runtime.flow import Downstream, inherited, inheriting
from rxllm.runtime.iterables import Pulling
from rxllm.runtime.stage import Stage
from rxllm.runtime.stopping import StopGuard
from rxllm.runtime.stream import Deferred, Stream

ModelFunction = Callable[..., Observable[Event] | AsyncGenerator[Event, None]]
ModelLike = str | Model | ModelFunction

_APPLIED_ALREADY = ("system", "output_retries")


def answer_of(function: ModelFunction, transcript: Transcript, options: Mapping[str, Any]) -> Stream[Event]:
    """The function gets those of the request's options that it has a parameter for."""
    parameters = signature(function).parameters
    takes_all = any(each.kind is Parameter.VAR_KEYWORD for each in parameters.values())
    given = {
        name: value
        for name, value in options.items()
        if (takes_all or name in parameters) and name not in _APPLIED_ALREADY
    }

    def called(_: object) -> Observable[Event]:
        events = function(transcript, **given)
        if isinstance(events, AsyncGenerator):
            return Stream(StopGuard, Stream(partial(_Generating, lambda: events)))
        if not isinstance(events, Observable):
            raise MisuseError(
                f"A function that stands for a model returns a stream of events, not {events!r}."
            )
        return events

    return Stream(partial(_Answering, transcript), Deferred(called))


class _Generating(Pulling[Event]):
    """A generator passes on the events of its requests, so a limit that sees them must not meter them too."""

    def start(self) -> None:
        probe: Stream[Event] = Stream(Stage)  # a meter whose limit is already downstream gives it back
        needed = tuple(meter for meter in inherited.get().meters if meter(probe, self.flow) is not probe)
        with inheriting(Downstream(meters=needed)):
            super().start()


class _Answering(Stopping):
    """Makes the steps look like a request's: they have the input that was asked about, and they end."""

    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript

    def told(self) -> Downstream:
        return self.flow.downstream._replace(replacement=None)  # the function was given it

    def begin(self) -> None:
        self._tracker = StepTracker(super().on_next)
        super().begin()

    def on_next(self, event: Event) -> None:
        if not isinstance(event, Event):
            raise MisuseError(
                f"A function that stands for a model gives events, not a {type(event).__name__}."
            )
        self._tracker.feed(replace(event, input=self._transcript) if type(event) is StepStart else event)

    def on_completed(self) -> None:
        if self._tracker.is_unfinished and not self.upstream.stop:
            self.guarded(partial(self._tracker.close, error=TRUNCATED))
        super().on_completed()
