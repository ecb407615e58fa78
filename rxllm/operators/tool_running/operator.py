from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import TypedDict, Unpack

from reactivex import Observable

from rxllm.operators.misuse import refuse_repetition
from rxllm.operators.tool_running.fresh_ids import with_fresh_ids
from rxllm.operators.tool_running.runner import NOT_STARTED, Runner, ToolMemory, ToolRun, ToolSettings
from rxllm.protocol.events import ContentEnd, ContentStart, Event, StepEnd, whole_part
from rxllm.protocol.parts import CUT_OFF, ToolCall, ToolResult, ToolSpec
from rxllm.runtime.flow import Flow
from rxllm.runtime.loops import call_on, call_soon, running_loop
from rxllm.runtime.naming import in_specs
from rxllm.runtime.side_tasks import SideTasks
from rxllm.runtime.stage import Stage
from rxllm.runtime.stream import Deferred, Operator, Stream
from rxllm.tools.results import Decision, failure
from rxllm.tools.tool import Tool, ToolLike, as_tools


class ToolOptions(TypedDict, total=False):
    """docs/tools.md describes each."""

    max_concurrency: int
    tool_timeout: float | None
    grace: float
    before_tool: Callable[[ToolCall], Decision | Awaitable[Decision]] | None
    after_tool: Callable[[ToolCall, ToolResult], object] | None
    allow_repeat: Callable[[ToolCall], bool | Awaitable[bool]] | None
    on_call: Callable[[ToolRun], object] | None


TOOL_SPEC_OPTIONS = ("max_concurrency", "tool_timeout", "grace")


@in_specs("operator", "tools", *TOOL_SPEC_OPTIONS)
def run_tools(tools: Iterable[ToolLike], **options: Unpack[ToolOptions]) -> Operator[Event, Event]:
    """Starts each valid call once it is whole, and emits the results after `step.end`, in call order."""
    known, settings = as_tools(tools), ToolSettings(**options)

    def apply(source: Observable[Event]) -> Stream[Event]:
        def build(_: Flow) -> Stream[Event]:
            return running_tools(source, known, settings, ToolMemory(stream=build))

        return Deferred(build)

    return apply


def running_tools(
    source: Observable[Event], tools: Iterable[Tool | ToolSpec], settings: ToolSettings, memory: ToolMemory
) -> Stream[Event]:
    by_name = {tool.name: tool for tool in tools}
    return Stream(partial(_RunningTools, by_name, settings, memory), with_fresh_ids(source, memory.ids))


class _RunningTools(Stage[Event, Event]):
    def __init__(self, tools: dict[str, Tool | ToolSpec], settings: ToolSettings, memory: ToolMemory) -> None:
        self._tools, self._settings, self._memory = tools, settings, memory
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
        flow.subscription.seconds_to_stop = max(
            flow.subscription.seconds_to_stop, 3 * self._settings.grace + 1
        )
        self.on_stop(self._interrupt)
        self.on_close(partial(call_on, self._loop, self._abandon))
        self.connect(self.branch(flow.downstream._replace(runs_tools=True)))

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
            if type(event) is ContentEnd and type(event.content) is ToolCall:
                self._start(event.content)
            elif type(event) is StepEnd:
                self._await_results(event)

    def on_completed(self) -> None:
        self.on_next(None)

    def _announce(self, call_id: str, name: str) -> ToolRun:
        run = self._runs[call_id] = ToolRun(call_id, name)
        if self._settings.on_call:
            self._handlers.add(self._settings.on_call(run))
        return run

    def _start(self, call: ToolCall) -> None:
        if self.closed:
            return
        run = self._runs.get(call.id) or self._announce(call.id, call.name)
        run.name = call.name
        if self._runner is None:
            self._runner = Runner(self._tools, self._settings, self._memory, self.flow, self._emit_from_tool)
        if self.flow.interrupt or self._runner.hook_error:
            run.finish(failure(call, NOT_STARTED))
        elif call.error == CUT_OFF:
            run.finish(failure(call, f"{CUT_OFF} It was not run."))
        elif run.state == "pending" and run not in self._runner.tasks:
            self._runner.start(run, call).add_done_callback(lambda _: self.guarded(self._deliver))

    def _emit_from_tool(self, event: Event) -> None:
        self.guarded(lambda: self.emit(event))

    def _await_results(self, end: StepEnd) -> None:
        runs, self._runs = self._runs, {}
        if end.status == "cancelled" and self._runner:
            self._runner.interrupt(self._settings.grace)
        abandoned = end.retrying and all(call.arguments is None for call in end.message.tool_calls)
        if not abandoned:
            self._unanswered.extend(runs[call.id] for call in end.message.tool_calls if call.id in runs)
        self._results = 0
        self._deliver()

    def _deliver(self) -> None:
        if not self._unanswered:
            return
        while self._unanswered and self._unanswered[0].done.done():
            for event in whole_part(self._results, self._unanswered[0].done.result()):
                self.emit(event)
            self._unanswered.popleft()
            self._results += 1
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
        for run in self._runs.values():
            if not self._runner or run not in self._runner.tasks:
                run.finish(ToolResult(run.call_id, NOT_STARTED, run.name, is_error=True))
