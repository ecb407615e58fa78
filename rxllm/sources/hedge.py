from functools import partial

from msgspec.structs import replace
from reactivex import Observable

from rxllm.operators.misuse import require_streams
from rxllm.operators.stopping import Stopping
from rxllm.protocol.events import ContentEnd, Delta, Event, StepEnd, StepStart
from rxllm.protocol.fragments import Identity
from rxllm.protocol.limits import check_seconds
from rxllm.protocol.tokens import billed_usage
from rxllm.runtime.flow import Downstream, Notice, RequestOptions, Stop
from rxllm.runtime.naming import in_specs
from rxllm.runtime.stage import Stage
from rxllm.runtime.stream import Stream


@in_specs("source", "first", "second", "delay")
def hedge(
    first: Observable[Event], second: Observable[Event] | None = None, *, delay: float
) -> Stream[Event]:
    """Starts a second request if the first is slow, and keeps whichever gives output first.

    The other is closed. It comes first in the stream, as an empty step with `retrying` set, so that its cost
    is counted.

    Args:
        first: The request to start at once.
        second: The request to start after `delay`, or as soon as `first` fails. By default, `first` again.
        delay: Seconds to wait for output from `first`.

    Example:
        ```python
        from rxllm import sinks, sources

        slow = sources.chat(sources.fake("Late.", delay=5), "Tide?")
        quick = sources.chat(sources.fake("Noon."), "Tide?")
        message = await sources.hedge(slow, quick, delay=0.01).pipe(sinks.final_message())
        assert message.text == "Noon."
        ```
    """
    require_streams("hedge", [first, second or first])
    check_seconds(delay=delay, may_be_zero=True)
    return Stream(partial(_Hedge, first, second or first, delay))


class _Contender:
    """One request of the race. Its events are held until it has won, and `live` from then on."""

    def __init__(self, race: "_Hedge", downstream: Downstream) -> None:
        self._race, self.flow = race, race.branch(downstream._replace(notify=self._notified))
        self.events: list[Event] = []
        self.identity: Identity | None = None
        self.live = self.done = False

    def _notified(self, news: Notice) -> None:
        if self.live or type(news) is RequestOptions:
            self._race.flow.downstream.notify(news)
        elif type(news) is Identity:
            self.identity = news

    def on_next(self, event: Event) -> None:
        if self.live:
            self._race.emit(event)
            return
        self.events.append(event)
        answered = type(event) is StepEnd and event.status in ("completed", "incomplete")
        if answered or isinstance(event, Delta | ContentEnd):
            self._race.claim_win(self)

    def on_error(self, error: Exception) -> None:
        self._race.fail(error)

    def on_completed(self) -> None:
        self.done = True
        self._race.guarded(self._race.advance)


class _Hedge(Stage[Event, Event]):
    def __init__(self, first: Observable[Event], second: Observable[Event], delay: float) -> None:
        self._first, self._waiting, self._delay = first, [first, second], delay
        self._contenders: list[_Contender] = []
        self._winner: _Contender | None = None

    def start(self) -> None:
        self.flow.downstream.notify(StepStart())
        self._start_next()
        if not self.closed:
            self.on_close(self.later(self._delay, self._start_next))

    def claim_win(self, contender: _Contender) -> None:
        if self._winner is None:
            self._winner = contender
            for other in self._contenders:
                if other is not contender:
                    other.flow.request_stop(Stop("hedged"))
            self.advance()

    def advance(self) -> None:
        """Once there is a winner and the loser has ended, emits the loser's step and then the winner's."""
        if self._winner is None and all(contender.done for contender in self._contenders):
            if self._start_next():  # the first failed early, so there is nothing to wait for
                return
            self._winner = self._contenders[-1]
        winner = self._winner
        losers = [contender for contender in self._contenders if contender is not winner]
        if winner is None or not all(contender.done for contender in losers):
            return
        self._contenders = [winner]
        for contender in losers:
            self._account_for(contender)
        if winner.identity:
            self.flow.downstream.notify(winner.identity)
        while winner.events:
            events, winner.events = winner.events, []
            for event in events:
                self.emit(event)
        winner.live = True
        if winner.done:
            self.complete()

    def _start_next(self) -> bool:
        # The first always starts, even after a stop, because a stream must have a step.
        race_is_over = self._contenders and (self._winner or self.flow.stop)
        if race_is_over or not self._waiting:
            return False
        source, downstream = self._waiting.pop(0), self.flow.downstream
        request = downstream.replacement if source is self._first else downstream.step_request
        contender = _Contender(self, downstream._replace(repeated_by="hedge", replacement=request))
        self._contenders.append(contender)
        self.on_close(Stream(Stopping, source).attach(contender, contender.flow).dispose)
        return True

    def _account_for(self, loser: _Contender) -> None:
        start = StepStart()
        for event in loser.events:
            if isinstance(event, StepStart):
                start = event
            elif isinstance(event, StepEnd):
                empty = replace(event.message, content=())
                self.emit(start)
                self.emit(replace(event, message=empty, usage=billed_usage(start, event), retrying=True))
