"""One step, as a limit sees it."""

from collections.abc import Callable
from decimal import Decimal
from itertools import count
from typing import Literal

from rxllm.parsing.machine import ignore
from rxllm.protocol.events import StepStart
from rxllm.protocol.tokens import estimated_usage
from rxllm.protocol.usage import Usage
from rxllm.runtime.flow import Flow, Stop
from rxllm.runtime.loops import call_soon

ZERO = Decimal(0)

_CHECKS_TO_STALL = 4
_numbers = count()


class Request:
    """Its amounts are in the limit's unit. They change only under the limit's lock.

    Args:
        start: The step's first event.
        flow: The flow to stop, to refuse the step or to cut it.
    """

    def __init__(self, start: StepStart, flow: Flow) -> None:
        self.start, self.flow, self.number = start, flow, next(_numbers)
        self.state: Literal["new", "waiting", "running", "ended"] = "new"
        self.input = estimated_usage(start, None, 0)
        self.input_amount = ZERO
        self.expected = ZERO  # the most that it should come to, input included
        self.expected_output = -1  # the tokens that `expected` was worked out for
        self.usage: Usage | None = None  # what `charged` is for
        self.charged = ZERO
        self.reserved = ZERO  # set aside for it, on top of `charged`
        self.has_ended = False  # its end has been charged, though it may not have left yet
        self.slot_end = 0.0  # when a rate limit stops counting it
        self.wake: Callable[[], None] = ignore
        self.stopped_by_limit: Stop | None = None
        self.missed_checks = 0
        self._own_holds = frozenset(flow.holds)  # a request pauses its own flow while it is at the gates

    @property
    def max_tokens(self) -> int | None:
        """The request's limit on output. An invalid one is ignored here, and refused before it is sent."""
        asked = self.start.max_tokens
        return asked if type(asked) is int and asked > 0 else None

    @property
    def is_stalled(self) -> bool:
        """Whether its consumer has paused it, or has blocked its event loop, for several checks in a row."""
        return self.missed_checks >= _CHECKS_TO_STALL

    def stop(self, stop: Stop) -> None:
        """Refuses the step, or cuts it."""
        self.stopped_by_limit = stop
        self.flow.request_stop(stop)

    def check_progress(self) -> None:
        """Counts a missed check, from any thread. The request's loop resets the count, if it is not stuck."""
        if loop := self.flow.subscription.loop:
            self.missed_checks += 1
            call_soon(loop, self._answer_check)

    def _answer_check(self) -> None:
        if self.flow.holds <= self._own_holds:
            self.missed_checks = 0
