from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import TypedDict, Unpack

from reactivex import Observable

from rxllm.operators.misuse import refuse_repetition
from rxllm.operators.request_options import reporting_options
from rxllm.operators.tool_running.durable import saving_steps
from rxllm.operators.tool_running.fresh_ids import with_fresh_ids
from rxllm.operators.tool_running.runner import Runner
from rxllm.operators.tool_running.state import NOT_STARTED, Outcome, ToolMemory, ToolRun, ToolSettings
from rxllm.protocol.errors import MisuseError
from rxllm.protocol.events import ContentEnd, ContentStart, Event, StepEnd, StepStart, whole_part
from rxllm.protocol.parts import CUT_OFF, ToolCall, ToolResult, ToolSpec
from rxllm.runtime.flow import Flow, RequestOptions
from rxllm.runtime.loops import call_on, call_soon, running_loop
from rxllm.runtime.naming import in_specs
from rxllm.runtime.side_tasks import SideTasks
from rxllm.runtime.stage import Stage
from rxllm.runtime.stream import Deferred, Operator, Stream
from rxllm.tools.results import Decision, failure
from rxllm.tools.tool import Tool, ToolLike, as_tools


class ToolOptions(TypedDict, total=False):
    """`run_tools` describes each."""

    max_concurrency: int
    tool_timeout: float | None
    grace: float
    context: object
    before_tool: Callable[[ToolCall], Decision | Awaitable[Decision]] | None
    after_tool: Callable[[ToolCall, ToolResult], object] | None
    allow_repeat: Callable[[ToolCall], bool | Awaitable[bool]] | None
    on_call: Callable[[ToolRun], object] | None


TOOL_SPEC_OPTIONS = ("max_concurrency", "tool_timeout", "grace")


@in_specs("operator", "tools", *TOOL_SPEC_OPTIONS)
def run_tools(
    tools: Iterable[ToolLike] | None = None, **options: Unpack[ToolOptions]
) -> Operator[Event, Event]:
    """Starts each valid call once it is whole, and emits the results after `step.end`, in call order.

    Args:
        tools: The tools that may run. By default, those that were given to the request.
        max_concurrency: How many calls run at once. The default is 8.
        tool_timeout: Seconds that a tool may take, if it has no `timeout` of its own.
        grace: Seconds that running tools get after a cancellation. The default is 1.
        context: Any value. A tool gets it through a parameter of the type `ToolContext`.
        before_tool: Called with each validated call. It returns a bool, `Deny`, `Rewrite`, `Answer`,
            `Defer`, or `None` to let the call run.
        after_tool: Called with each call and its result. It returns a new result, or `None` to keep that one.
        allow_repeat: Called with a call that the model keeps repeating. If it returns true, the call runs.
        on_call: Called with a `ToolRun` as each call begins to arrive.

    Example:
        ```python
        from rxllm import operators as ops, sinks, sources

        def tide(port: str) -> str:
            return f"{port}: noon"

        model = sources.fake(sources.fake_call("tide", port="Orla"))
        asking = sources.chat(model, "High tide?", tools=[tide])
        transcript = await asking.pipe(ops.run_tools(), sinks.transcript())
        assert transcript[-1].tool_results[0].content == "Orla: noon"
        ```
    """
    known, settings = None if tools is None else as_tools(tools), ToolSettings(**options)

    def apply(source: Observable[Event]) -> Stream[Event]:
        def build(_: Flow) -> Stream[Event]:
            return running_tools(source, known, settings, ToolMemory(stream=build))

        return Deferred(build)

    return apply


def running_tools(
    source: Observable[Event],
    tools: Iterable[Tool | ToolSpec] | None,
    settings: ToolSettings,
    memory: ToolMemory,
) -> Stream[Event]:
    """`run_tools` with a memory that the caller owns, so that a loop can keep it from step to step."""
    steps = saving_steps(with_fresh_ids(source, memory.ids), memory.journal)
    return Stream(partial(_RunningTools, tools, settings, memory), steps)


class _RunningTools(Stage[Event, Event]):
    def __init__(
        self, tools: Iterable[Tool | ToolSpec] | None, settings: ToolSettings, memory: ToolMemory
    ) -> None:
        self._tools = None if tools is None else {tool.name: tool for tool in tools}
        self._takes_requests_tools = tools is None
        self._settings, self._memory = settings, memory
        self._model: str | None = None
        self._runner: Runner | None = None
        self._runs: dict[str, ToolRun] = {}
        self._unanswered: deque[ToolRun] = deque()  # after step.end, in call order
        self._results = 0
        self._backlog: deque[Event | None] = deque()  # what came while results were due; None is completion

    def start(self) -> None:
        flow, memory = self.flow, self._memory
        if memory.stream:
            refuse_repetition(flow, "run_tools", memory.stream)
            self.on_close(partial(memory.note_if_ran, flow, memory.stream))
        self._loop, self._handlers = flow.loop, SideTasks(self)
        # After a stop, tools get `grace` to finish, as long again to clean up, and then the hooks run.
        flow.subscription.seconds_to_stop = max(
            flow.subscription.seconds_to_stop, 3 * self._settings.grace + 1
        )
        self.on_stop(self._interrupt)
        self.on_close(partial(call_on, self._loop, self._abandon))
        self.connect(
            self.branch(reporting_options(flow.downstream._replace(runs_tools=True), self._note_tools))
        )

    def on_next(self, event: Event | None) -> None:
        if running_loop() is not self._loop:
            call_soon(self._loop, partial(self.guarded, partial(self.on_next, event)))
        elif self._unanswered:
            self._backlog.append(event)
        elif event is None:
            self._handlers.then(self.complete)
        elif type(event) is ContentStart and event.content_type == "tool-call":
            self._announce(event.call_id or "", event.name or "")
            self.emit(event)
        else:
            self.emit(event)
            # In a session a call is saved with its step, so it cannot start before the step has ended.
            if type(event) is ContentEnd and type(event.content) is ToolCall and not self._memory.journal:
                self._start(event.content)
            elif type(event) is StepEnd:
                self._await_results(event)
            elif type(event) is StepStart:
                self._model = event.model

    def on_completed(self) -> None:
        self.on_next(None)

    def _note_tools(self, options: RequestOptions) -> None:
        if self._takes_requests_tools:
            self._tools = {tool.name: tool for tool in options.tools}

    def _announce(self, call_id: str, name: str) -> ToolRun:
        run = self._runs[call_id] = ToolRun(call_id, name)
        if self._settings.on_call:
            self._handlers.add(self._settings.on_call(run))
        return run

    def _start(self, call: ToolCall) -> None:
        if self.closed:
            return
        if self._tools is None:
            raise MisuseError(
                "This stream has no request behind it to take the tools from. Give them to run_tools."
            )
        run = self._runs.get(call.id) or self._announce(call.id, call.name)
        run.name = call.name
        if self._runner is None:
            self._runner = Runner(self, self._tools, self._settings, self._memory, self._model)
        if self.flow.interrupt or self._runner.hook_error:
            self._refuse(run, self._memory.not_started(call))
        elif call.error == CUT_OFF:
            self._refuse(run, failure(call, f"{CUT_OFF} It was not run."))
        elif run.state == "pending" and run not in self._runner.tasks:
            self._runner.start(run, call).add_done_callback(lambda _: self.guarded(self._deliver))

    def _refuse(self, run: ToolRun, outcome: Outcome) -> None:
        self._memory.note(outcome)
        run._finish(outcome)

    def _await_results(self, end: StepEnd) -> None:
        calls = end.message.tool_calls
        # A step that is retried before any of its calls was whole gets no results.
        abandoned = end.retrying and all(call.arguments is None for call in calls)
        if self._memory.journal and not abandoned:
            for call in calls:
                self._start(call)
        runs, self._runs = self._runs, {}
        provider_objected = end.reason == "refusal" or (end.error and end.message.provider_reason)
        if self._runner and (end.status == "cancelled" or provider_objected):
            self._runner.interrupt(self._settings.grace)
        if abandoned:
            self._give_up_on(runs)
        else:
            self._unanswered.extend(runs[call.id] for call in calls if call.id in runs)
        self._results = 0
        self._deliver()

    def _deliver(self) -> None:
        """Emits the results that are ready, in call order. After the last, handles the events that waited."""
        if not self._unanswered:
            return
        while self._unanswered and (outcome := self._unanswered[0]._outcome):
            if isinstance(outcome, ToolResult):
                for event in whole_part(self._results, outcome):
                    self.emit(event)
                self._results += 1
            else:
                self.emit(outcome)
            self._unanswered.popleft()
        if not self._unanswered:
            runner, self._runner = self._runner, None
            if runner and runner.hook_error:
                self.fail(runner.hook_error)
            while self._backlog and not self._unanswered:
                self.on_next(self._backlog.popleft())

    def _interrupt(self) -> None:
        if self.flow.interrupt and self._runner:
            self._runner.interrupt(self._settings.grace)

    def _abandon(self) -> None:
        if self._runner:
            self._runner.interrupt(0)
        self._give_up_on(self._runs)

    def _give_up_on(self, runs: dict[str, ToolRun]) -> None:
        for run in runs.values():
            if not self._runner or run not in self._runner.tasks:
                run._finish(ToolResult(run.call_id, NOT_STARTED, run.name, is_error=True))
