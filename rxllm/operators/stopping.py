from rxllm.protocol.events import Event, StepEnd, StepStart
from rxllm.protocol.step_tracker import StepTracker
from rxllm.runtime.flow import Downstream, Stop
from rxllm.runtime.stage import Stage


class Stopping(Stage[Event, Event]):
    """The base of operators that end a stream early. The source makes the ending, and it passes through here.

    Subclasses call `stop`, and override `step_started`, `step_ended` or `saw`.
    """

    watches_events = False  # set it to have `saw` called

    def start(self) -> None:
        self.upstream = self.branch(self.told())
        self.__is_empty = True
        self.begin()

    def told(self) -> Downstream:
        """Override to add to what the source knows about the operators after it."""
        return self.flow.downstream

    def begin(self) -> None:
        """Override to ask for a stop beforehand, or to listen for a signal."""
        self.connect(self.upstream)

    def step_started(self, start: StepStart) -> None:
        """Called before a `step.start` is passed on."""

    def step_ended(self, end: StepEnd) -> StepEnd:
        """Returns the `step.end` to pass on."""
        return end

    def saw(self, event: Event) -> None:
        """Called after each event has been passed on."""

    def stop(self, stop: Stop) -> None:
        """Asks the source to end. It may be called from any thread."""
        self.upstream.request_stop(stop)

    def on_next(self, event: Event) -> None:
        self.__is_empty = False
        if type(event) is StepStart:
            self.step_started(event)
        elif type(event) is StepEnd:
            event = self.step_ended(event)
        self.emit(event)
        if self.watches_events:
            self.saw(event)

    def on_completed(self) -> None:
        if self.__is_empty and (stop := self.upstream.stop):  # a stopped stream still needs one step
            self.guarded(lambda: StepTracker(self.on_next).close(stop.reason, stop.error))
        self.complete()
