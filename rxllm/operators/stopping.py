from rxllm.protocol.events import Event, StepEnd, StepStart
from rxllm.protocol.step_tracker import StepTracker
from rxllm.runtime.flow import Downstream
from rxllm.runtime.flow import Stop as Stop
from rxllm.runtime.stage import Stage


class Stopping(Stage[Event, Event]):
    """The base of an operator that ends a stream early. The source then ends its step, so nothing is lost.

    Override `step_started`, `step_ended` or `saw`, and call `stop`.

    Example:
        ```python
        from rxllm import Event, operator, sinks, sources
        from rxllm import operators as ops

        class FirstWordOnly(ops.Stopping):
            watches_events = True

            def saw(self, event: Event) -> None:
                if event.type == "text.delta":
                    self.stop(ops.Stop("enough"))

        answer = sources.chat(sources.fake("One two three."), "Count.")
        end = await answer.pipe(operator(FirstWordOnly), sinks.result())
        assert (end.message.text, end.reason) == ("One", "enough")
        ```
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
        """Called before a `step.start` is passed on.

        Args:
            start: The event.
        """

    def step_ended(self, end: StepEnd) -> StepEnd:
        """Returns the `step.end` to pass on.

        Args:
            end: The one that the source emitted.
        """
        return end

    def saw(self, event: Event) -> None:
        """Called after each event has been passed on.

        Args:
            event: The event. Set `watches_events` to get any.
        """

    def stop(self, stop: Stop) -> None:
        """Asks the source to end. It may be called from any thread.

        Args:
            stop: How the running step ends.
        """
        self.upstream.request_stop(stop)

    def on_next(self, event: Event) -> None:
        """Passes an event on, and calls the three hooks.

        Args:
            event: What the source emitted.
        """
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
