from math import inf

from rxllm.operators.alarm import Alarm
from rxllm.operators.stopping import Stopping
from rxllm.protocol.errors import ErrorInfo
from rxllm.protocol.events import ContentStart, Event, StepEnd, StepStart, innermost
from rxllm.protocol.limits import check_seconds
from rxllm.runtime.flow import Downstream, Notice, Stop
from rxllm.runtime.naming import in_specs
from rxllm.runtime.stream import Operator, operator


@in_specs("operator", "first_output", "silence", "total")
def timeout(
    *, first_output: float | None = None, silence: float | None = None, total: float | None = None
) -> Operator[Event, Event]:
    """Fails the step as `timeout`, with what had arrived, and ends the stream.

    Tools that run between steps, and waits for a slow consumer, count only toward `total`.

    Args:
        first_output: Seconds from the start of a step to its first output.
        silence: Seconds between a step's events after that.
        total: Seconds from subscription to the end.

    Example:
        ```python
        from rxllm import operators as ops, sinks, sources

        slow = sources.chat(sources.fake("Too late.", delay=60), "Hello.")
        end = await slow.pipe(ops.timeout(first_output=0.01), sinks.result())
        assert end.error and end.error.kind == "timeout"
        ```
    """
    check_seconds(first_output=first_output, silence=silence, total=total)
    return operator(lambda: _Timeout(first_output or inf, silence or inf, total or inf))


class _Timeout(Stopping):
    """One timer, which looks at the clock when it fires, so that an event costs no timer of its own."""

    __slots__ = ("_clock", "_emit_delta", "_last_event_at")

    def __init__(self, first_output: float, silence: float, total: float) -> None:
        self._first_output, self._silence, self._total = first_output, silence, total
        self._allowed_silence = inf  # seconds; unlimited between steps
        self._output_due: float | None = None

    def start(self) -> None:
        self._clock, self._emit_delta = self.flow.clock, self._shortcut_downstream()
        self._offer_shortcut(self._on_delta)
        self._last_event_at = self._clock()
        self._deadline = self._last_event_at + self._total
        self._alarm = Alarm(self, self._check)
        super().start()

    def told(self) -> Downstream:
        return self.flow.downstream._replace(notify=self._notified)

    def begin(self) -> None:
        self.step_started(StepStart())
        super().begin()

    def on_next(self, event: Event) -> None:
        self._last_event_at = self._clock()
        if self._output_due and type(innermost(event)[1]) is ContentStart:
            self._output_due, self._allowed_silence = None, self._silence
            self._arm()
        super().on_next(event)

    def _on_delta(self, event: Event) -> None:
        self._last_event_at = self._clock()
        self._emit_delta(event)

    def _notified(self, notice: Notice) -> None:
        if type(notice) is StepStart:  # a hedge shows its step only once there is output
            self._last_event_at = self._clock()
            self.step_started(notice)
        self.flow.downstream.notify(notice)

    def step_started(self, start: StepStart) -> None:
        if self._first_output == inf:
            self._allowed_silence = self._silence
        else:
            self._output_due = self._output_due or self._last_event_at + self._first_output
        self._arm()

    def step_ended(self, end: StepEnd) -> StepEnd:
        self._output_due, self._allowed_silence = None, inf
        return end

    def _arm(self) -> None:
        due = min(self._last_event_at + self._allowed_silence, self._output_due or inf, self._deadline)
        # Wake early, so that the first output does not need to set a new timer.
        self._alarm.ring_by(min(due, self._clock() + self._silence))

    def _check(self) -> None:
        now = self._clock()
        if self.upstream.is_paused:  # a slow consumer caused the silence, not the server
            self._restart()
            self.upstream.when_resumed(self._restart)
        if now >= self._deadline:
            self._expire(f"The stream took more than {self._total:g} s in total.")
        elif now >= (self._output_due or inf):
            self._expire(f"No output came within {self._first_output:g} s.")
        elif now >= self._last_event_at + self._allowed_silence:
            self._expire(f"The stream was silent for {self._allowed_silence:g} s.")
        else:
            self._arm()

    def _restart(self) -> None:
        self._last_event_at = self._clock()
        self._output_due = self._output_due and self._last_event_at + self._first_output

    def _expire(self, message: str) -> None:
        self.stop(Stop("timeout", ErrorInfo("timeout", message)))
