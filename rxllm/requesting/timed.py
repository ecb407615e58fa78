"""One attempt at a request as a stream, under its time-outs."""

from rxllm.operators.timeout import timeout
from rxllm.protocol.events import Event
from rxllm.protocol.limits import DEFAULT_LIMITS, Timeouts
from rxllm.requesting.attempt import Attempt, ChatRequest
from rxllm.requesting.background import BackgroundAttempt, runs_in_background
from rxllm.requesting.step import Step
from rxllm.runtime.stream import Operator, Stream


def timed_attempt(request: ChatRequest) -> Stream[Event]:
    """Each subscription makes the request once."""
    options = request.options
    is_background = options.get("background") and runs_in_background(request.models.resolve(request.model))
    call = BackgroundAttempt if is_background else Attempt
    sizes, raw = options.get("limits") or DEFAULT_LIMITS, options.get("include_raw", False)
    watch = within(options.get("timeouts") or call.default_timeouts)
    return watch(Stream(lambda: Step(call(request), sizes, raw)))


def within(limits: Timeouts) -> Operator[Event, Event]:
    """`ops.timeout` with these limits."""
    return timeout(first_output=limits.first_output, silence=limits.silence, total=limits.total)
