from functools import partial

from msgspec.structs import replace
from reactivex import Observable

from rxllm.operators.misuse import require_streams
from rxllm.operators.stopping import stoppable
from rxllm.protocol.events import ContentEnd, Delta, Event, StepEnd, StepStart
from rxllm.protocol.limits import check_seconds
from rxllm.protocol.tokens import billed_usage
from rxllm.runtime.flow import Flow, Stop
from rxllm.runtime.stage import Stage
from rxllm.runtime.stream import Stream


def hedge(
    first: Observable[Event], second: Observable[Event] | None = None, *, delay: float
) -> Stream[Event]:
    """Starts `second` (by default `first` again) if `first` shows no output within `delay` seconds.

    The one that first gives output is kept. The other is closed, and comes before it in the stream as an
    empty step with `retrying` set, so that its cost counts.
    """
    require_streams("hedge", [first, second or first])
    check_seconds(delay=delay, may_be_zero=True)
    return Stream(partial(_Hedge, first, second or first, delay))


class _Contender:
    def __init__(self, race: "_Hedge", flow: Flow) -> None:
        self._race, self.flow = race, flow
        self.events: list[Event] = []
        self.live = self.done = False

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
        self._lanes: list[_Contender] = []
        self._winner: _Contender | None = None

    def start(self) -> None:
        self._start_next()
        if not self.closed:
            self.on_close(self.later(self._delay, self._start_next))

    def claim_win(self, lane: _Contender) -> None:
        if self._winner is None:
            self._winner = lane
            for other in self._lanes:
                if other is not lane:
                    other.flow.request_stop(Stop("hedged"))
            self.advance()

    def advance(self) -> None:
        if self._winner is None and all(lane.done for lane in self._lanes):
            if self._start_next():  # the first failed early, so there is nothing to wait for
                return
            self._winner = self._lanes[-1]
        winner = self._winner
        losers = [lane for lane in self._lanes if lane is not winner]
        if winner is None or not all(lane.done for lane in losers):
            return
        self._lanes = [winner]
        for lane in losers:
            self._account_for(lane)
        while winner.events:
            events, winner.events = winner.events, []
            for event in events:
                self.emit(event)
        winner.live = True
        if winner.done:
            self.complete()

    def _start_next(self) -> bool:
        if not self._waiting or (self._lanes and (self._winner or self.flow.stop)):
            return False
        lane = _Contender(self, self.branch())
        lane.flow.repeated_by = "hedge"
        lane.flow.is_fallback = self.flow.is_fallback or self._waiting[0] is not self._first
        self._lanes.append(lane)
        self.on_close(stoppable(self._waiting.pop(0)).attach(lane, lane.flow).dispose)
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
