"""What a tool's requests cost, where their events do not reach the parent's stream."""

from functools import partial

from reactivex import Observable

from rxllm.protocol.events import Bill, Event, StepEnd, StepStart, ToolEnd
from rxllm.protocol.parts import ToolCall
from rxllm.protocol.run_state import bill_of
from rxllm.runtime.flow import Flow
from rxllm.runtime.journal import Journal
from rxllm.runtime.stage import Stage
from rxllm.runtime.stream import Stream


class Bills:
    """Collects a bill for each request that passes `meter`, on any thread, until `close`."""

    def __init__(self) -> None:
        self._bills: list[Bill] | None = []

    def meter(self, attempt: Observable[Event], _: Flow) -> Observable[Event]:
        """For `Downstream.meters`."""
        return attempt if self._bills is None else Stream(partial(_Billing, self._bills), attempt)

    def close(self) -> tuple[Bill, ...]:
        """Gives the bills so far. Those of a task that the tool left running are not kept."""
        bills, self._bills = self._bills, None
        return tuple(bills or ())


def note_bills(journal: Journal | None, call: ToolCall, bills: tuple[Bill, ...]) -> None:
    """Adds them to the session's cost, if there is a session."""
    if journal and bills:
        journal.note(ToolEnd(call.id, call.name, 0, bills=bills))


class _Billing(Stage[Event, Event]):
    passes_deltas = True

    def __init__(self, bills: list[Bill]) -> None:
        self._bills, self._start = bills, StepStart()

    def on_next(self, event: Event) -> None:
        if type(event) is StepStart:
            self._start = event
        elif type(event) is StepEnd and (bill := bill_of(self._start, event)):
            self._bills.append(bill)
        self.emit(event)
